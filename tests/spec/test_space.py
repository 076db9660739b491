import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.errors import InputError
from nni_airflow.search.points import grid, random_point
from nni_airflow.spec.space import parse_space
from tests.support.project import choice


def draws(spec, count=4000):
    space, generator = parse_space({"x": spec}), random.Random(0)
    return [space.parameters(random_point(space, generator))["x"] for _ in range(count)]


def of(kind, *values):
    return {"_type": kind, "_value": list(values)}


def test_randint_excludes_its_upper_bound():
    values = draws(of("randint", -1, 3))
    assert set(values) == {-1, 0, 1, 2}
    assert {type(value) for value in values} == {int}


def test_the_q_grid_is_anchored_at_zero_clamped_and_made_of_floats():
    values = draws(of("quniform", 1, 11, 4))
    assert set(values) == {1, 4, 8, 11}
    assert {type(value) for value in values} == {float}
    assert values.count(1) / len(values) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("spec", "scale", "mean", "deviation"),
    [
        (of("uniform", 2, 8), float, 5, 6 / 12**0.5),
        (of("loguniform", "1e-4", 1), math.log10, -2, 4 / 12**0.5),
        (of("qloguniform", 100, 10**6, 1), math.log10, 4, 4 / 12**0.5),
        (of("normal", 3, 2), float, 3, 2),
        (of("qnormal", 3, 2, 0.5), float, 3, 2),
        (of("lognormal", 3, 0.5), math.log, 3, 0.5),
        (of("qlognormal", 5, 0.5, 1), math.log, 5, 0.5),
    ],
)
def test_each_type_has_its_distribution(spec, scale, mean, deviation):
    values = draws(spec)
    assert statistics.fmean(map(scale, values)) == pytest.approx(mean, abs=0.1)
    assert statistics.stdev(map(scale, values)) == pytest.approx(deviation, rel=0.05)
    if spec["_type"].startswith("q"):
        assert all(value % spec["_value"][2] == 0 for value in values)


def test_choices_are_passed_on_unchanged():
    options = [None, True, 1.0, "1e-5", [1, 2], {"no_name": of("uniform", 0, 1)}]
    assert {repr(value) for value in draws(choice(*options))} == set(map(repr, options))


def test_a_nested_choice_gives_only_the_chosen_branch():
    inner = choice({"_name": "deep", "k": of("randint", 1, 2)})
    values = draws(choice({"_name": "a", "inner": inner, "fixed": 3}, {"_name": "b"}), 50)
    assert sorted({repr(value) for value in values}) == [
        "{'_name': 'a', 'inner': {'_name': 'deep', 'k': 1}, 'fixed': 3}",
        "{'_name': 'b'}",
    ]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (of("uniform", 2, 1), "low above high"),
        (of("uniform", 1), r"\[low, high\]"),
        (of("uniform", 0, "a"), "'a', which is not a finite number"),
        (of("loguniform", 0, 1), "low above 0"),
        (of("randint", 3, 3), "which is excluded"),
        (of("quniform", 0, 1, 0), "positive step"),
        (of("normal", 0, -1), "positive sigma"),
        (of("lognormal", 1000, 1), "too large"),
        (of("unifrom", 0, 1), "Did you mean 'uniform'"),
        (choice(), "no options"),
        (0.1, "belongs in `inputs`"),
        (choice({"_name": "a", "k": of("uniform", 2, 1)}), r"'x\.0\.k'"),
    ],
)
def test_an_impossible_parameter_is_refused(spec, expected):
    with pytest.raises(InputError, match=expected):
        parse_space({"x": spec})


@given(
    st.sampled_from(["quniform", "qloguniform"]),
    st.integers(1, 40).map(lambda n: n / 4),
    st.integers(0, 80).map(lambda n: n / 4),
    st.sampled_from([0.1, 0.25, 0.5, 1, 3, 50]),
)
def test_the_grid_reaches_every_value_that_can_be_drawn(kind, low, width, step):
    space = parse_space({"x": of(kind, low, low + width, step)})
    values = {space.parameters(point)["x"] for point in grid(space)}
    assert set(draws(of(kind, low, low + width, step), 200)) <= values
    assert len(values) <= space.size
    assert low <= min(values) <= max(values) <= low + width
