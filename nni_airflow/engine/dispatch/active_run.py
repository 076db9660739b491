"""A run that this process has taken over. It is the journal's one writer, and commits before it acts."""

import logging
from collections.abc import Callable

from nni_airflow.engine.clock import Clock
from nni_airflow.engine.environments.collecting import Collector
from nni_airflow.engine.environments.health import poll_interval
from nni_airflow.engine.environments.pool import Pool
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.reading.wording import headline, in_words, title, way_of_failing
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal, Listener
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial, stage_of
from nni_airflow.platforms.base import Variables

log = logging.getLogger(__name__)

_RECORD_TIME_EVERY = 60.0


def take_over(run: Run, now: float, listener: Listener | None = None, journal: Journal | None = None) -> Journal:
    """Fences off every earlier writer. `listener` gets each record that the journal had not read yet."""
    journal = journal or Journal(run.storage)
    journal.take_over(now, listener)
    for key in run.searches:
        if journal.state.searches[key].revision < (revision := run.plan.revisions.get(stage_of(key), 0)):
            journal.record(restart := r.SearchRestarted(key, revision, "it was planned again"))
            if listener:
                listener(restart)
    return journal


class ActiveRun:
    """What the parts of a dispatcher share. With it alone, a run can be ended, which needs no tuner and no secrets."""

    def __init__(
        self,
        run: Run,
        services: Services,
        journal: Journal,
        clock: Clock,
        variables: Callable[[], Variables] = Variables,
    ) -> None:
        """`journal` has been taken over."""
        self.run, self.services, self.journal, self.clock = run, services, journal, clock
        self.state = journal.state
        self.pool = Pool(run, services, journal, clock, variables)
        self.collector = Collector(run, services, journal, clock)
        self._time_zero: float | None = None
        self._next_fence_check = 0.0
        self._first_failures: dict[str, Trial] = {}
        journal.subscribe(self._log)

    @property
    def elapsed(self) -> float:
        """The sweep's running time, which `maxExperimentDuration` limits."""
        return self.state.elapsed if self._time_zero is None else self.clock.monotonic() - self._time_zero

    def count_time_from(self, elapsed: float) -> None:
        """Until this is called, the sweep's running time stands still, and is not recorded."""
        self._time_zero = self.clock.monotonic() - elapsed

    def record_time(self) -> None:
        if self._time_zero is not None:
            self.journal.record(r.Elapsed(round(self.elapsed, 3), round(self.clock.time(), 3)))

    def commit(self) -> None:
        """Makes the new records durable. Raises FencedError if another dispatcher has taken over."""
        if self.journal.is_dirty or self.clock.time() - self.state.heard_at > _RECORD_TIME_EVERY:
            self.record_time()
        if self.journal.is_dirty:
            self.pool.record_offsets()
            self.journal.commit()
        elif self.clock.monotonic() >= self._next_fence_check:  # or a stale dispatcher would renew leases
            self._next_fence_check = self.clock.monotonic() + poll_interval(self.run.sweep)
            self.journal.check_still_in_charge()

    def commit_act_and_wait(self, *deadlines: float) -> None:
        """Ends a turn. The wait ends at the next event, when a poll is due, or after any of `deadlines` in seconds."""
        self.commit()
        self.clock.sleep(min([self.pool.act(self.collector.has_files_to_fetch), *deadlines]))

    def _log(self, record: r.Record) -> None:
        if isinstance(record, r.Finished):
            trial = self.state.searches[record.search].trials[record.number]
            if record.state == "FAILED":
                first = self._first_failures.setdefault(way_of_failing(trial), trial)
                log.warning("%s", headline(trial, None if first is trial else first))
            else:
                log.info("%s", headline(trial))
        elif isinstance(record, r.Requeued) and record.cause not in ("declined", "interruption"):
            log.warning("%s will be rerun, because %s.", title(record.search, record.number), record.reason)
        elif isinstance(record, r.SearchEnded) and stage_of(record.search) in self.run.sweep.stages:
            log.info("The stage %s %s. %s", record.search, in_words(record.status), record.reason or "")
