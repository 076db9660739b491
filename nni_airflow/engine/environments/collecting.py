"""Brings logs, and the outputs that are needed, from where trials ran into the run's folder."""

import functools
import logging
import math
from collections import defaultdict, deque
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field

from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.champion.contenders import contender_of
from nni_airflow.engine.clock import Clock
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.reading.ranking import ranked, winners
from nni_airflow.engine.reading.wording import mention
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.records import Collected, Finished, Record, Reopened
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial, item_of
from nni_airflow.errors import SweepError
from nni_airflow.runner.messages import TRIAL_LOG, TRIAL_SOFTWARE
from nni_airflow.transport.copying import copy_files

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_RECONNECT_SECONDS = 60.0  # for a link to come back, before an environment is stopped with files still in it
_TRIES = 3  # for a file that cannot be copied. A machine that is out of reach is tried until it answers


@dataclass
class _Fetch:
    trial: Trial
    with_output: bool
    log: bytes | None = None
    """If it came with the trial's end."""
    failures: int = 0
    problem: str = "it was not reached in time"


@dataclass
class _Queue:
    due: deque[_Fetch] = field(default_factory=deque)
    given_up: list[_Fetch] = field(default_factory=list)
    copying: Future[bool] | None = None
    cut_off_at: float | None = None
    retry_at: float = 0.0

    @property
    def is_cut_off(self) -> bool:
        return self.cut_off_at is not None


