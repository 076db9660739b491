import math

import pytest

from nni_airflow.search.assessors import extrapolate
from nni_airflow.search.catalogue import make_assessor
from nni_airflow.spec.algorithms import AssessorBlock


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
    assert extrapolate([1 + 3 / step**0.5 for step in range(1, 11)], 100) == pytest.approx(1.3, abs=0.01)


def test_asha_lets_only_the_best_third_pass_each_rung():
    assessor = assessor_for("ASHA", *([loss] * 9 for loss in (1, 2, 3, 4, 5)), min_resource=1, reduction_factor=3)
    assert stopped_at(assessor, [4] * 9, number=10) == 1
    assert stopped_at(assessor, [1.5] * 9, number=11) == 3
    assert stopped_at(assessor, [0.5] * 9, number=12) is None
