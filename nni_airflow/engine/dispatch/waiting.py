"""What a dispatcher does while nothing happens: it says why trials wait, gives up, or leaves them to a trigger."""

import logging

from nni_airflow.config.fields import format_duration
from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.placement import Placement
from nni_airflow.engine.dispatch.searches import Searches
from nni_airflow.engine.environments.commands import CommandSender
from nni_airflow.engine.environments.environment import Environment
from nni_airflow.engine.searches.rules import Verdict
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import stage_of

log = logging.getLogger(__name__)

_EXPLAIN_AFTER = 2.0


class WaitMonitor:
    """Follows the journal to know for how long nothing has run, or needed deciding."""

    def __init__(self, active: ActiveRun, searches: Searches, placement: Placement, sender: CommandSender) -> None:
        self._active, self._searches, self._placement, self._sender = active, searches, placement, sender
        self._pool, self._state, self._clock = active.pool, active.state, active.clock
        self._last_decision = self._last_busy = self._clock.monotonic()
        self._assigned = {stage_of(key) for key, search in active.state.searches.items() if search.finished}
        """The stages that are known to fit somewhere."""
        active.journal.subscribe(self._notice)

    def reset(self) -> None:
        """The time that has gone on something else, such as replaying the journal, is no waiting."""
        self._last_decision = self._last_busy = self._clock.monotonic()

    def lack_of_environments(self) -> Verdict | None:
        """The sweep's end, if a stage fits on no machine, or if nothing runs and no environment can start."""
        for stage in self._active.run.pipeline.values():
            if stage.name not in self._assigned and (lack := self._placement.why_it_never_fits(stage)):
                return Verdict("FAILED", lack)
        if self._state.running or not self._pool.has_given_up:
            return None
        return Verdict("FAILED", "\n".join(str(monitor.problem) for monitor in self._pool.monitors.values()))

    def explain_or_time_out(self) -> Verdict | None:
        """Records why trials wait. Returns the sweep's end, if none has run for `capacityTimeout`."""
        now, limit = self._clock.monotonic(), self._active.run.sweep.capacity_timeout
        # The first start has its own deadline, and so has set-up.
        is_starting = (not self._state.has_trials or (one.status and one.status.beat) for one in self._pool.starting)
        if self._state.running or any(is_starting) or self._pool.is_queued or self._searches.held_back():
            self._last_busy = now
        has_timed_out, reason = now - self._last_busy > limit, None
        if has_timed_out or now - self._last_decision > _EXPLAIN_AFTER:
            reason = "; ".join(self._reasons()).rstrip(".") or None
        if reason != self._state.waiting_for:
            self._active.journal.record(r.Waiting(reason))
            if reason:
                log.info("Trials are waiting: %s.", reason)
        if not has_timed_out:
            return None
        reason = reason or "no environment is ready"
        return Verdict("FAILED", f"No trial could start within capacityTimeout, {format_duration(limit)}: {reason}.")

    def can_defer(self, after: float) -> bool:
        """Whether work runs or is queued, nothing has needed deciding for `after` seconds, and a trigger can watch."""
        environments = self._pool.environments.values()
        # A channel that has only just opened may not have brought the news that this dispatcher was woken for.
        quiet_since = max([self._last_decision, *(one.connected_at for one in environments)])
        if self._clock.monotonic() - quiet_since < after or self._active.collector.is_busy or self._sender.unsent:
            return False
        if self._searches.held_back():  # no event would wake a dispatcher when that is over
            return False
        # The trigger wakes a dispatcher for a silent runner, and that one must stay until it has found the silence too.
        if any(one.health.may_be_silent for one in environments):
            return False
        has_work = bool(self._state.running) or self._pool.is_queued
        return has_work and self._pool.is_settled and not any(map(self._needs_this_task, environments))

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Assigned):
            self._assigned.add(stage_of(record.search))
        if isinstance(record, r.Measured):
            is_a_decision = bool(self._active.run.searches[record.search].sweep.assessor)
        else:
            is_a_decision = isinstance(record, r.TrialRecord | r.SearchRecord | r.Steered) and not isinstance(
                record, r.Collected
            )
        if is_a_decision:
            self._last_decision = self._clock.monotonic()

    def _reasons(self) -> list[str]:
        reasons = [f"files are being copied to {trial.current.service}" for trial in self._sender.unsent.values()]
        reasons += (why for _, why in self._searches.held_back())
        for search in self._searches.waiting_for_a_slot():
            reasons += self._placement.why_no_slot(self._pool.environments.values(), search)
            reasons += (monitor.problem for monitor in self._pool.monitors.values() if monitor.problem)
        return list(dict.fromkeys(reasons))

    def _needs_this_task(self, environment: Environment) -> bool:
        """Whether its runner may end with this task, or has its files where no trigger can see them."""
        recorded = environment.recorded
        is_ours = recorded.by_dispatcher or environment.started_here or not self._active.run.is_in_place(recorded)
        return is_ours and environment.service.is_tied_to_starter and bool(recorded.jobs or not environment.is_ready)
