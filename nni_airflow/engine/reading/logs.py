"""The end of a trial's log as the run's folder has it, also while the trial runs on another machine."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import TRIAL_LOG
from nni_airflow.transport.storage import Folder

TAIL_BYTES = 64 * 2**10
_TAIL = "tail.log"
_INTERVAL, _AT_ONCE = 3.0, 16


def log_path(run: Run, trial: Trial) -> str:
    is_whole = trial.collected or run.is_in_place(trial.current.service)
    return f"{trial.current.folder}/{TRIAL_LOG if is_whole else _TAIL}"


def read_tail(run: Run, trial: Trial, size: int = TAIL_BYTES) -> str:
    if not trial.attempt:
        return ""
    path = log_path(run, trial)
    if isinstance(run.storage, Folder):  # a trial can put a link in its log's place
        inside = os.path.join(os.path.realpath(run.storage.root), "trials", "")
        if (
            not os.path.realpath(run.storage.address(path)).startswith(inside)
            or not (run.storage.root / path).is_file()
        ):
            return ""
    text = (run.storage.read(path, offset=-size) or b"").decode(errors="replace").replace("\r\n", "\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))  # a progress bar's last state


class TailMirror:
    """Copies the tails of the trials that run elsewhere, a few at a time, so that a viewer needs only the run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._next = time.monotonic() + _INTERVAL
        self._copied: dict[str, tuple[float, bytes]] = {}

    def due(self, state: State) -> Sequence[Trial]:
        if time.monotonic() < self._next:
            return ()
        self._next = time.monotonic() + _INTERVAL
        far = [e for e in state.environments.values() if not self._run.is_in_place(e.service) and not e.retired_because]
        running = {job: trial for environment in far for job, trial in environment.jobs.items()}
        # A trial is passed over the first time, so that short ones cost nothing.
        known, self._copied = self._copied, {job: self._copied.get(job, (0, b"")) for job in running}
        return [running[job] for job in sorted(running.keys() & known.keys(), key=lambda job: known[job][0])][:_AT_ONCE]

    def copy(self, trials: Sequence[Trial]) -> None:
        """Blocks."""
        for attempt in [trial.current for trial in trials]:
            with suppress(OSError):
                site = self._run.services[attempt.service].site_of(attempt.environment)
                end = site.read(f"{attempt.folder}/{TRIAL_LOG}", offset=-256) or b""
                if end != self._copied.get(attempt.job, (0, b""))[1]:
                    tail = site.read(f"{attempt.folder}/{TRIAL_LOG}", offset=-TAIL_BYTES)
                    self._run.storage.write(f"{attempt.folder}/{_TAIL}", tail or b"")
                self._copied[attempt.job] = time.monotonic(), end