class Collector:
    """A trial whose output may be needed has it fetched at once, since its machine may not last."""

    def __init__(self, run: Run, services: Services, journal: Journal, clock: Clock) -> None:
        self._run, self._services, self._journal, self._clock = run, services, journal, clock
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        """For each site: by the name of its service, or of its environment if it has its own."""
        self._leaders: dict[tuple[str, int], list[Trial]] = {}
        self._tried_again: set[Trial] = set()
        journal.subscribe(self._notice)
        for key in run.searches:
            finished = journal.state.searches[key].finished
            self._rank(key, finished)
            for trial in finished:
                self._want(trial)

    @property
    def is_busy(self) -> bool:
        """Whether there is anything to fetch from a machine that answers."""
        return any(queue.due and not queue.is_cut_off for queue in self._queues.values())

    @property
    def awaits_a_winner(self) -> bool:
        return any(self._is_winner(fetch.trial) for queue in self._queues.values() for fetch in queue.due)

    @property
    def missing_winners(self) -> dict[str, str]:
        """By item, why a trial that its summary names has no output here yet."""
        return {
            item_of(
                fetch.trial.search
            ): f"The output of {_name(fetch)} cannot be fetched from {service}: {fetch.problem}"
            for service, queue in self._queues.items()
            for fetch in (*queue.due, *queue.given_up)
            if self._is_winner(fetch.trial)
        }

    def has_files_to_fetch(self, environment: str) -> bool:
        """Whether stopping it now would lose files that are being fetched."""
        queue = self._queues.get(environment)
        return bool(
            queue and queue.due and self._clock.monotonic() - (queue.cut_off_at or math.inf) < _RECONNECT_SECONDS
        )

    def is_fetching(self, trial: Trial) -> bool:
        """Whether its output is on its way. One that was not foreseen to be needed is sent for now."""
        fetches = [f for queue in self._queues.values() for f in (*queue.due, *queue.given_up) if f.trial is trial]
        if not any(fetch.with_output for fetch in fetches) and trial not in self._tried_again:
            self._tried_again.add(trial)
            self._want(trial, is_needed=True)
            return trial.current.service in self._services
        queue = self._queues.get(trial.current.service) or self._queues.get(trial.current.environment)
        if queue and self._clock.monotonic() - (queue.cut_off_at or math.inf) > self._run.sweep.orphan_timeout:
            return False
        return any(fetch.with_output and fetch.failures < _TRIES for fetch in fetches)

    def take_log(self, trial: Trial, text: bytes) -> None:
        """Spares the fetching of a log. It is called just after the trial's end is recorded."""
        queue = self._queues.get(trial.current.service) or self._queues.get(trial.current.environment)
        if queue and queue.due and queue.due[-1].trial is trial and trial.result:
            queue.due[-1].log = text

    def advance(self) -> None:
        """Records the copies that are done, and begins the next ones."""
        for name, queue in list(self._queues.items()):
            if name not in self._services and not (queue.due or queue.given_up):
                del self._queues[name]
            if queue.copying and queue.copying.done():
                self._take(queue, queue.copying)
            if queue.due and not queue.copying and self._clock.monotonic() >= queue.retry_at:
                queue.copying = self._clock.in_background(functools.partial(self._copy, queue.due[0]))

    def clear_sites(self, in_use: Collection[str]) -> None:
        """Removes the services' sites as the run ends. One that still has files to fetch is kept for a resumed run."""
        owing = [name for name, queue in self._queues.items() if queue.due or queue.given_up]
        for name in owing:
            log.warning("Some logs or outputs are still on %s. Resume the run to fetch them.", name)
        sites = {name: service.site.address() for name, service in self._services.items() if service.site}
        kept = {sites.get(name) for name in (*owing, *in_use)}
        clearing = {n: self._clock.in_background(self._services[n].clear) for n in sites if sites[n] not in kept}
        for name, future in clearing.items():
            try:
                future.result()
            except (OSError, SweepError) as error:
                if name in self._queues:
                    log.warning("%s is left on %s: %s", sites[name], name, error)

    def _notice(self, record: Record) -> None:
        if isinstance(record, Finished):
            trial = self._journal.state.searches[record.search].trials[record.number]
            self._rank(record.search, [trial.parameter_set[0]])
            self._want(trial)
        elif isinstance(record, Reopened):
            self._forget(self._journal.state.searches[record.search].trials[record.number])

    def _forget(self, trial: Trial) -> None:
        """Its files are no longer wanted, and another trial may lead in its place."""
        self._tried_again.discard(trial)
        for queue in self._queues.values():
            if queue.due and queue.due[0].trial is trial:
                queue.copying = None
            queue.due = deque(fetch for fetch in queue.due if fetch.trial is not trial)
            queue.given_up = [fetch for fetch in queue.given_up if fetch.trial is not trial]
        progress = self._journal.state.searches[trial.search]
        led = self._leaders.pop((trial.search, progress.generation), [])
        self._rank(trial.search, progress.finished)
        for leader in self._leaders[trial.search, progress.generation]:
            if leader not in led:
                self._want(leader)

    def _rank(self, search: str, trials: list[Trial]) -> None:
        """Keeps, of those that lead so far and `trials`, the ones that a summary names or `reduce` passes on."""
        stage, key = self._run.searches[search], (search, self._journal.state.searches[search].generation)
        rivals = ranked([*self._leaders.get(key, ()), *trials], stage.sweep)
        if stage.name == CHAMPION:
            self._leaders[key] = list({contender_of(trial.variant): trial for trial in reversed(rivals)}.values())
        else:
            passed_on = filter(self._is_built_on, rivals[: stage.sweep.reduce or 0])
            self._leaders[key] = list(dict.fromkeys([*winners(rivals, stage.sweep), *passed_on]))

    def _is_built_on(self, trial: Trial) -> bool:
        """Whether a later stage would need its files."""
        has_descendants = any(trial.stage in stage.ancestors for stage in self._run.pipeline.values())
        return self._run.stages[trial.stage].passes_output or (trial.has_written and has_descendants)

    def _is_winner(self, trial: Trial) -> bool:
        return trial in self._leaders.get((trial.search, self._journal.state.searches[trial.search].generation), ())

    def _want(self, trial: Trial, *, is_needed: bool = False) -> None:
        for ancestor in trial.upstream.values() if trial.stage == CHAMPION else ():  # a version holds their outputs too
            if not self._run.holds_output_of(ancestor):
                self.is_fetching(ancestor)
        if not trial.attempt or self._run.is_in_place(trial.current) or trial.current.service not in self._services:
            return
        stage = self._run.stages[trial.stage]
        all_go_on = (self._is_built_on(trial) and not stage.sweep.reduce) or (stage.is_last and not stage.needs_metric)
        is_needed = is_needed or self._is_winner(trial) or (all_go_on and trial.has_survived)
        # Its machine may be gone by the time that the other repeats show whether it has won.
        is_open = not trial.outcome or trial.outcome.state == "FAILED"  # a failed repeat may be run again
        is_needed = is_needed or (is_open and not trial.repeat and trial.state != "FAILED")
        with_output = is_needed or stage.sweep.keep_outputs == "all"
        if not trial.collected or (with_output and not trial.collected.with_output):
            has_one_site = self._services[trial.current.service].site
            self._queues[trial.current.service if has_one_site else trial.current.environment].due.append(
                _Fetch(trial, with_output)
            )

    def _take(self, queue: _Queue, copying: Future[bool]) -> None:
        fetch, was_cut_off = queue.due.popleft(), queue.is_cut_off
        is_cut_off = isinstance(copying.exception(), ConnectionError)
        queue.copying, queue.cut_off_at = None, (queue.cut_off_at or self._clock.monotonic()) if is_cut_off else None
        try:
            trial, with_output = fetch.trial, copying.result()
            if self._journal.state.searches[trial.search].trials[trial.number : trial.number + 1] == [trial]:
                self._journal.record(Collected(trial.search, trial.number, with_output))  # unless it has been set aside
        except OSError as error:
            fetch.problem = str(error)
            fetch.failures += not queue.is_cut_off
            if fetch.failures == _TRIES or (queue.is_cut_off and not was_cut_off):
                log.warning("The files of %s cannot be fetched: %s", _name(fetch), error)
            (queue.due if fetch.failures < _TRIES else queue.given_up).append(fetch)
            queue.retry_at = self._clock.monotonic() + _RETRY_SECONDS

    def _copy(self, fetch: _Fetch) -> bool:
        """Copies a trial's logs, and its output if that is wanted. Returns whether the output came. It blocks."""
        attempt, results = fetch.trial.current, self._run.storage
        service = self._services[attempt.service]
        site = service.site_of(attempt.environment)
        for path in (f"{attempt.folder}/{name}" for name in service.logs):
            if (text := site.read(path) if fetch.log is None else fetch.log) is None:  # it never began, or is gone
                return False
            results.write(path, text)
        software = f"{attempt.folder}/{TRIAL_SOFTWARE}"
        if self._run.may_enter_a_champion(fetch.trial) and (text := site.read(software)):
            results.write(software, text)
        if fetch.with_output:
            if fetch.trial.has_been_built_on and not fetch.problem:  # a part of its earlier output may have come
                results.remove(fetch.trial.output_folder)
            copy_files(site, fetch.trial.output_folder, results, fetch.trial.output_folder)
        # A site that ended meanwhile would have listed no files.
        return fetch.with_output and site.read(f"{attempt.folder}/{TRIAL_LOG}", limit=1) is not None


def _name(fetch: _Fetch) -> str:
    return mention(fetch.trial.search, fetch.trial.number)
