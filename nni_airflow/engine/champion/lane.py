"""The stage in which a run's best trials and the standing champion are rerun on the same fresh seeds."""

import logging
from collections.abc import Iterator

from nni_airflow.engine.champion.contenders import contest_id, line_up, why_no_contest
from nni_airflow.engine.champion.entries import Entry
from nni_airflow.engine.champion.parameters import lost
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.stages.lanes import Lane
from nni_airflow.engine.stages.policy import Verdict
from nni_airflow.engine.stored.records import Variant

log = logging.getLogger(__name__)

OVERTAKEN = "the champion has changed meanwhile"


class ContestLane(Lane):
    def _can_use(self, parent: Lane) -> bool:
        return parent.verdict is not None

    def _failure(self) -> Verdict | None:
        """A repeat that fails counts against its contender, and not against the sweep."""
        verdict = self.parents[0].verdict
        return super()._failure() if verdict and verdict.status != "SUCCEEDED" else None

    def _conclusion(self) -> Verdict | None:
        if any(self._state.stages[name].status == "RUNNING" for name in self.run.pipeline):
            return None  # the decision is made as the run ends, and the champion must still be standing then
        if self.progress.variants == list(self._new_variants()):
            return Verdict("SUCCEEDED", None)
        self.start_over(OVERTAKEN)
        return self._take_variants()

    def _new_variants(self) -> Iterator[Variant]:
        registry, held = Registry(self.run.history), self.progress.variants
        if self._is_still_valid(registry, held):
            return iter(held)
        latest = registry.latest()
        variants = [] if why_no_contest(self.run, latest) else line_up(self.run, self._state, latest)
        if not held:
            _warn_of_lost_parameters(latest, variants)
        return iter(variants)

    def _is_still_valid(self, registry: Registry, held: list[Variant]) -> bool:
        """Whether it has the right contenders. Once it is decided, a later champion changes nothing about that."""
        if not held:
            return bool(self._state.decision)
        start, own = registry.latest(until=held[0]["entry"], despite_damage=True), contest_id(self.run, self._state)
        is_decided = self._state.decision or any(entry.contest_id == own for entry in registry.entries(start.number))
        if not is_decided and start.titleholder != registry.latest().titleholder:
            return False
        return _challengers(held) == _challengers(line_up(self.run, self._state, start))


def _challengers(variants: list[Variant]) -> set[int]:
    return {variant["contender"] for variant in variants} - {None}


def _warn_of_lost_parameters(latest: Entry, variants: list[Variant]) -> None:
    if latest.titleholder and variants:
        for name in lost(latest.titleholder.parameters, variants[-1]["parameters"]):
            log.warning("The champion loses its parameter %s, which its part of the search space no longer has.", name)
