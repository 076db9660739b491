import itertools
import json
import math
import random
import statistics
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from nni_airflow.algorithms import bayesian
from nni_airflow.algorithms.auto_declared import DeclaredAutoTuner
from nni_airflow.algorithms.base import Outcome, Suggestion
from nni_airflow.algorithms.gaussian_process import Data, GaussianProcess, Hyperparameters
from nni_airflow.algorithms.points import point_of
from nni_airflow.config.declared import contains
from nni_airflow.config.space import Space, parse_space
from tests.algorithms.test_tuners import NESTED, bowl, search, tuner_for
from tests.support.project import choice, uniform

SQUARE = dict.fromkeys("xy", uniform())


def with_outcomes(tuner, outcome_of, count):
    tried = []
    for number in range(count):
        tried.append(tuner.ask(number).parameters)
        tuner.tell(number, outcome_of(**tried[-1]))
    return tried


def test_the_gradient_of_the_evidence_is_right():
    luck, is_category = np.random.default_rng(0), np.array([False, False, True, False])
    rows = luck.random((20, 4))
    rows[:, 2], rows[3, 0] = rows[:, 2].round(), np.nan
    data, logs = Data(rows, luck.random(20), luck.integers(0, 2, 20).astype(float)), luck.normal(0, 0.3, 12)

    def model(logs):
        return GaussianProcess(data, Hyperparameters(is_category, logs), likeness=0.8)

    assert model(logs).evidence_gradient() == pytest.approx(
        approx_fprime(logs, lambda at: model(at).evidence), abs=1e-4
    )


def test_it_finds_the_best_point_on_a_constraints_boundary():
    def outcome(x, y):
        loss, excess = (-x - y,), (x**2 + y**2 - 0.5,)
        return Outcome(loss, excess=excess) if excess[0] <= 0 else Outcome(None, excess=excess, infeasible_losses=loss)

    tried = with_outcomes(tuner_for("Auto", SQUARE), outcome, 40)
    assert min(outcome(**p).loss for p in tried) < -0.99


def test_it_finds_a_small_region_that_meets_the_constraints():
    def outcome(x, y):
        excess = (math.dist((x, y), (0.8, 0.2)) - 0.03,)
        return Outcome((x,), excess=excess) if excess[0] <= 0 else Outcome(None, excess=excess, infeasible_losses=(x,))

    assert any(outcome(**p).losses for p in with_outcomes(tuner_for("Auto", SQUARE), outcome, 30))


@pytest.mark.parametrize("poor", [Outcome(None), Outcome(None, stopped_early=True), Outcome((1e300,))])
def test_it_keeps_away_from_where_trials_give_no_usable_result(poor):
    tried = with_outcomes(tuner_for("Auto", SQUARE), lambda x, y: poor if x > 0.5 else Outcome(bowl(locals())), 40)
    assert sum(p["x"] > 0.5 for p in tried[10:]) <= 6
    assert min(bowl(p)[0] for p in tried) < 1e-3


def test_it_spreads_along_a_pareto_front():
    space = dict.fromkeys("xyz", uniform())
    tried = search(
        tuner_for("Auto", space, objectives=2),
        lambda p: (p["x"] + bowl(p | {"x": 0.3})[0], 1 - p["x"] ** 0.5 + bowl(p | {"x": 0.3})[0]),
        50,
    )
    near = [p["x"] for p in tried[10:] if bowl(p | {"x": 0.3})[0] < 0.02]
    assert (len(near) > 20, {min(int(3 * x), 2) for x in near}) == (True, {0, 1, 2})


def test_trials_that_run_at_once_keep_their_distance():
    def spread(tuners):
        for tuner in set(tuners):
            search(tuner, lambda p: (math.sin(9 * p["x"]) * math.cos(7 * p["y"]),), 12)
        points = [tuple(tuner.ask(number).parameters.values()) for number, tuner in enumerate(tuners, 12)]
        return statistics.median(math.dist(*pair) for pair in itertools.combinations(points, 2))

    assert spread([tuner_for("Auto", SQUARE)] * 6) > 5 * spread([tuner_for("Auto", SQUARE) for _ in range(6)])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([None, 0.0, 1.0, 1 + 1e-15, 5e-324, -9e307, 9e307, 1e-9]), min_size=14, max_size=14))
@pytest.mark.filterwarnings("error")
def test_any_losses_lead_to_points_of_the_space(losses):
    told, space = iter(losses), NESTED | {"size": choice(64, 8, 16.5), "same": uniform(1, 1)}
    tried = search(tuner_for("Auto", space), lambda _: None if (loss := next(told)) is None else (loss,), 14)
    assert all(point_of(parse_space(space), parameters) for parameters in tried)


