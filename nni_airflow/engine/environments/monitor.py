"""A dispatcher's record of each service, and how many environments each should have."""

import logging
import math
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from nni_airflow.engine.environments.environment import Environment
from nni_airflow.platforms.base import EnvironmentService
from nni_airflow.runner.messages import RunnerState, Status

log = logging.getLogger(__name__)

_MOST_FAILURES = 3
_LONGEST_PAUSE = 60.0


@dataclass
class ServiceMonitor:
    """One service's polls, and its failures to start an environment."""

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
        """Their statuses. With `renew`, it also renews their leases. The pool calls it in the background."""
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

    def has_given_up(self, has_ever_worked: bool) -> bool:
        """Once trials have run, a machine that is out of reach may return, and set-up gets a few tries."""
        if not self.last_failure:
            return False
        if self.last_failure.state == RunnerState.UNREACHABLE:
            return not has_ever_worked
        is_certain = self.last_failure.state == RunnerState.FAILED and not has_ever_worked
        return is_certain or self.failures >= _MOST_FAILURES


def environments_wanted(
    demand: int, monitors: Mapping[str, ServiceMonitor], serving: Mapping[str, list[Environment]]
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


def _ability(monitor: ServiceMonitor, environments: list[Environment]) -> int:
    """How many trials it can be counted on to run at once."""
    service, ready = monitor.service, [environment for environment in environments if environment.is_ready]
    if monitor.failures:
        return len(ready) * service.slots
    if service.most_gpus and service.machine and ready:
        seats = len(ready[0].gpus) * (service.machine.max_trial_number_per_gpu or 1) // service.most_gpus
        return min(max(seats, sum(len(environment.recorded.jobs) for environment in ready)), service.capacity)
    return service.capacity
