"""Auto for an Optuna objective, whose search space and conditions show only as its trials ask for values."""

import itertools
import json
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nni_airflow.algorithms.auto import next_points
from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner, random_for
from nni_airflow.algorithms.bayesian import BayesianSearch
from nni_airflow.algorithms.cube import Array, Condition, Cube
from nni_airflow.algorithms.points import draw, part_of_point
from nni_airflow.config.declared import Declaration, Distribution, contains, distribution_of, values_of, widened
from nni_airflow.config.dimensions import Integers, Reals, without_noise
from nni_airflow.config.space import MAX_PARAMETERS, Choice, Constant, Dimension, Point, Space, identity

Values = dict[str, Any]


class DeclaredCube(Cube):
    """Its points are a trial's values by name, which stay true when a range turns out to be wider."""

    def rows(self, points: Sequence[Values]) -> Array:
        located = [[part_of_point(self.space, {name: value}) or {} for name, value in one.items()] for one in points]
        return super().rows([{key: at for part in parts for key, at in part.items()} for parts in located])

    def point(self, row: Array) -> Values:
        return dict(self.space.parameters(super().point(row)))

    def learn_conditions(self, points: Sequence[Values]) -> None:
        rows = self.rows(points)
        self.conditions = [
            found for child in range(rows.shape[1]) for found in itertools.islice(self._causes(rows, child), 1)
        ]

    def _causes(self, rows: Array, child: int) -> Iterator[Condition]:
        """Each earlier parameter whose value tells, in all those rows, whether they have the parameter `child`."""
        has_it = ~np.isnan(rows[:, child])
        for parent in range(child if not has_it.all() else 0):
            with_it, without = rows[has_it, parent], rows[~has_it, parent]
            if (
                not isinstance(self.dimensions[parent], Reals)
                and not np.isnan(with_it).any()
                and not np.isin(without, with_it).any()
            ):
                yield Condition(child, parent, without[~np.isnan(without)].tolist())


class DeclaredAutoTuner(Tuner):
    """It proposes a value for each parameter that a trial has declared. `space` has any others."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        self._cube = DeclaredCube(space)
        self._search = BayesianSearch(self._cube)
        self._latest: dict[str, Distribution] = {}
        self._widest: dict[str, Distribution] = {}
        self._has_grown = False
        self._used: dict[int, Values] = {}
        self._seen: set[str] = set()

    def ask(self, number: int) -> Suggestion:
        generator, cube = random_for(self._seed, number), self._current_cube()
        draws = (cube.point(np.array([generator.random() for _ in cube.dimensions])) for _ in range(20))
        for values in itertools.chain(itertools.islice(next_points(self._search, self._seed, generator), 100), draws):
            if (row := self._identity(values)) not in self._seen:
                break
        self._seen.add(row)
        proposals = {
            name: known | {"value": _fitted(values[name], known, generator)}
            for name, known in self._latest.items()
            if name in values
        }
        suggestion = Suggestion(
            {name: values[name] for name in self._space.entries}, {"proposals": proposals, "row": row}
        )
        self.recall(number, suggestion)
        return suggestion

    def recall(self, number: int, suggestion: Suggestion) -> None:
        self._seen.add(suggestion.memo["row"])
        self.accept(number, {}, suggestion.parameters | values_of(suggestion.memo["proposals"]))

    def accept(self, number: int, point: Point, parameters: Any) -> Any:
        self._search.running[number] = dict(parameters)
        self._used[number] = {name: parameters[name] for name in self._space.entries}
        return parameters

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        self._current_cube()
        self._search.absorb(parameters, outcome)

    def answer(self, number: int, name: str, distribution: Distribution) -> Any:
        planned, generator = self._search.running[number], random_for(self._seed, number, name)
        is_fitting = name in planned and contains(distribution, planned[name])
        return planned[name] if is_fitting else _random_value(distribution, generator)

    def declare(self, number: int, parameters: dict[str, Declaration]) -> None:
        if number in self._used:
            self._used[number] |= values_of(parameters)
            self._search.running[number] |= values_of(parameters)
        for name, declaration in parameters.items():
            self._latest[name] = distribution_of(declaration)
            if (wider := widened(self._widest.get(name), self._latest[name])) != self._widest.get(name):
                self._widest[name], self._has_grown = wider, True

    def tell(self, number: int, outcome: Outcome) -> None:
        self._search.running[number] = self._used.pop(number)
        self._search.tell(number, outcome)

    def _current_cube(self) -> DeclaredCube:
        if self._has_grown:
            declared = {name: _dimension(name, one) for name, one in list(self._widest.items())[-MAX_PARAMETERS:]}
            self._search.cube = self._cube = DeclaredCube(Space(self._space.entries | declared))
            self._has_grown = False
        whole = [one.point for one in self._search.results.kept if one.outcome.losses]  # others may have ended early
        self._cube.learn_conditions(whole)
        return self._cube

    def _identity(self, values: Values) -> str:
        """The same for two trials that are expected to ask for the same values."""
        row = self._cube.as_tried(self._cube.rows([values]))[0]
        active = {name: value for (name, value), at in zip(values.items(), row, strict=True) if not np.isnan(at)}
        return f"{zlib.crc32(identity(active).encode()):x}"


def _dimension(name: str, distribution: Distribution) -> Dimension:
    key = json.dumps([name])
    if "choices" in distribution:
        return Choice(key, tuple(map(Constant, distribution["choices"])))
    low, high, step, log = (distribution[part] for part in ("low", "high", "step", "log"))
    if distribution["type"] == "int":
        return Integers(key, low, (high - low) // step + 1, step, log)
    return Reals(key, low, high, None, log, normal=False)


def _random_value(distribution: Distribution, generator: random.Random) -> Any:
    dimension = _dimension("", distribution)
    at = draw(dimension, generator)
    return (
        distribution["choices"][int(at)]
        if isinstance(dimension, Choice)
        else _fitted(dimension.at(at), distribution, generator)
    )


def _fitted(value: Any, distribution: Distribution, generator: random.Random) -> Any:
    """The nearest that the distribution allows, where the range of a name differs from trial to trial."""
    if "choices" in distribution:
        return value if contains(distribution, value) else generator.choice(distribution["choices"])
    low, high, step = distribution["low"], distribution["high"], distribution["step"]
    value = min(max(value, low), high)
    if step:
        value = low + step * min(round((value - low) / step), int((high - low) / step + 1e-9))
    return value if distribution["type"] == "int" or not step else min(max(without_noise(value), low), high)
