import math

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nni_airflow.algorithms.assessors import extrapolate
from nni_airflow.algorithms.catalogue import make_assessor
from nni_airflow.config.algorithms import AssessorBlock


def assessor_for(name, *finished, **arguments):
    assessor = make_assessor(AssessorBlock.model_validate({"name": name, "classArgs": arguments}), None)
    for number, curve in enumerate(finished):
        assessor.observe(number, curve, curve)
        assessor.close(number, succeeded=True)
    return assessor


def stopped_at(assessor, curve, number=99):
    for step, loss in enumerate(curve, 1):
        assessor.observe(number, [loss], [loss])
        if assessor.should_stop(number):
            return step
    return None


@pytest.mark.parametrize(
    ("curve", "start_step", "step"),
    [
        ([5, 5, 5], 0, 2),  # the running means are 4 and 6, then 3 and 4: the lenient middle counts
        ([5, 5, 5], 3, 3),
        ([2, 9, 9], 0, None),  # its best so far is what is compared
        ([6, 4], 0, None),  # equal is not worse
        ([None], 0, 1),
    ],
)
def test_medianstop(curve, start_step, step):
    assert stopped_at(assessor_for("Medianstop", [4, 2, 0], [6, 2, 1], start_step=start_step), curve) == step


def test_medianstop_learns_nothing_from_a_failed_attempt():
    assessor = assessor_for("Medianstop")
    assessor.observe(0, [0, 0], [0, 0])
    assessor.close(0, succeeded=False)
    assert stopped_at(assessor, [9, 9], number=0) is None


def accuracy(limit, steps, speed=0.3):
    return [-limit * (1 - math.exp(-speed * step)) for step in range(1, steps + 1)]


def test_curvefitting_stops_a_flat_curve_and_spares_a_slow_good_one():
    def stop(curve):
        return stopped_at(assessor_for("Curvefitting", accuracy(0.9, 30), epoch_num=30), curve)

    assert stop(accuracy(0.6, 30)) == 6
    assert stop(accuracy(0.99, 30, speed=0.12)) is None


def test_extrapolation_follows_a_power_law():
    assert extrapolate(range(1, 11), [1 + 3 / step**0.5 for step in range(1, 11)], 100) == pytest.approx(1.3, abs=0.01)


def test_asha_lets_only_the_best_third_pass_each_rung():
    assessor = assessor_for("ASHA", *([loss] * 9 for loss in (1, 2, 3, 4, 5)), min_resource=1, reduction_factor=3)
    assert stopped_at(assessor, [4] * 9, number=10) == 1
    assert stopped_at(assessor, [1.5] * 9, number=11) == 3
    assert stopped_at(assessor, [0.5] * 9, number=12) is None


def feed(assessor, number, reports):
    """The step at which it is stopped, or None once it has succeeded. Each report is a step and a loss."""
    for step, loss in reports:
        assessor.observe(number, [loss], [{"default": loss, "step": step}])
        if assessor.should_stop(number):
            assessor.close(number, succeeded=False)
            return step
    assessor.close(number, succeeded=True)
    return None


ASSESSORS = [("ASHA", {}), ("Medianstop", {}), ("Curvefitting", {"epoch_num": 900, "start_step": 300})]


@pytest.mark.parametrize(("name", "arguments"), ASSESSORS)
@pytest.mark.parametrize(("theirs", "ours"), [(100, 10), (10, 10), (1, 3)])
def test_how_often_a_trial_reports_does_not_decide_its_fate(name, arguments, theirs, ours):
    def curve(floor, every):
        return [(step, floor + 10 / step) for step in range(every, 901, every)]

    assessor = assessor_for(name, **arguments)
    assert feed(assessor, 0, curve(1, theirs)) is None
    assert feed(assessor, 1, curve(0.2, ours)) is None
    assert feed(assessor, 2, curve(9, ours)) is not None


@pytest.mark.parametrize("name", ["ASHA", "Medianstop"])
def test_of_several_reports_at_one_step_the_last_counts(name):
    assessor = assessor_for(name)
    feed(assessor, 0, [(epoch, 1 / epoch) for epoch in range(1, 10)])
    falling = [(epoch, 1 / epoch + extra) for epoch in range(1, 10) for extra in (5, 3, -0.01)]
    assert feed(assessor, 1, falling) is None
    assert feed(assessor, 2, [(epoch, 2) for epoch in range(1, 10) for _ in range(3)]) == 2


@pytest.mark.parametrize(
    ("name", "arguments", "step"),
    [
        ("ASHA", {"min_resource": 300}, 300),
        ("ASHA", {"min_resource": 250}, 300),
        ("Medianstop", {"start_step": 400}, 400),
        ("Curvefitting", {"start_step": 450, "epoch_num": 900, "gap": 7}, 500),
        ("Curvefitting", {"epoch_num": 200}, None),
    ],
)
def test_settings_are_in_steps(name, arguments, step):
    assessor = assessor_for(name, **arguments)
    feed(assessor, 0, [(at, 1) for at in range(0, 901, 100)])
    assert feed(assessor, 1, [(at, 2) for at in range(0, 901, 100)]) == step


def test_a_step_that_starts_again_in_each_epoch_goes_on_counting():
    assessor = assessor_for("ASHA", min_resource=6)
    feed(assessor, 0, [(batch, 1) for _ in range(3) for batch in range(1, 5)])
    assert feed(assessor, 1, [(batch, 2) for _ in range(3) for batch in range(1, 5)]) == 2


@given(st.lists(st.lists(st.floats(0, 1), min_size=9, max_size=9), min_size=2, max_size=8), st.integers(2, 3))
@settings(max_examples=30)
def test_without_steps_asha_stops_what_optunas_pruner_does(curves, factor):
    study = optuna.create_study(pruner=optuna.pruners.SuccessiveHalvingPruner(1, factor))
    assessor = assessor_for("ASHA", reduction_factor=factor)
    for number, curve in enumerate(curves):
        trial = study.ask()
        theirs = next((n for n, loss in enumerate(curve, 1) if trial.report(loss, n) or trial.should_prune()), None)
        assert stopped_at(assessor, curve, number) == theirs


@given(st.floats(-5, 5), st.floats(0.01, 1), st.floats(0.001, 1))
def test_curvefitting_never_stops_a_trial_that_is_predicted_to_be_the_best(best, threshold, lead):
    assessor = assessor_for("Curvefitting", [best] * 14, epoch_num=14, threshold=threshold)
    assert stopped_at(assessor, [best - lead - 1 / 14**2 + 1 / step**2 for step in range(1, 15)]) is None
