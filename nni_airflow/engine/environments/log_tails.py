"""Copies the ends of running trials' logs from other machines, so that a viewer needs only the run's folder."""

import functools
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from nni_airflow.engine.clock import Clock
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.reading.logs import TAIL_BYTES, TAIL_LOG
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import TRIAL_LOG

_INTERVAL, _AT_ONCE = 3.0, 16


class TailMirror:
    """It copies a few at a time, every few seconds."""

    def __init__(self, run: Run, services: Services) -> None:
        self._run, self._services = run, services
        self._copying: Future[None] | None = None
        self._next = time.monotonic() + _INTERVAL
        self._copied: dict[str, tuple[float, bytes]] = {}

    def copy_in_background(self, state: State, clock: Clock) -> None:
        if (not self._copying or self._copying.done()) and (trials := self.due(state)):
            self._copying = clock.in_background(functools.partial(self.copy, trials))

    def due(self, state: State) -> Sequence[Trial]:
        if time.monotonic() < self._next:
            return ()
        self._next = time.monotonic() + _INTERVAL
        far = [e for e in state.environments.values() if not self._run.is_in_place(e) and not e.retired_because]
        running = {job: trial for environment in far for job, trial in environment.jobs.items()}
        # A trial is passed over the first time, so that short ones cost nothing.
        known, self._copied = self._copied, {job: self._copied.get(job, (0, b"")) for job in running}
        return [running[job] for job in sorted(running.keys() & known.keys(), key=lambda job: known[job][0])][:_AT_ONCE]

    def copy(self, trials: Sequence[Trial]) -> None:
        """Copies the end of each trial's log into the run's folder. It blocks."""
        for attempt in [trial.current for trial in trials]:
            with suppress(OSError):
                site = self._services.of_open_environment(attempt.service).site_of(attempt.environment)
                end = site.read(f"{attempt.folder}/{TRIAL_LOG}", offset=-256) or b""
                if end != self._copied.get(attempt.job, (0, b""))[1]:
                    tail = site.read(f"{attempt.folder}/{TRIAL_LOG}", offset=-TAIL_BYTES)
                    self._run.storage.write(f"{attempt.folder}/{TAIL_LOG}", tail or b"")
                self._copied[attempt.job] = time.monotonic(), end
