"""One service as a dispatcher holds it: its polls, and its record of failing to start environments."""

import logging
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from nni_airflow.environments.base import EnvironmentService
from nni_airflow.runner.messages import Status

log = logging.getLogger(__name__)

_PATIENCE = 3
_LONGEST_PAUSE = 60.0


@dataclass
class Supplier:
    service: EnvironmentService
    polling: Future[dict[str, Status]] | None = None
    polled: tuple[str, ...] = ()
    next_poll: float = 0.0
    next_renewal: float = 0.0
    next_start: float = 0.0
    failures: int = 0
    """In a row, since an environment was last ready."""
    last_failure: Status | None = None

    def poll(self, environments: tuple[str, ...], renew: bool) -> dict[str, Status]:
        """Blocks."""
        statuses = self.service.status(environments)
        for environment in statuses if renew else ():
            with suppress(OSError):  # the next renewal comes long before the lease ends
                self.service.renew_lease(environment)
        return statuses

    def note_ready(self) -> None:
        self.failures, self.last_failure = 0, None

    def note_failure(self, end: Status, now: float, *, is_retry: bool) -> None:
        self.failures += is_retry or not self.failures  # those that were started together fail as one
        self.last_failure = end
        self.next_start = now + min(2 ** min(self.failures - 1, 10), _LONGEST_PAUSE)
        log.warning("%s", self.problem)

    @property
    def problem(self) -> str | None:
        if not self.last_failure:
            return None
        return f"No environment could start on {self.service.name}: {self.last_failure.reason}"

    def is_hopeless(self, has_ever_worked: bool) -> bool:
        """Once trials have run, a machine that is out of reach may return, and set-up gets a few tries."""
        if not self.last_failure:
            return False
        if self.last_failure.state == "unreachable":
            return not has_ever_worked
        is_certain = self.last_failure.state == "failed" and not has_ever_worked
        return is_certain or self.failures >= _PATIENCE
