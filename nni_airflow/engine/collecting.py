"""Brings logs, and the outputs that are needed, from where trials ran into the run's folder."""

import functools
import logging
import tempfile
from collections import defaultdict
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
from nni_airflow.transport.storage import Storage

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_TRIES_AT_THE_END = 5


@dataclass
class _Queue:
    due: list[tuple[Collected, str]] = field(default_factory=list)
    """Each with its trial's folder."""
    copying: Future[None] | None = None
    failures: int = 0
    retry_at: float = 0.0


class Collector:
    """A trial that is the best so far has its output fetched at once, since its machine may not last."""

    def __init__(self, run: Run, ledger: Ledger, clock: Clock) -> None:
        self._run, self._ledger, self._clock = run, ledger, clock
        self._queues: dict[str, _Queue] = defaultdict(_Queue)
        finished = [trial for stage in ledger.state.stages.values() for trial in stage.trials if trial.result]
        self._winners = winners(finished, run.sweep)
        for trial in finished:
            self._want(trial)

    @property
    def is_busy(self) -> bool:
        """Whether there is copying to do that has not just failed, time after time."""
        return any(
            queue.copying or (queue.due and queue.failures < _TRIES_AT_THE_END) for queue in self._queues.values()
        )

    def notice(self, trial: Trial) -> None:
        """`trial` has finished."""
        self._winners = winners([*self._winners, trial], self._run.sweep)
        self._want(trial)

    def turn(self) -> None:
        for service, queue in self._queues.items():
            if queue.copying and queue.copying.done():
                self._take(service, queue, queue.copying)
            if queue.due and not queue.copying and self._clock.monotonic() >= queue.retry_at:
                site = self._run.services[service].site
                queue.copying = self._clock.in_background(functools.partial(self._copy, site, *queue.due[0]))

    def clear_sites(self) -> None:
        """Blocks. A site that still has something of ours to give is kept, for a resumed run to fetch."""
        owing = [name for name, queue in self._queues.items() if queue.due]
        for name in owing:
            log.warning("Some logs or outputs are still on %s. Resume the run to fetch them.", name)
        services = self._run.services
        kept = {services[name].site.address() for name in owing}
        clearing = {n: self._clock.in_background(s.clear) for n, s in services.items() if s.site.address() not in kept}
        for name, future in clearing.items():
            try:
                future.result()
            except (OSError, SweepError) as error:
                if name in self._queues:
                    log.warning("%s is left on %s: %s", services[name].site.address(), name, error)

    def _want(self, trial: Trial) -> None:
        attempt = trial.current
        if self._run.is_in_place(attempt.service):
            return
        with_output = self._run.sweep.keep_outputs == "all" or any(trial is winner for winner in self._winners)
        if not trial.collected or (with_output and not trial.collected.with_output):
            self._queues[attempt.service].due.append(
                (Collected(trial.stage, trial.number, with_output), attempt.folder)
            )

    def _take(self, service: str, queue: _Queue, copying: Future[None]) -> None:
        queue.copying = None
        try:
            copying.result()
        except OSError as error:
            if not queue.failures:
                log.warning(
                    "Trial %d's files cannot be fetched from %s yet: %s", queue.due[0][0].number, service, error
                )
            queue.failures += 1
            queue.retry_at = self._clock.monotonic() + _RETRY_SECONDS
            queue.due.append(queue.due.pop(0))  # one unreadable file must not hold up the rest
        else:
            queue.failures = 0
            self._ledger.record(queue.due.pop(0)[0])

    def _copy(self, site: Storage, wanted: Collected, folder: str) -> None:
        results = self._run.storage
        for path in site.files(f"{folder}/{TRIAL_OUTPUT}") if wanted.with_output else ():
            with tempfile.TemporaryDirectory(prefix="nni-airflow-") as scratch:
                site.download(path, Path(scratch, "file"))
                results.upload(path, Path(scratch, "file"))
        results.write(f"{folder}/{TRIAL_LOG}", site.read(f"{folder}/{TRIAL_LOG}") or b"")
