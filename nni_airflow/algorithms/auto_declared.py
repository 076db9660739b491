"""Auto for an Optuna objective, whose search space and conditions show only as its trials ask for values."""

import itertools
import json
import random
from collections import Counter, defaultdict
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

    def learn_conditions(self, whole: Sequence[Values], cut_short: Sequence[Values]) -> None:
        """A trial that is `cut_short` may lack a parameter for that reason. It counts only in a branch of its own."""
        rows, others = self.rows(whole), self.rows(cut_short)
        causes = (self._causes(rows, others, child) for child in range(rows.shape[1]))
        self.conditions = [found for each in causes for found in itertools.islice(each, 1)]

    def _causes(self, rows: Array, others: Array, child: int) -> Iterator[Condition]:
        """Each earlier parameter whose value tells, in all those rows, whether they have the parameter `child`."""
        both = np.vstack([rows, others])
        has_it = ~np.isnan(both[:, child])
        for parent in range(child if not has_it.all() else 0):
            with_it, without = both[has_it, parent], rows[~has_it[: len(rows)], parent]
            is_clear = not np.isnan(with_it).any() and not np.isin(without, with_it).any()
            excluded = np.setdiff1d(both[:, parent], with_it)
            tells = len(without) or len(excluded)
            if is_clear and tells and not isinstance(self.dimensions[parent], Reals):
                yield Condition(child, parent, excluded[~np.isnan(excluded)].tolist())


class Tried:
    """The values that finished trials have used. An objective that is given the same ones asks for no others."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)

    def add(self, used: Values, *, is_whole: bool) -> None:
        """One failure may be chance, and would rule out all that the trial had yet to ask for."""
        if names := tuple(sorted(used)):
            self._counts[names][identity([used[name] for name in names])] += 1 + is_whole

    def __contains__(self, values: Values) -> bool:
        known = ((names, counts) for names, counts in self._counts.items() if values.keys() >= set(names))
        return any(counts[identity([values[name] for name in names])] > 1 for names, counts in known)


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
        self._tried = Tried()

    def ask(self, number: int) -> Suggestion:
        generator, cube = random_for(self._seed, number), self._current_cube()
        running = set(map(self._identity, self._search.running.values()))
        draws = (cube.point(np.array([generator.random() for _ in cube.dimensions])) for _ in range(20))
        for found in itertools.chain(itertools.islice(next_points(self._search, self._seed, generator), 400), draws):
            values = found | {n: _fitted(found[n], known, generator) for n, known in self._latest.items() if n in found}
            if values not in self._tried and self._identity(values) not in running:
                break
        proposals = {name: known | {"value": values[name]} for name, known in self._latest.items() if name in values}
        suggestion = Suggestion({name: values[name] for name in self._space.entries}, {"proposals": proposals})
        self.recall(number, suggestion)
        return suggestion

    def recall(self, number: int, suggestion: Suggestion) -> None:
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
        used = self._search.running[number] = self._used.pop(number)
        self._tried.add(used, is_whole=bool(outcome.losses or outcome.infeasible_losses))
        self._search.tell(number, outcome)

    def _current_cube(self) -> DeclaredCube:
        if self._has_grown:
            declared = {name: _dimension(name, one) for name, one in list(self._widest.items())[-MAX_PARAMETERS:]}
            self._search.cube = self._cube = DeclaredCube(Space(self._space.entries | declared))
            self._has_grown = False
        kept = self._search.results.kept
        self._cube.learn_conditions(
            *([one.point for one in kept if bool(one.outcome.losses) == w] for w in (True, False))
        )
        return self._cube

    def _identity(self, values: Values) -> str:
        """The same for two trials that are expected to ask for the same values."""
        row = self._cube.as_tried(self._cube.rows([values]))[0]
        return str(row.round(9).tolist())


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
