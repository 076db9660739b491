"""The stage in which a run's best trials and the champion are repeated, and what it needs of earlier stages."""

import logging
from collections.abc import Iterator

from nni_airflow.engine.champion.contenders import (
    contest_id,
    contest_variants,
    defending_settings,
    defending_version,
    has_settings,
    why_no_contest,
)
from nni_airflow.engine.champion.entries import Version
from nni_airflow.engine.champion.parameters import lost
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.searches.rules import Verdict
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored.records import Suggested, Variant

log = logging.getLogger(__name__)

OVERTAKEN = "the champion has changed meanwhile"
_ADDED_BY = "the champion's contest"


class UpstreamSearch(Search):
    """A stage that the last one builds on. If no trial of it had the champion's settings, it runs one more that has."""

    def conclude(self) -> Verdict | None:
        if self._champions_trial():
            self.await_tuner(self._state.elapsed)  # since its suggestion has the next number
        if not (trial := self._champions_trial()):
            return super().conclude()
        self._record(trial)
        return None

    def _champions_trial(self) -> Suggested | None:
        state, progress = self._state, self.progress
        is_too_late = any(later.progress.has_all_variants for later in self.descendants)  # those would start over
        if is_too_late or not self.stage.sweep.search_space or any(t.added_by == _ADDED_BY for t in progress.trials):
            return None
        latest = Registry(self.run.history).latest()
        if why_no_contest(self.run, latest) or not (champion := defending_version(self.run, latest)):
            return None
        settings = defending_settings(self.run, state, champion)
        if self.stage.name not in settings or any(
            has_settings(t.upstream | {self.stage.name: t}, settings) for t in progress.trials
        ):
            return None
        for index, variant in enumerate(progress.variants):
            if has_settings(state.upstream_of(self.key, variant), settings):
                number, own = len(progress.trials), settings[self.stage.name]
                return Suggested(self.key, number, own, None, index, state.elapsed, _ADDED_BY, self.stage.repeats)
        return None


class ContestSearch(Search):
    def can_build_on(self, parent: Search) -> bool:
        return parent.verdict is not None

    def early_verdict(self) -> Verdict | None:
        """A repeat that fails counts against its contender, and not against the sweep."""
        verdict = self.parents[0].verdict
        return super().early_verdict() if verdict and verdict.status != "SUCCEEDED" else None

    def conclude(self) -> Verdict | None:
        if any(self._state.searches[self.run.search_of(name)].status == "RUNNING" for name in self.run.pipeline):
            return None  # the decision is made as the run ends, and the champion must still be standing then
        if self.progress.variants == list(self.new_variants()):
            return Verdict("SUCCEEDED", None)
        self.start_over(OVERTAKEN)
        return self._take_variants()

    def new_variants(self) -> Iterator[Variant]:
        registry, held = Registry(self.run.history), self.progress.variants
        if self._is_still_valid(registry, held):
            return iter(held)
        latest = registry.latest()
        variants = [] if why_no_contest(self.run, latest) else contest_variants(self.run, self._state, latest)
        if variants and not held and (champion := defending_version(self.run, latest)):
            self._warn_of_lost_parameters(champion)
        return iter(variants)

    def _warn_of_lost_parameters(self, champion: Version) -> None:
        settings, last = defending_settings(self.run, self._state, champion), self.run.last.name
        for name in (*lost(champion.heritage, settings), *lost(champion.parameters, settings[last])):
            log.warning("The champion loses its parameter %s, which its part of the search space no longer has.", name)

    def _is_still_valid(self, registry: Registry, held: list[Variant]) -> bool:
        """Whether it has the right contenders. Once it is decided, a later champion changes nothing about that."""
        if not held:
            return self.run.item in self._state.decisions
        start, own = registry.latest(until=held[0]["entry"], despite_damage=True), contest_id(self.run, self._state)
        is_decided = self.run.item in self._state.decisions or any(
            entry.contest_id == own for entry in registry.entries(start.number)
        )
        if not is_decided and start.version_to_beat != registry.latest().version_to_beat:
            return False
        return _challengers(held) == _challengers(contest_variants(self.run, self._state, start))


def _challengers(variants: list[Variant]) -> set[int]:
    return {variant["contender"] for variant in variants} - {None}
