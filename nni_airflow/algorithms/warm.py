"""A warm start: the last winner is measured again, and earlier runs' scores guide the next trials."""

import logging
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner, random_for
from nni_airflow.algorithms.points import OutsideError, completed, exactly, locate, part_of_point
from nni_airflow.algorithms.variants import VARIANT_KEY
from nni_airflow.config.declared import Declaration, Distribution, as_search_space, categorical, values_of
from nni_airflow.config.space import DECLARED, Point, Space, identity, parse_space
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError

if TYPE_CHECKING:
    from nni_airflow.algorithms.bayesian import BayesianSearch

log = logging.getLogger(__name__)

Observation = tuple[Point, float]

_GUIDED_AT_FIRST, _GUIDED_AT_MOST = 20, 60


class PastRun(NamedTuple):
    name: str
    trials: list[tuple[Any, float]]
    """Parameters, with their loss, best first."""
    space: dict[str, Any] | None = None
    """What its Optuna objective declared."""


def warmed(tuner: Tuner, search_space: Any, sweep: Sweep, past: list[PastRun], seed: int) -> Tuner:
    """`past` has the latest run first."""
    space = None
    if sweep.is_declared:  # today's trials have yet to declare theirs, and take an offer only where it fits
        search_space = _space_of(past) | ({} if search_space == DECLARED else search_space)
    with suppress(InputError):  # a custom tuner may have a space of its own kind
        space = parse_space(search_space)
    if not space or sweep.algorithm.name == "Batch" or not any(run.trials for run in past):
        log.info("Warm start: %s.", "there is no earlier run to learn from" if not past else "nothing applies")
        return WarmTuner(tuner)
    runs, winner = [], None
    dropped: Counter[str] = Counter()
    for run in past:
        kept: list[Observation] = []
        for parameters, loss in run.trials:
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
        return WarmTuner(tuner)
    if not sweep.algorithm.traits.is_guided or len(sweep.objective) > 1:
        return WarmTuner(tuner, _Lead(space, seed, winner, None))
    from nni_airflow.algorithms.bayesian import BayesianSearch
    from nni_airflow.algorithms.cube import Cube

    return WarmTuner(tuner, _Lead(space, seed, winner, BayesianSearch(Cube(space), runs)))


def _space_of(past: list[PastRun]) -> dict[str, Any]:
    """The latest that was declared. Of trials that were imported without one, the values are the choices."""
    if known := next((run.space for run in past if run.space), None):
        return known
    sets = [parameters for run in past for parameters, _ in run.trials if isinstance(parameters, dict)]
    names = dict.fromkeys(name for parameters in sets for name in parameters if name != VARIANT_KEY)
    return as_search_space({name: categorical([one[name] for one in sets if name in one]) for name in names})


class WarmTuner(Tuner):
    """The tuner is never told an old score. It is offered points, and learns what they score today.

    Without a `lead` it offers none, but can still resume a run in which some were.
    """

    def __init__(self, tuner: Tuner, lead: "_Lead | None" = None) -> None:
        self._tuner, self._lead = tuner, lead

    def ask(self, number: int) -> Suggestion | None:
        suggestion: Suggestion | None
        if offer := self._lead and self._lead.offer(number):
            suggestion = Suggestion(self._tuner.accept(number, *offer), {"offered": offer[0]})
        else:
            suggestion = self._tuner.ask(number)
        if suggestion and self._lead:
            self._lead.note(number, suggestion.parameters)
        return suggestion

    def recall(self, number: int, suggestion: Suggestion) -> None:
        if isinstance(suggestion.memo, dict) and "offered" in suggestion.memo:
            self._tuner.accept(number, suggestion.memo["offered"], suggestion.parameters)
        else:
            self._tuner.recall(number, suggestion)
        if self._lead:
            self._lead.note(number, suggestion.parameters)

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        self._tuner.absorb(point, parameters, outcome)
        if self._lead and point is not None:
            self._lead.absorb(point, outcome)

    def answer(self, number: int, name: str, distribution: Distribution) -> Any:
        return self._tuner.answer(number, name, distribution)

    def declare(self, number: int, parameters: dict[str, Declaration]) -> None:
        self._tuner.declare(number, parameters)
        if self._lead:
            self._lead.correct(number, values_of(parameters))

    def tell(self, number: int, outcome: Outcome) -> None:
        self._tuner.tell(number, outcome)
        if self._lead:
            self._lead.tell(number, outcome)


class _Lead:
    """First the last winner, then the points of a search that knows the past. Later on the tuner has every other turn,
    and then all.
    """

    def __init__(self, space: Space, seed: int, winner: tuple[Point, Any], search: "BayesianSearch | None") -> None:
        self._space, self._seed, self._winner, self._search = space, seed, winner, search
        self._seen: set[str] = set()

    def offer(self, number: int) -> tuple[Point, Any] | None:
        if number == 0:
            point = completed(self._space, self._winner[0])
            return point, exactly(self._space.parameters(point), self._winner[1])
        if not self._search or number >= _GUIDED_AT_MOST or (number >= _GUIDED_AT_FIRST and number % 2):
            return None
        points = self._search.promising_points(random_for(self._seed, "warm", number))
        offers = ((point, self._space.parameters(point)) for point in points)
        return next((offer for offer in offers if identity(offer[1]) not in self._seen), None)

    def note(self, number: int, parameters: Any) -> None:
        if self._search and number < _GUIDED_AT_MOST:
            self._search.running[number] = locate(self._space, parameters)
            self._seen.add(identity(parameters))

    def correct(self, number: int, parameters: dict[str, Any]) -> None:
        """An Optuna objective's trial has those that it asks for, whatever was suggested."""
        if self._search and number in self._search.running:
            for name, value in parameters.items():
                self._search.running[number] |= part_of_point(self._space, {name: value}) or {}

    def tell(self, number: int, outcome: Outcome) -> None:
        if self._search and number in self._search.running:
            self._search.tell(number, outcome)

    def absorb(self, point: Point, outcome: Outcome) -> None:
        if self._search and outcome.losses:
            self._search.absorb(point, outcome)
