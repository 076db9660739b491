"""The tuner Auto: first an even spread of trials, and then Bayesian optimisation."""

import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from nni_airflow.algorithms.base import Outcome, random_for
from nni_airflow.algorithms.bayesian import BayesianSearch
from nni_airflow.algorithms.cube import Cube
from nni_airflow.algorithms.simple import RandomTuner
from nni_airflow.config.space import Point, Space

_FIRST = 10
METHOD = f"Auto spreads {_FIRST} trials evenly, and then follows a Gaussian process of the results."


class AutoTuner(RandomTuner):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._search = BayesianSearch(Cube(space))

    def candidates(self, generator: random.Random) -> Iterable[Point]:
        return next_points(self._search, self._seed, generator)

    def remember(self, number: int, point: Point) -> None:
        self._search.running[number] = point

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        if point is not None:
            self._unvisited.visit(point)
            self._search.absorb(point, outcome)

    def tell(self, number: int, outcome: Outcome) -> None:
        self._search.tell(number, outcome)


def next_points(search: BayesianSearch, seed: int, generator: random.Random) -> Iterable[Point]:
    """The first trials are a Latin hypercube, which gives each a different part of every range."""
    width, finished = len(search.cube.dimensions), len(search.results.kept)
    if (begun := finished + len(search.running)) < _FIRST:
        parts = [random_for(seed, one.key).sample(range(_FIRST), _FIRST)[begun] for one in search.cube.dimensions]
        return [search.cube.point(np.array([(part + generator.random()) / _FIRST for part in parts]))]
    return search.promising_points(generator) if width and 2 * finished >= _FIRST else ()
