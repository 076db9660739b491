import itertools
import json
import random
import statistics
from collections import Counter

import pytest

from nni_airflow.algorithms.base import Outcome, Suggestion
from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.config.space import identity
from nni_airflow.config.sweep import Sweep
from tests.support.project import choice, uniform

ARGUMENTS = {
    "Auto": {},
    "TPE": {},
    "Random": {},
    "GridSearch": {},
    "Anneal": {},
    "Evolution": {"population_size": 6},
    "GP": {"cold_start_num": 20},
    "CMA-ES": {},
    "Sobol": {},
    "NSGA-II": {"population_size": 6},
    "Hyperband": {"R": 9},
    "BOHB": {"max_budget": 9, "min_points_in_model": 3},
    "PBT": {"population_size": 5},
}
POINT_TUNERS = list(ARGUMENTS)[:10]
NESTED = {
    "x": uniform(-5, 5),
    "n": {"_type": "randint", "_value": [0, 9]},
    "model": choice({"_name": "a", "lr": {"_type": "lognormal", "_value": [0, 1]}}, {"_name": "b"}),
}


def tuner_for(name, space, seed=1, objectives=1, **arguments):
    config = {
        "searchSpace": space,
        "tuner": {"name": name, "classArgs": ARGUMENTS.get(name, {}) | arguments},
        "objective": [{"metric": str(n), "mode": "minimize"} for n in range(objectives)],
    }
    return make_tuner(Sweep.model_validate(config), seed, None, "/checkpoints")


def search(tuner, losses, count):
    """One trial at a time."""
    tried = []
    while len(tried) < count and (suggestion := tuner.ask(len(tried))):
        tuner.tell(len(tried), Outcome(losses(suggestion.parameters)))
        tried.append(suggestion.parameters)
    return tried


def bowl(parameters):
    return (sum((parameters[name] - 0.3) ** 2 for name in "xyz" if name in parameters),)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_tuner_rebuilt_from_its_history_goes_on_as_the_unbroken_one(name):
    """Three trials at once, which end out of order, and some of which fail or are stopped."""

    def suggestions(crashes):
        tuner, schedule = tuner_for(name, NESTED), random.Random(5)
        history, given, running = [], [], []
        while len(given) < (26 if name == "GP" else 50):
            if len(given) in crashes:
                tuner = tuner_for(name, NESTED)
                for method, *arguments in history:
                    getattr(tuner, method)(*arguments)
            while len(running) < 3 and (suggestion := tuner.ask(len(given))):
                stored = Suggestion(**json.loads(json.dumps(vars(suggestion), allow_nan=False)))
                history.append(("recall", len(given), stored))
                running.append(len(given))
                given.append(suggestion.parameters)
            number = running.pop(schedule.randrange(len(running)))
            outcome = Outcome(None, stopped_early=number == 3) if number in (3, 7) else Outcome(bowl(given[number]))
            history.append(("tell", number, outcome))
            tuner.tell(number, outcome)
        return given

    assert suggestions(crashes={5, 11, 17, 24, 41}) == suggestions(crashes=())


@pytest.mark.parametrize("name", POINT_TUNERS)
def test_a_finite_space_is_visited_once_and_then_runs_out(name):
    space = {
        "x": {"_type": "quniform", "_value": [0, 1, 0.5]},
        "m": choice({"_name": "a", "k": {"_type": "randint", "_value": [0, 3]}}, {"_name": "b"}, {"_name": "b"}),
        "fixed": uniform(2, 2),
    }
    tried = search(tuner_for(name, space), bowl, 100)
    assert len(tried) == len(set(map(identity, tried))) == 12


@pytest.mark.parametrize("name", POINT_TUNERS)
def test_concurrent_trials_get_different_suggestions(name):
    tuner = tuner_for(name, {"x": uniform(), "y": choice(1, 2)})
    search(tuner, bowl, 15)
    assert len({identity(tuner.ask(number).parameters) for number in range(15, 23)}) == 8


@pytest.mark.parametrize("name", ["Auto", "TPE", "Anneal", "Evolution", "CMA-ES", "GP"])
def test_a_learning_tuner_closes_in_on_the_optimum(name):
    space = dict.fromkeys("xyz", uniform(-1, 1))
    late = search(tuner_for(name, space), bowl, 30 if name == "GP" else 90)[-10:]
    at_random = search(tuner_for("Random", space), bowl, 200)
    assert statistics.median(bowl(p)[0] for p in late) < statistics.median(bowl(p)[0] for p in at_random) / 3


