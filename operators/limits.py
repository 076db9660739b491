"""`execution_timeout` and `retries`, which hold for a sweep as a whole. Airflow would apply them to each task."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow.sdk import Context

from nni_airflow.compat import AirflowTaskTimeout
from nni_airflow.config.fields import format_duration
from nni_airflow.errors import SweepError

if TYPE_CHECKING:
    from nni_airflow.engine.stored.allowance import Allowance
    from nni_airflow.engine.stored.run import Run

LONGEST_RETRY_DELAY = 86400.0
"""Airflow's own limit for a delay that grows."""


@dataclass(frozen=True)
class Limits:
    """All times are in seconds."""

    timeout: float | None = None
    retries: int = 0
    retry_delay: float = 0.0
    backoff: float = 1.0
    max_retry_delay: float = LONGEST_RETRY_DELAY

    def grant(self, run: "Run", context: Context, since: float) -> "Allowance":
        """Gives the run all of its retries, and its time as counted from `since`."""
        from nni_airflow.engine.stored.allowance import Allowance

        if self.timeout is None and not self.retries:
            return Allowance()
        deadline = None if self.timeout is None else since + self.timeout
        allowance = Allowance(str(context["dag_run"].start_date), deadline, self.retries)
        allowance.write(run.storage)
        return allowance

    def allowance(self, run: "Run", context: Context) -> "Allowance":
        """What is left. A run that was cleared after it had ended gets all of it again."""
        from nni_airflow.engine.stored.allowance import Allowance

        stored = Allowance.read(run.storage)
        if stored.dag_run_start and stored.dag_run_start == str(context["dag_run"].start_date):
            return stored
        return self.grant(run, context, time.time())

    def next_retry(self, allowance: "Allowance") -> float | None:
        """When a run that has failed just now goes on. None if it has no retry, or no time for one."""
        growth = self.backoff ** min(self.retries - allowance.retries_left, 64)
        delay = self.retry_delay if self.backoff == 1 else min(self.retry_delay * growth, self.max_retry_delay)
        moment = time.time() + delay
        return moment if allowance.retries_left and allowance.lasts_until(moment) else None

    @property
    def overdue_reason(self) -> str:
        limit = f" of {format_duration(self.timeout)}" if self.timeout is not None else ""
        return f"The sweep has run for longer than its execution_timeout{limit}. Raise that, or clear it to go on."

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Airflow would retry a task that it has timed out, though the sweep has no time left."""
        try:
            yield
        except AirflowTaskTimeout:
            if self.timeout is None:
                raise
            raise SweepError(self.overdue_reason) from None
