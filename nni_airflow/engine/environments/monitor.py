"""One service as a dispatcher holds it: its polls, and its record of failing to start environments."""

import logging
import math
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from nni_airflow.engine.environments.environment import Member
from nni_airflow.platforms.base import EnvironmentService
from nni_airflow.runner.messages import Status

log = logging.getLogger(__name__)

_PATIENCE = 3
_LONGEST_PAUSE = 60.0


@dataclass
class ServiceMonitor:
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


def environments_wanted(
    demand: int, monitors: Mapping[str, ServiceMonitor], serving: Mapping[str, list[Member]]
) -> dict[str, int]:
    """A machine is kept able to take all it can. A cluster gets an even share, and what the others cannot take."""
    able = {name: _ability(monitor, serving[name]) for name, monitor in monitors.items()}
    wanted, left = {}, demand
    # Clusters come last among equals, so that they take what rounding leaves.
    in_order = sorted(monitors, key=lambda name: (able[name], monitors[name].service.is_elastic))
    for position, name in enumerate(in_order):
        service, fair = monitors[name].service, math.ceil(left / (len(in_order) - position))
        left -= min(fair, able[name])
        wanted[name] = math.ceil(min(fair if service.is_elastic else demand, service.capacity) / service.slots)
    return wanted


def _ability(monitor: ServiceMonitor, members: list[Member]) -> int:
    """How many trials it can be counted on to run at once."""
    service, ready = monitor.service, [member for member in members if member.is_ready]
    if monitor.failures:
        return len(ready) * service.slots
    if service.most_gpus and service.machine and ready:
        seats = len(ready[0].cards) * (service.machine.max_trial_number_per_gpu or 1) // service.most_gpus
        return min(max(seats, sum(len(member.recorded.jobs) for member in ready)), service.capacity)
    return service.capacity