def test_a_seed_in_the_arguments_decides_the_suggestions():
    def first(run_seed, **arguments):
        config = {"searchSpace": {"x": uniform()}, "tuner": {"name": "TPE", "classArgs": arguments}}
        return make_tuner(Sweep.model_validate(config), run_seed, None, "").ask(0)

    assert first(1, seed=7) == first(2, seed=7) != first(2)


def test_grid_search_has_nnis_order():
    tried = search(tuner_for("GridSearch", {"a": choice("p", "q"), "x": uniform(0, 8)}), bowl, 7)
    assert [tuple(p.values()) for p in tried] == [("p", 4), ("q", 4), ("p", 2), ("p", 6), ("q", 2), ("q", 6), ("p", 1)]


def test_a_huge_grid_is_not_listed():
    space = {name: {"_type": "randint", "_value": [0, 10**12]} for name in "abc"}
    assert search(tuner_for("GridSearch", space), bowl, 2)[1] == {"a": 0, "b": 0, "c": 1}


def test_batch_gives_the_options_themselves_in_order():
    sets = [{"lr": 1}, {"lr": 2, "extra": [1]}, {"lr": 1}]
    assert search(tuner_for("Batch", {"sets": choice(*sets)}), bowl, 10) == sets


def test_sobol_fills_the_space_evenly():
    tried = search(tuner_for("Sobol", {"x": uniform(), "y": uniform()}), bowl, 65)[1:]
    assert set(Counter((int(p["x"] * 4), int(p["y"] * 4)) for p in tried).values()) == {4}


def test_nsga2_approaches_the_pareto_front():
    tuner = tuner_for("NSGA-II", {"x": uniform(), "y": uniform()}, objectives=2, population_size=12)
    tried = search(tuner, lambda p: (p["x"] + p["y"], 1 - p["x"] + p["y"]), 180)
    assert sum(p["y"] < 0.1 for p in tried[90:]) > 2 * 9  # the front is y = 0; at random, 9 would be this near


def test_hyperband_runs_nnis_brackets_and_promotes_the_best():
    tried = search(tuner_for("Hyperband", {"x": uniform()}, R=9), bowl, 23)
    rungs = [(budget, len(list(rung))) for budget, rung in itertools.groupby(p["TRIAL_BUDGET"] for p in tried)]
    assert rungs == [(1, 9), (3, 3), (9, 1), (3, 5), (9, 1 + 3), (1, 1)]
    assert [p["x"] for p in tried[9:12]] == [p["x"] for p in sorted(tried[:9], key=bowl)[:3]]
    assert type(tried[0]["TRIAL_BUDGET"]) is int


@pytest.mark.parametrize(("mode", "at_once"), [("serial", 9), ("parallelism", 20)])
def test_serial_hyperband_waits_for_its_rung(mode, at_once):
    tuner = tuner_for("Hyperband", {"x": uniform()}, exec_mode=mode)
    assert sum(tuner.ask(number) is not None for number in range(20)) == at_once


def test_hyperband_ends_when_a_small_space_is_used_up():
    assert 6 <= len(search(tuner_for("Hyperband", {"x": choice(1, 2)}), bowl, 100)) < 12


def test_bohb_starts_later_brackets_near_the_optimum():
    tried = search(tuner_for("BOHB", {"x": uniform(-5, 5)}, random_fraction=0), bowl, 130)
    assert statistics.median(abs(p["x"] - 0.3) for p in tried[66:] if p["TRIAL_BUDGET"] == 1) < 1


def test_pbt_replaces_the_worst_member_by_a_perturbed_copy_of_the_best():
    tuner = tuner_for("PBT", {"x": uniform()}, resample_probability=0)
    tried = search(tuner, lambda p: (abs(p["x"] - 0.5),), 10)
    first, second = tried[:5], tried[5:]
    best, *_, worst = sorted(range(5), key=lambda member: abs(first[member]["x"] - 0.5))
    for member in range(5):
        assert (
            first[member]["load_checkpoint_dir"] == first[member]["save_checkpoint_dir"] == f"/checkpoints/{member}/0"
        )
        assert second[member]["save_checkpoint_dir"] == f"/checkpoints/{member}/1"
        source = best if member == worst else member
        assert second[member]["load_checkpoint_dir"] == f"/checkpoints/{source}/0"
        assert abs(second[member]["x"] - first[source]["x"]) == pytest.approx(0.2 if member == worst else 0)
