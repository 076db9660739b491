"""The values of a trial that someone adds."""

import pytest

from nni_airflow.config.conversion import converted
from nni_airflow.config.space import identity
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError
from tests.support.project import uniform

INTEGER = {"_type": "randint", "_value": [1, 9]}
NAMED = [{"_name": "sgd", "steps": INTEGER, "fixed": 1}, {"_name": "adam"}]


def convert(spec, value, tuner="Random", **more):
    sweep = Sweep.model_validate({"searchSpace": {"x": spec}, "tuner": {"name": tuner}})
    return converted({"x": value, **more}, sweep)


@pytest.mark.parametrize(
    ("spec", "given", "expected"),
    [
        (INTEGER, 20.0, 20),
        (uniform(), 5, 5.0),
        (["1", "2"], 2, "2"),
        (["1", "2"], 3, "3"),
        (["1.9", "1.10"], 1.1, "1.10"),
        (["true", "auto"], True, "true"),
        ([1, 2], "2", 2),
        ([1, 2], 4.0, 4),
        ([0.5, 1.0], 1, 1.0),
        ([0.5, 1.0], 3, 3.0),
        ([1, "1"], "1", "1"),
        ([0, False], False, False),
        ([None, 3], 5, 5),
        ([[8], [8, 8]], [4], [4]),
        ([0, uniform()], 2, 2.0),
        ({"lr": uniform(), "kind": "a"}, {"lr": 1}, {"lr": 1.0, "kind": "a"}),
        (NAMED, {"_name": "sgd", "steps": 3.0}, {"_name": "sgd", "steps": 3, "fixed": 1}),
    ],
)
def test_a_value_gets_its_parameters_type(spec, given, expected):
    assert identity(convert(spec, given)) == identity({"x": expected})


@pytest.mark.parametrize(
    ("spec", "given", "problem"),
    [
        (INTEGER, 2.5, "x: 2.5 is not a whole number"),
        (INTEGER, True, "x: True is not a whole number"),
        (uniform(), False, "x: False is not a number"),
        ([1, 2], 2.5, "not a whole number"),
        ([True, False], 0, "another type"),
        (["se", "no"], False, "Put it in quotes"),
        (NAMED, {"_name": "sgd", "steps": 0.5}, "x.steps: 0.5 is not a whole number"),
        (NAMED, {"_name": "sgd"}, "give a value for steps"),
        (NAMED, {"_name": "adamm"}, "Did you mean 'adam'"),
        ([{"a": 1}], uniform(), "not be sampled"),
    ],
)
def test_a_value_that_cannot_have_that_type_is_refused(spec, given, problem):
    with pytest.raises(InputError, match=problem):
        convert(spec, given)


def test_a_budget_and_a_batchs_values_are_converted_too():
    assert identity(convert(INTEGER, 1, "Hyperband", TRIAL_BUDGET=3.0)) == identity({"x": 1, "TRIAL_BUDGET": 3})
    assert convert([{"x": "1", "y": 0.5}, {"x": "2"}], 2, "Batch") == {"x": "2"}
