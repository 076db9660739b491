"""The champion's parameters in a search space that has been edited."""

import pytest

from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.champion.parameters import carried_over, lost
from tests.support.project import choice, uniform

SVM = {"_name": "svm", "c": uniform()}
FOREST = {"_name": "forest", "trees": choice(10, 90)}
A_FOREST, AN_SVM = {"_name": "forest", "trees": 90}, {"_name": "svm", "c": 0.1}


@pytest.mark.parametrize(
    ("tuner", "space", "old", "todays", "new", "names_lost"),
    [
        ("TPE", {"x": uniform()}, {"x": 7}, [{"x": 0.1}], {"x": 7}, []),
        ("TPE", {"lr": uniform()}, {"rate": 0.3}, [{"lr": 0.1}], {"lr": 0.1}, ["rate"]),
        (
            "TPE",
            {"a": {"y": uniform(), "z": uniform()}},
            {"a": {"x": 1, "y": 1}},
            [{"a": {"y": 0, "z": 0}}],
            {"a": {"y": 1, "z": 0}},
            ["a.x"],
        ),
        ("TPE", {"m": choice(SVM, FOREST)}, {"m": A_FOREST}, [{"m": AN_SVM}], {"m": A_FOREST}, []),
        ("TPE", {"m": choice(SVM)}, {"m": A_FOREST}, [{"m": AN_SVM}], {"m": A_FOREST}, []),
        (
            "TPE",
            {"m": choice(SVM, FOREST | {"c": uniform(2, 4)})},
            {"m": A_FOREST},
            [{"m": AN_SVM}],
            {"m": A_FOREST | {"c": 3}},
            [],
        ),
        (
            "TPE",
            {"m": choice(SVM, {"_name": "forest", "size": uniform()})},
            {"m": A_FOREST},
            [{"m": AN_SVM}, {"m": {"_name": "forest", "size": 0.2}}],
            {"m": {"_name": "forest", "size": 0.2}},
            ["m.trees"],
        ),
        (
            "Batch",
            {"m": choice({"family": "svm", "c": 3}, {"family": "forest", "trees": 50, "depth": 4})},
            {"family": "forest", "trees": 90},
            [{"family": "svm", "c": 3}],
            {"family": "forest", "trees": 90, "depth": 4},
            [],
        ),
        ("Batch", {"m": choice({"c": 3, "n": 1})}, {"trees": 9, "n": 1}, [{"c": 3, "n": 1}], {"trees": 9, "n": 1}, []),
        (
            "Batch",
            {"m": choice({"n": 2, "d": 5}, {"n": 1, "d": 7})},
            {"n": 1},
            [{"n": 2, "d": 5}],
            {"n": 1, "d": 7},
            [],
        ),
        ("Hyperband", {"x": uniform()}, {"x": 1}, [{"x": 0, "TRIAL_BUDGET": 9}], {"x": 1, "TRIAL_BUDGET": 9}, []),
        ("TPE", {"x": uniform()}, {"x": 1, "TRIAL_BUDGET": 9}, [{"x": 0}], {"x": 1}, ["TRIAL_BUDGET"]),
        (None, {"own": "kind"}, {"a": 1}, [{"b": 2, "c": 3}, {"b": 4}], {"a": 1, "b": 2}, []),
    ],
)
def test_it_keeps_what_its_branch_has_and_gets_what_that_has_gained(tuner, space, old, todays, new, names_lost):
    block = {"name": tuner} if tuner else {"className": "own.Tuner"}
    sweep = Sweep.model_validate({"searchSpace": space, "tuner": block, "objective": {"mode": "maximize"}})
    found = carried_over(old, sweep, todays)
    assert (found, list(lost(old, found))) == (new, names_lost)
