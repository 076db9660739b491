"""What is left of the time and the retries that a DAG gives a run. XComs cannot hold it, since a retry clears them."""

import json
import time
from dataclasses import dataclass
from datetime import timedelta

from nni_airflow.runner.codec import to_line
from nni_airflow.transport.storage import Storage

ALLOWANCE = "allowance.json"


@dataclass(frozen=True)
class Allowance:
    dag_run_start: str = ""
    """Clearing a DAG run that has ended changes this, and so renews the allowance."""
    deadline: float | None = None
    retries_left: int = 0
    retry_at: float | None = None
    """When the run, which has failed, is to go on."""

    @classmethod
    def read(cls, storage: Storage) -> "Allowance":
        """A run without one has no deadline and no retries."""
        return cls(**json.loads(storage.read(ALLOWANCE) or "{}"))

    def write(self, storage: Storage) -> None:
        storage.write(ALLOWANCE, to_line(vars(self)))

    def lasts_until(self, moment: float) -> bool:
        return self.deadline is None or moment < self.deadline

    @property
    def is_overdue(self) -> bool:
        return not self.lasts_until(time.time())

    @property
    def time_left(self) -> timedelta | None:
        """Never zero, which Airflow would take for no limit."""
        return None if self.deadline is None else timedelta(seconds=max(self.deadline - time.time(), 0.001))
