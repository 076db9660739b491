import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution

from nni_airflow.algorithms.points import exactly, grid, point_of, random_point
from nni_airflow.config.distributions import in_nni_format
from nni_airflow.config.space import as_before, identity, parse_space
from nni_airflow.errors import InputError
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
    options = [None, True, 1.0, "1e-5", [1, 2], {"no_name": [0, 1]}]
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
        ({"lr": 0.1}, "belongs in `inputs`"),
        ({"type": "uniform", "value": [0, 1]}, "needs the keys _type and _value"),
        ({"values": [1, 2]}, "needs the keys _type and _value"),
        ({"lr": of("uniform", 2, 1)}, r"'x\.lr'"),
        (choice({"kind": "a", "lr": {"_type": "uniform"}}), "needs the keys _type and _value"),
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


ONE = of("randint", 1, 2)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            {"lr": ONE, "kind": "sgd", "deeper": {"width": [8, 16]}},
            [{"lr": 1, "kind": "sgd", "deeper": {"width": n}} for n in (8, 16)],
        ),
        (
            choice({"kind": "a", "lr": ONE, "betas": [1, 2]}, {"kind": "b"}),
            [{"kind": "a", "lr": 1, "betas": [1, 2]}, {"kind": "b"}],
        ),
        (choice({"_name": "a", "inner": {"k": ONE}}), [{"_name": "a", "inner": {"k": 1}}]),
        ([0, of("randint", 5, 7), choice("a")], [0, 5, 6, "a"]),
        ([[ONE], [ONE, 9]], [[1], [1, 9]]),
        ([{"lr": ONE}, {"lr": of("randint", 5, 6)}], [{"lr": 1}, {"lr": 5}]),
        ([{"_type": "constant", "_value": {"_type": "resnet"}}], [{"_type": "resnet"}]),
        (of("quniform", 0.1, 0.7, 0.1), [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]),
        (of("quniform", -3e-5, 0, 1e-5), [-3e-5, -2e-5, -1e-5, 0.0]),
    ],
)
def test_a_parameter_is_sampled_wherever_it_stands_and_is_found_again(spec, expected):
    space = parse_space({"x": spec})
    found = {identity(parameters): parameters for parameters in map(space.parameters, grid(space))}
    assert sorted(found) == sorted(identity({"x": value}) for value in expected)
    assert space.size == len(expected)
    for parameters in found.values():
        assert space.parameters(point_of(space, parameters)) == parameters


@given(st.sampled_from(["quniform", "qloguniform", "qnormal", "qlognormal"]), st.integers(1, 99), st.integers(1, 5))
def test_a_stepped_value_has_no_more_digits_than_its_step(kind, digits, places):
    step = float(f"{digits}e-{places}")
    assert all(value == round(value, places) for value in draws(of(kind, 1, 2, step), 20))


def test_a_warm_start_does_not_bring_back_the_noise_of_a_stored_step():
    assert exactly({"a": 0.3, "b": 0.1 + 1e-16}, {"a": 0.30000000000000004, "b": 0.1}) == {"a": 0.3, "b": 0.1}


def test_distributions_are_read_in_groups_and_in_options_without_a_name():
    written = {"opt": {"lr": FloatDistribution(0.15, 0.35, step=0.1)}, "net": [{"depth": range(1, 2), "sizes": [8]}]}
    space = parse_space(in_nni_format(written))
    assert list(map(space.parameters, grid(space))) == [
        {"opt": {"lr": lr}, "net": {"depth": 1, "sizes": [8]}} for lr in (0.15, 0.25, 0.35)
    ]


def test_an_edit_in_a_browser_is_noticed_and_leaves_the_other_values_their_types():
    original = {"a": choice(0, 1), "b": {"c": choice(1.0, 2.0), "d": choice(4.0)}}
    edited = {"a": choice(False, True), "b": {"c": choice(0.5, 1, 2), "d": choice(4)}}
    expected = {"a": choice(False, True), "b": {"c": choice(0.5, 1.0, 2.0), "d": choice(4.0)}}
    assert identity(as_before(edited, original)) == identity(expected)
