"""Brings logs, and the outputs that are needed, from where trials ran into the run's folder."""

import functools
import logging
import tempfile
from collections import defaultdict, deque
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from nni_airflow.engine.clock import Clock
from nni_airflow.engine.ledger import Ledger
from nni_airflow.engine.records import Collected
from nni_airflow.engine.results import winners
from nni_airflow.engine.run import Run
from nni_airflow.engine.state import Trial
from nni_airflow.errors import SweepError
from nni_airflow.runner.messages import TRIAL_LOG, TRIAL_OUTPUT

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_TRIES = 3  # for a file that cannot be copied. A machine that is out of reach is tried until it answers


@dataclass
class _Fetch:
    trial: Trial
    with_output: bool
    failures: int = 0
    problem: str = "it was not reached in time"


@dataclass
class _Queue:
    due: deque[_Fetch] = field(default_factory=deque)
    given_up: list[_Fetch] = field(default_factory=list)
    copying: Future[bool] | None = None
    is_cut_off: bool = False
    retry_at: float = 0.0


class Collector:
    """A trial that is the best so far has its output fetched at once, since its machine may not last."""

    def __init__(self, run: Run, ledger: Ledger, clock: Clock) -> None:
        self._run, self._ledger, self._clock = run, ledger, clock
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        """For each site: by the name of its service, or of its environment if it has its own."""
        finished = [trial for stage in ledger.state.stages.values() for trial in stage.trials if trial.result]
        self._winners = winners(finished, run.sweep)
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
    def missing_winner(self) -> str | None:
        """Why a trial that the summary names has no output here yet."""
        for service, queue in self._queues.items():
            for fetch in (fetch for fetch in (*queue.given_up, *queue.due) if self._is_winner(fetch.trial)):
                return f"The output of trial {fetch.trial.number} cannot be fetched from {service}: {fetch.problem}"
        return None

    def needs(self, environment: str) -> bool:
        """Whether stopping it now would lose files that are being fetched."""
        queue = self._queues.get(environment)
        return bool(queue and queue.due and not queue.is_cut_off)

    def notice(self, trial: Trial) -> None:
        """`trial` has finished."""
        self._winners = winners([*self._winners, trial], self._run.sweep)
        self._want(trial)

    def turn(self) -> None:
        for name, queue in list(self._queues.items()):
            if name not in self._run.services and not (queue.due or queue.given_up):
                del self._queues[name]
            if queue.copying and queue.copying.done():
                self._take(queue, queue.copying)
            if queue.due and not queue.copying and self._clock.monotonic() >= queue.retry_at:
                queue.copying = self._clock.in_background(functools.partial(self._copy, queue.due[0]))

    def clear_sites(self, in_use: Collection[str]) -> None:
        """Blocks. A site that still has something of ours to give is kept, for a resumed run to fetch."""
        owing = [name for name, queue in self._queues.items() if queue.due or queue.given_up]
        for name in owing:
            log.warning("Some logs or outputs are still on %s. Resume the run to fetch them.", name)
        sites = {name: service.site.address() for name, service in self._run.services.items() if service.site}
        kept = {sites.get(name) for name in (*owing, *in_use)}
        clearing = {n: self._clock.in_background(self._run.services[n].clear) for n in sites if sites[n] not in kept}
        for name, future in clearing.items():
            try:
                future.result()
            except (OSError, SweepError) as error:
                if name in self._queues:
                    log.warning("%s is left on %s: %s", sites[name], name, error)

    def _is_winner(self, trial: Trial) -> bool:
        return any(trial is winner for winner in self._winners)

    def _want(self, trial: Trial) -> None:
        if self._run.is_in_place(trial.current.service):
            return
        with_output = self._run.sweep.keep_outputs == "all" or self._is_winner(trial)
        if not trial.collected or (with_output and not trial.collected.with_output):
            has_one_site = self._run.services[trial.current.service].site
            self._queues[trial.current.service if has_one_site else trial.current.environment].due.append(
                _Fetch(trial, with_output)
            )

    def _take(self, queue: _Queue, copying: Future[bool]) -> None:
        fetch, was_cut_off = queue.due.popleft(), queue.is_cut_off
        queue.copying, queue.is_cut_off = None, isinstance(copying.exception(), ConnectionError)
        try:
            self._ledger.record(Collected(fetch.trial.stage, fetch.trial.number, copying.result()))
        except OSError as error:
            fetch.problem = str(error)
            fetch.failures += not queue.is_cut_off
            if fetch.failures == _TRIES or (queue.is_cut_off and not was_cut_off):
                log.warning("The files of trial %d cannot be fetched: %s", fetch.trial.number, error)
            (queue.due if fetch.failures < _TRIES else queue.given_up).append(fetch)
            queue.retry_at = self._clock.monotonic() + _RETRY_SECONDS

    def _copy(self, fetch: _Fetch) -> bool:
        """Blocks. Returns whether the output came too."""
        attempt, results = fetch.trial.current, self._run.storage
        service = self._run.services[attempt.service]
        site = service.site_of(attempt.environment)
        for path in (f"{attempt.folder}/{name}" for name in service.logs):
            if (text := site.read(path)) is None:  # the site is gone, or the trial never began
                return False
            results.write(path, text)
        for path in site.files(f"{attempt.folder}/{TRIAL_OUTPUT}") if fetch.with_output else ():
            with tempfile.TemporaryDirectory(prefix="nni-airflow-") as scratch:
                site.download(path, Path(scratch, "file"))
                results.upload(path, Path(scratch, "file"))
        # A site that ended meanwhile would have listed no files.
        return fetch.with_output and site.read(f"{attempt.folder}/{TRIAL_LOG}", limit=1) is not None
