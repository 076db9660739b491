"""The tuners that need no model: Random, GridSearch, Batch and Anneal."""

import bisect
import random
from collections import Counter
from collections.abc import Iterable
from typing import Any

from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner, random_for
from nni_airflow.algorithms.points import Unvisited, draw
from nni_airflow.config.space import Choice, Dimension, Point, Space, identity


class RandomTuner(Tuner):
    """Never repeats itself. Subclasses that offer `candidates` inherit that."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._seed = seed
        self._unvisited = Unvisited(space)
        self._absorbed = 0

    def candidates(self, generator: random.Random) -> Iterable[Point]:
        return ()

    def choose(self, generator: random.Random) -> Point | None:
        return self._unvisited.take_or_draw(self.candidates(generator), generator)

    def remember(self, number: int, point: Point) -> None:
        """Called for each suggestion, whether new or recalled."""

    def ask(self, number: int) -> Suggestion | None:
        point = self.choose(random_for(self._seed, number))
        if point is None:
            return None
        self.remember(number, point)
        return Suggestion(self._space.parameters(point), point)

    def recall(self, number: int, suggestion: Suggestion) -> None:
        self._unvisited.visit(suggestion.memo)
        self.remember(number, suggestion.memo)

    def accept(self, number: int, point: Point, parameters: Any) -> Any:
        RandomTuner.recall(self, number, Suggestion(parameters, point))
        return parameters

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        if point is not None:
            self._absorbed -= 1  # numbers that no trial has
            self.accept(self._absorbed, point, parameters)
            self.tell(self._absorbed, outcome)

    def tell(self, number: int, outcome: Outcome) -> None:
        pass


class GridTuner(RandomTuner):
    def choose(self, generator: random.Random) -> Point | None:
        return self._unvisited.take(())


class BatchTuner(Tuner):
    """The options of the space's one choice are whole parameter sets, run in order."""

    def __init__(self, space: Space) -> None:
        ((name, choice),) = space.entries.items()
        assert isinstance(choice, Choice)
        self._sets = (space.parameters({choice.key: index})[name] for index in range(len(choice.options)))
        self._to_skip: Counter[str] = Counter()  # a set may be listed twice, to run twice

    def ask(self, number: int) -> Suggestion | None:
        for parameters in self._sets:
            if not self._to_skip[identity(parameters)]:
                return Suggestion(parameters)
            self._to_skip[identity(parameters)] -= 1
        return None

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        self._to_skip[identity(parameters)] += 1

    def tell(self, number: int, outcome: Outcome) -> None:
        pass


class AnnealTuner(RandomTuner):
    """Draws near one of the best points so far, from a neighbourhood that shrinks as results come in."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._points: dict[int, Point] = {}
        self._ranking: list[tuple[float, int]] = []

    def remember(self, number: int, point: Point) -> None:
        self._points[number] = point

    def tell(self, number: int, outcome: Outcome) -> None:
        if outcome.losses:
            bisect.insort(self._ranking, (outcome.loss, number))

    def candidates(self, generator: random.Random) -> Iterable[Point]:
        return (self._near_a_good_point(generator) for _ in range(20 if self._ranking else 0))

    def _near_a_good_point(self, generator: random.Random) -> Point:
        rank = min(int(generator.expovariate(0.7)), len(self._ranking) - 1)
        centre = self._points[self._ranking[rank][1]]
        width = 1 / (1 + 0.1 * len(self._ranking))

        def pick(dimension: Dimension) -> float:
            if dimension.key not in centre:
                return draw(dimension, generator)
            if isinstance(dimension, Choice):
                return draw(dimension, generator) if generator.random() < width else centre[dimension.key]
            middle = centre[dimension.key]
            return generator.uniform(max(middle - width / 2, 0), min(middle + width / 2, 1))

        return self._space.point(pick)
