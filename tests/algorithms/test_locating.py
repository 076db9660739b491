import pytest

from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.points import part_of_point, point_of
from nni_airflow.algorithms.simple import GridTuner
from nni_airflow.config.space import parse_space


@pytest.mark.parametrize(
    ("kind", "bounds", "known", "left"),
    [
        ("qrandint", [2, 9, 2], 5, [2, 4, 6, 8]),
        ("qrandint", [2, 9, 2], 4.0, [2, 6, 8]),
        ("randint", [1, 4], 1.5, [1, 2, 3]),
        ("quniform", [0.1, 0.3, 0.1], 0.22, [0.1, 0.2, 0.3]),
        ("quniform", [0.1, 0.4, 0.1], 0.1 + 0.2, [0.1, 0.2, 0.4]),
    ],
)
def test_a_trial_between_two_steps_takes_the_place_of_neither(kind, bounds, known, left):
    space = parse_space({"model": [{"_name": "tree", "x": {"_type": kind, "_value": bounds}}]})
    tuner, parameters = GridTuner(space, 0), {"model": {"_name": "tree", "x": known}}
    tuner.absorb(point_of(space, parameters), parameters, Outcome(None))
    assert sorted(found.parameters["model"]["x"] for found in iter(lambda: tuner.ask(0), None)) == left
    assert part_of_point(space, parameters)  # a warm start still learns from it
