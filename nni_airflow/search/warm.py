"""A warm start: the last winner is measured again, and earlier runs' scores guide the next trials."""

import logging
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from nni_airflow.errors import InputError
from nni_airflow.search.base import Outcome, Suggestion, Tuner, random_for
from nni_airflow.search.locating import OutsideError, completed, exactly, locate
from nni_airflow.spec.space import Point, Space, identity, parse_space
from nni_airflow.spec.sweep import Sweep

if TYPE_CHECKING:
    from nni_airflow.search.guide import Guide

log = logging.getLogger(__name__)

Observation = tuple[Point, float]

_GUIDED_TUNERS = ("TPE", "GP", "Anneal", "Evolution", "CMA-ES", "NSGA-II")
_GUIDED_AT_FIRST, _GUIDED_AT_MOST = 20, 60


class PastRun(NamedTuple):
    name: str
    trials: list[tuple[Any, float]]
    """Parameters, with their loss."""


def warmed(tuner: Tuner, search_space: Any, sweep: Sweep, past: list[PastRun], seed: int) -> Tuner:
    """`past` has the latest run first."""
    space = None
    with suppress(InputError):  # a custom tuner may have a space of its own kind
        space = parse_space(search_space)
    if not space or sweep.algorithm.name == "Batch" or not any(run.trials for run in past):
        log.info("Warm start: %s.", "there is no earlier run to learn from" if not past else "nothing applies")
        return tuner
    runs, winner = [], None
    dropped: Counter[str] = Counter()
    for run in past:
        kept: list[Observation] = []
        for parameters, loss in sorted(run.trials, key=lambda trial: trial[1]):
            try:
                kept.append((locate(space, parameters), loss))
                winner = winner or (kept[0][0], parameters)
            except OutsideError as error:
                dropped[str(error)] += 1
        runs += [kept] if kept else []
    why = f", which the search space no longer allows for {', '.join(dropped)}" if dropped else ""
    counts = sum(map(len, runs)), dropped.total()
    log.info("Warm start from %s: kept %d trials, and dropped %d%s.", ", ".join(run.name for run in past), *counts, why)
    if not winner:
        return tuner
    if sweep.algorithm.name not in _GUIDED_TUNERS or len(sweep.objective) > 1:
        return WarmTuner(tuner, space, seed, winner, None)
    from nni_airflow.search.guide import Guide

    return WarmTuner(tuner, space, seed, winner, Guide(space, runs))


class WarmTuner(Tuner):
    """The tuner is never told an old score. It is offered points, and learns what they score today."""

    def __init__(self, tuner: Tuner, space: Space, seed: int, winner: tuple[Point, Any], guide: "Guide | None") -> None:
        self._tuner, self._space, self._seed, self._winner, self._guide = tuner, space, seed, winner, guide
        self._running: dict[int, Point] = {}
        self._finished: list[Observation] = []
        self._seen: set[str] = set()

    def ask(self, number: int) -> Suggestion | None:
        suggestion = None
        if point := completed(self._space, self._winner[0]) if number == 0 else self._guided(number):
            parameters = self._space.parameters(point)
            parameters = exactly(parameters, self._winner[1]) if number == 0 else parameters
            suggestion = Suggestion(self._tuner.accept(number, point, parameters), {"offered": point})
        suggestion = suggestion or self._tuner.ask(number)
        if suggestion:
            self._note(number, suggestion)
        return suggestion

    def recall(self, number: int, suggestion: Suggestion) -> None:
        if isinstance(suggestion.memo, dict) and "offered" in suggestion.memo:
            self._tuner.accept(number, suggestion.memo["offered"], suggestion.parameters)
        else:
            self._tuner.recall(number, suggestion)
        self._note(number, suggestion)

    def tell(self, number: int, outcome: Outcome) -> None:
        self._tuner.tell(number, outcome)
        if (point := self._running.pop(number, None)) is not None:
            self._finished.append((point, outcome.loss))

    def _note(self, number: int, suggestion: Suggestion) -> None:
        if self._guide and number < _GUIDED_AT_MOST:
            self._running[number] = locate(self._space, suggestion.parameters)
            self._seen.add(identity(self._space.parameters(self._running[number])))

    def _guided(self, number: int) -> Point | None:
        """Later on, the tuner has every other turn, and then all."""
        if not self._guide or number >= _GUIDED_AT_MOST or (number >= _GUIDED_AT_FIRST and number % 2):
            return None
        generator = random_for(self._seed, "warm", number)
        points = self._guide.promising_points(self._finished, list(self._running.values()), generator)
        return next((point for point in points if identity(self._space.parameters(point)) not in self._seen), None)