def test_a_long_search_models_a_bounded_number_of_results_and_keeps_the_best(monkeypatch):
    tuner, sizes, luck = tuner_for("Auto", SQUARE), [], random.Random(0)
    monkeypatch.setattr(
        bayesian, "fit", lambda data, *rest, fit=bayesian.fit: sizes.append(len(data.rows)) or fit(data, *rest)
    )
    for number in range(3000):
        point = {'["x"]': luck.random(), '["y"]': luck.random()}
        tuner.recall(number, Suggestion(None, point))
        tuner.tell(number, Outcome(bowl(dict(zip("xy", point.values(), strict=True)))))
    assert not sizes
    assert bowl(tuner.ask(3000).parameters)[0] < 1e-3
    assert sizes[0] <= 120


def test_it_needs_neither_pytorch_nor_optuna():
    code = """
import sys
sys.modules.update(torch=None, optuna=None, sklearn=None)
from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.config.sweep import Sweep
tuner = make_tuner(Sweep.model_validate({"searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}}}), 0, None, "")
for number in range(15):
    tuner.tell(number, Outcome((x := tuner.ask(number).parameters["x"],)))
print(type(tuner).__name__)"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "AutoTuner\n"


def number_from(low, high, kind="float", step=None, log=False):
    return {"type": kind, "low": low, "high": high, "step": step or (1 if kind == "int" else None), "log": log}


def objective(suggest):
    """With branches, a loop, and a range that depends on another value."""
    if suggest("model", {"type": "categorical", "choices": ["linear", "net", None]}) != "net":
        return 1 + suggest("alpha", number_from(0.05, 1.0, step=0.1))
    layers = suggest("layers", number_from(1, 3, "int"))
    units = [suggest(f"units_{layer}", number_from(4, 64 * layers, "int", log=True)) for layer in range(layers)]
    return (
        abs(layers - 2) / 2
        + math.log(units[0] / 20) ** 2
        + math.log10(suggest("lr", number_from(1e-5, 1.0, log=True)) / 1e-3) ** 2 / 2
    )


def declared_search(count, crashes=(), objective=objective):
    tuner, calls, results = DeclaredAutoTuner(Space({}), 1), [], []

    def call(method, *arguments):
        calls.append((method, *arguments))
        return getattr(tuner, method)(*arguments)

    for number in range(count):
        if number in crashes:
            tuner = DeclaredAutoTuner(Space({}), 1)
            for method, *arguments in calls:
                getattr(tuner, method)(*arguments)
        stored = Suggestion(**json.loads(json.dumps(vars(tuner.ask(number)), allow_nan=False)))
        calls.append(("recall", number, stored))

        def suggest(name, wanted, number=number, proposals=stored.memo["proposals"]):
            value = (proposal := dict(proposals.get(name, {}))).pop("value", None)
            value = value if proposal == wanted else call("answer", number, name, wanted)
            assert contains(wanted, value)
            call("declare", number, {name: wanted | {"value": value}})
            return value

        results.append(objective(suggest))
        call("tell", number, Outcome(None if results[-1] is None else (results[-1],)))
    return results


@pytest.mark.parametrize("asks_first", [False, True])
def test_an_objectives_branch_that_always_fails_is_given_up(asks_first):
    def failing(suggest):
        branch = suggest("branch", {"type": "categorical", "choices": ["a", "b", "c"]})
        if branch == "c":
            if asks_first:
                suggest("z", number_from(0.0, 1.0))
            return None
        return sum((suggest(name, number_from(0.0, 1.0)) - 0.3) ** 2 for name in {"a": "x", "b": "uvw"}[branch])

    assert declared_search(60, objective=failing).count(None) <= 8


def test_an_objectives_floats_with_a_step_are_not_repeated():
    tried = []

    def stepped(suggest):
        tried.append(tuple(suggest(name, number_from(0.0, 1.0, step=0.1)) for name in "xy"))
        return sum((value - 0.3) ** 2 for value in tried[-1])

    declared_search(40, objective=stepped)
    assert len(set(tried)) == 40


def test_a_running_trial_that_is_predicted_far_below_all_results_breaks_nothing():
    data = Data(np.array([[0.2], [0.8]]), np.array([0.0, 1.0]), np.zeros(2))
    model = GaussianProcess(data, Hyperparameters(np.array([False]), np.zeros(5)))
    model._worst = -100
    assert np.isfinite(model.expecting(np.array([[0.5]])).predict(np.array([[0.4]]))).all()


def test_it_learns_the_space_that_an_objective_declares_and_resumes_as_if_unbroken():
    results = declared_search(45)
    assert min(results) < 0.02
    assert declared_search(30, crashes={1, 12, 20}) == results[:30]
