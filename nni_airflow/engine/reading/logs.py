"""The end of a trial's log as the run's folder has it, also while the trial runs on another machine."""

import os

from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import TRIAL_LOG
from nni_airflow.runner.terminal import as_shown
from nni_airflow.transport.storage import Folder

TAIL_BYTES = 64 * 2**10
TAIL_LOG = "tail.log"


def log_path(run: Run, trial: Trial) -> str:
    is_whole = trial.collected or run.is_in_place(trial.current)
    return f"{trial.current.folder}/{TRIAL_LOG if is_whole else TAIL_LOG}"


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
    return as_shown((run.storage.read(path, offset=-size) or b"").decode(errors="replace"))
