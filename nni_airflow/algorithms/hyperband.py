"""Hyperband and BOHB: brackets of successive halving. A promotion is a new trial with a larger budget."""

import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner, random_for
from nni_airflow.algorithms.points import Unvisited
from nni_airflow.algorithms.studies import Study, tpe
from nni_airflow.config.algorithms import BUDGET, BohbArguments, TpeSettings
from nni_airflow.config.space import Point, Space, identity

_EPSILON = 1e-9  # so that 81 / 3**4 and log(243, 3) round as they would on paper


@dataclass
class Bracket:
    budgets: deque[float]
    """This rung's, and those above it."""
    undrawn: int
    promoted: deque[Point] = field(default_factory=deque)
    running: int = 0
    ranking: list[tuple[float, int, Point]] = field(default_factory=list)

    def promote_if_complete(self, eta: float) -> None:
        if self.undrawn or self.promoted or self.running or not self.budgets:
            return
        self.budgets.popleft()
        scored = sorted(entry for entry in self.ranking if math.isfinite(entry[0]))
        if self.budgets:
            count = max(int(len(self.ranking) / eta + _EPSILON), 1)
            self.promoted.extend(point for _, _, point in scored[:count])
        self.ranking.clear()


class HyperbandTuner(Tuner):
    def __init__(self, space: Space, seed: int, *, least: float, most: float, eta: float, serial: bool = False) -> None:
        self._space, self._seed, self._eta, self._serial = space, seed, eta, serial
        top = int(math.log(most / least, eta) + _EPSILON)
        budgets = [most / eta**halvings for halvings in range(top, -1, -1)]
        self._budgets = [math.floor(b + _EPSILON) for b in budgets] if least == int(least) else budgets
        self._opened = 0
        self._brackets: list[Bracket] = []
        self._running: dict[int, tuple[Bracket, Point]] = {}
        self._unvisited: dict[float, Unvisited] = defaultdict(lambda: Unvisited(space))

    def candidates(self, generator: random.Random) -> Iterable[Point]:
        return ()

    def learn(self, budget: float, point: Point, loss: float) -> None:
        """Called with each result."""

    def ask(self, number: int) -> Suggestion | None:
        generator = random_for(self._seed, number)
        return self._next(number, self.candidates(generator), generator)

    def recall(self, number: int, suggestion: Suggestion) -> None:
        self._next(number, [suggestion.memo], random_for(self._seed, number))

    def accept(self, number: int, point: Point, parameters: Any) -> Any:
        suggestion = self._next(number, [point], random_for(self._seed, number))
        assert suggestion
        return suggestion.parameters | parameters

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        """A rung that is still open ranks a mended trial by its result. One that is over has made its promotions."""
        if point is None or not outcome.losses or BUDGET not in parameters:
            return
        self.learn(parameters[BUDGET], point, outcome.loss)
        for bracket in (b for b in self._brackets if b.budgets and b.budgets[0] == parameters[BUDGET]):
            for index, (_, number, ranked) in enumerate(bracket.ranking):
                if (self._space.parameters(ranked) | {BUDGET: parameters[BUDGET]}) == parameters:
                    bracket.ranking[index] = outcome.loss, number, ranked

    def tell(self, number: int, outcome: Outcome) -> None:
        bracket, point = self._running.pop(number)
        loss = outcome.loss if outcome.losses or outcome.latest_loss is None else outcome.latest_loss
        self.learn(bracket.budgets[0], point, loss)
        bracket.running -= 1
        bracket.ranking.append((loss, number, point))
        bracket.promote_if_complete(self._eta)

    def _next(self, number: int, candidates: Iterable[Point], generator: random.Random) -> Suggestion | None:
        self._brackets = [b for b in self._brackets if b.undrawn or b.promoted or b.running]
        for bracket in self._open_brackets():
            if (point := self._take(bracket, candidates, generator)) is not None:
                bracket.running += 1
                self._running[number] = bracket, point
                return Suggestion({**self._space.parameters(point), BUDGET: bracket.budgets[0]}, point)
        return None

    def _open_brackets(self) -> Iterable[Bracket]:
        """Those under way, then new ones. A whole round of new ones without a point means none is left."""
        yield from list(self._brackets)
        rungs = len(self._budgets)
        for _ in range(rungs):
            if self._serial and self._running:
                return
            skipped = self._opened % rungs
            halvings = rungs - 1 - skipped
            size = math.ceil(rungs * self._eta**halvings / (halvings + 1) - _EPSILON)
            self._opened += 1
            self._brackets.append(Bracket(deque(self._budgets[skipped:]), size))
            yield self._brackets[-1]

    def _take(self, bracket: Bracket, candidates: Iterable[Point], generator: random.Random) -> Point | None:
        if bracket.undrawn:
            point = self._unvisited[bracket.budgets[0]].take_or_draw(candidates, generator)
            if point is not None:
                bracket.undrawn -= 1
                return point
            bracket.undrawn = 0
            bracket.promote_if_complete(self._eta)
        if not bracket.promoted:
            return None
        self._unvisited[bracket.budgets[0]].visit(bracket.promoted[0])
        return bracket.promoted.popleft()


class BohbTuner(HyperbandTuner):
    """Draws new points by TPE, over all points so far, ranked by the budget they reached and then by loss.

    A model of the largest budget alone would see only survivors, and so take their region for a crowded one.
    """

    def __init__(self, space: Space, seed: int, arguments: BohbArguments) -> None:
        super().__init__(space, seed, least=arguments.min_budget, most=arguments.max_budget, eta=arguments.eta)
        self._random_fraction = arguments.random_fraction
        self._enough = arguments.min_points_in_model or sum(1 for _ in space.walk()) + 2
        self._sampler = tpe(TpeSettings(n_startup_jobs=0, n_ei_candidates=arguments.num_samples))
        self._furthest: dict[str, tuple[float, float, Point]] = {}

    def candidates(self, generator: random.Random) -> Iterable[Point]:
        if len(self._furthest) >= self._enough and generator.random() >= self._random_fraction:
            study = Study(self._space)
            for rank, (*_, point) in enumerate(sorted(self._furthest.values(), key=lambda entry: entry[:2])):
                study.close(study.open(point), Outcome((rank,)))
            yield study.peek(self._sampler(generator.getrandbits(32)))

    def learn(self, budget: float, point: Point, loss: float) -> None:
        if math.isfinite(loss):
            key, entry = identity(self._space.parameters(point)), (-budget, loss, point)
            self._furthest[key] = min(entry, self._furthest.get(key, entry), key=lambda each: each[0])
