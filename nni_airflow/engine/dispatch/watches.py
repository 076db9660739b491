"""What sensors and triggers wait for. A watch never writes the journal, and a poll reads only what is new."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from nni_airflow.engine.environments.health import Health, lease_interval
from nni_airflow.engine.environments.log_tails import TailMirror
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.reading.wording import in_one_line
from nni_airflow.engine.steering.inbox import unanswered
from nni_airflow.engine.stored.allowance import Allowance
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import FIRST_WAIT, Run
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import EnvironmentService, folder_of
from nni_airflow.runner.messages import (
    Annotated,
    Declared,
    Event,
    GpuReport,
    Metrics,
    ProtocolError,
    RunnerState,
    Started,
    Status,
)
from nni_airflow.transport.channel import read_events

log = logging.getLogger(__name__)

_SHOWN = 10  # of the best trials, and of the failed ones
_RETRY_STARTING_AFTER = 600.0
UNSEEN = "unseen"
"""The state in an outcome where this machine cannot reach a service. A triggerer may lack a key or the sweep file."""


class Watch(ABC):
    def __init__(self, run: Run) -> None:
        self.run = run
        self.journal = Journal(run.storage)
        self.state = self.journal.state
        self._has_retries = True

    @abstractmethod
    def poll(self) -> Json | None:
        """What was waited for, as JSON; None while the wait goes on. Blocks, but not for long."""

    def close(self) -> None:  # noqa: B027
        """Closes the connections that it has opened."""

    def _refresh(self) -> None:
        """The retries are read first, since a run is reopened before its retry is counted."""
        self._has_retries = self._has_retries and Allowance.read(self.run.storage).retries_left > 0
        self.journal.refresh()

    @property
    def _may_be_retried(self) -> bool:
        return self._has_retries and self.state.status in ("RUNNING", "FAILED")

    def _has_ended(self, stage: str) -> bool:
        if self._may_be_retried and self.state.searches[stage].status != "SUCCEEDED":
            return False
        return self.run.is_over(self.state) or (
            self.state.status == "RUNNING"
            and self.state.searches[stage].status != "RUNNING"
            and len(self.run.pipeline) > 1
        )


class ReadyWatch(Watch):
    """For the environment that provision started on `service` to be ready, or to end."""

    def __init__(self, run: Run, service: str) -> None:
        super().__init__(run)
        provisioned = run.provisioned(service)
        if not provisioned:
            raise SweepError(f"Nothing was provisioned on {service}. Clear the provision task.")
        self.status = (
            Status(RunnerState.FAILED, provisioned.error)
            if provisioned.error
            else Status(RunnerState.STARTING, "starting")
        )
        self._environment = provisioned.environment
        self._is_left_to_dispatch = provisioned.is_left_to_dispatch
        self.service = Services(run)[service]
        self._health = Health(run.sweep, time.monotonic())

    def poll(self) -> Json | None:
        if self._is_left_to_dispatch:
            return {"state": "left"}
        if self.status.state == RunnerState.STARTING:
            reason = self.status.reason
            try:
                status = self.service.status([self._environment]).get(self._environment)
                if status and not status.has_ended:
                    with suppress(OSError):  # a Pod that is not running yet has nowhere to keep it
                        self.service.renew_lease(self._environment)
                self.status = self._health.after_poll(
                    status or Status(RunnerState.LOST, "its files are gone"), time.monotonic()
                )
            except OSError as error:
                self.status = self._health.after_failed_poll(error, time.monotonic()) or self.status
            if self._health.was_never_reached(time.monotonic()):
                return {"state": UNSEEN}
            if self.status.is_queued and self.status.reason != reason:
                log.info("%s is %s.", self.service.name, self.status.reason)
                self.run.storage.write(FIRST_WAIT, f"{self.service.name} is {self.status.reason}".encode())
        return (
            None
            if self.status.state == RunnerState.STARTING
            else {"state": self.status.state.value, "reason": self.status.reason}
        )

    def close(self) -> None:
        self.service.disconnect()


class NumbersWatch(Watch):
    """For the numbers of the trials to show as tasks: all at once if they are few, else a choice at the end."""

    def __init__(self, run: Run, stage: str) -> None:
        super().__init__(run)
        self._stage = run.stages[stage]

    def poll(self) -> Json | None:
        stage, limit = self._stage, self.run.sweep.airflow.trial_tasks
        if not stage.parents and stage.budget() <= limit:
            return {"numbers": list(range(int(stage.budget())))}
        self._refresh()
        progress = self.state.searches[stage.name]
        if progress.has_all_variants and (budget := stage.budget(len(progress.variants))) <= limit:
            return {"numbers": list(range(int(budget)))}
        if not self._has_ended(stage.name):
            return None
        failed = [trial for trial in progress.trials if trial.state == "FAILED"]
        first_of_each_cause = {in_one_line(trial.reason or ""): trial.number for trial in reversed(failed)}
        failures = dict.fromkeys([*sorted(first_of_each_cause.values()), *(trial.number for trial in failed)])
        best = ranked(progress.trials, stage.sweep) or [trial for trial in progress.trials if trial.state != "FAILED"]
        return {"numbers": [*(trial.number for trial in best[:_SHOWN]), *list(failures)[:_SHOWN]]}


class TrialWatch(Watch):
    """For a trial's end. With `running_for`, also for its having run that long, which is worth a label."""

    def __init__(self, run: Run, stage: str, number: int, running_for: float | None = None) -> None:
        super().__init__(run)
        self._stage = stage
        self._number = number
        self._running_for = running_for

    @property
    def trial(self) -> Trial | None:
        trials = self.state.searches[self._stage].trials
        return trials[self._number] if self._number < len(trials) else None

    def poll(self) -> Json | None:
        self._refresh()
        trial = self.trial
        has_ended = self.run.has_log_of(trial) if trial else self._has_ended(self._stage)
        may_run_again = self._may_be_retried and (not trial or trial.state not in ("SUCCEEDED", "EARLY_STOPPED"))
        if (has_ended or self.run.is_over(self.state)) and not may_run_again:
            return {"ended": True}
        started = trial and trial.attempt and trial.attempt.started
        if self._running_for is not None and started and time.time() - started > self._running_for:
            return {"ended": False}
        return None


class DecisionWatch(Watch):
    """Stands in for a dispatcher that has deferred: renews the leases, until something needs a decision."""

    def __init__(
        self, run: Run, epoch: int, short_of_room: bool, awaited: Sequence[str] = (), successor_due: float | None = None
    ) -> None:
        super().__init__(run)
        self.journal.refresh()
        self._epoch = epoch
        self._wants_a_slot = short_of_room
        self._awaited = awaited
        self._successor_due = successor_due or math.inf
        self._services = Services(run)
        self._mirror = TailMirror(run, self._services)
        self._began = self._next_renewal = time.monotonic()
        self._offsets = {id: environment.offset for id, environment in self.state.environments.items()}
        self._health = {id: Health(run.sweep, self._began) for id in self._offsets}

    def poll(self) -> Json | None:
        if self.journal.refresh().epoch != self._epoch:
            return {}
        is_needed = self._is_needed()
        is_blind = any(health.was_never_reached(time.monotonic()) for health in self._health.values())
        if not is_needed and not is_blind:
            return None
        self._extend_leases()
        return {"state": UNSEEN} if is_blind else {}

    def close(self) -> None:
        self._services.disconnect()

    def _is_needed(self) -> bool:
        if unanswered(self.run, self.state) or time.time() >= self._successor_due:
            return True
        self._mirror.copy(self._mirror.due(self.state))
        now = time.monotonic()
        if renew := now >= self._next_renewal:
            self._next_renewal = now + lease_interval(self.run.sweep)
        by_service = defaultdict(list)
        for id, environment in self.state.environments.items():
            by_service[environment.service].append(id)
        lacks_environments = len(by_service) < len(self._services) or (self._wants_a_slot and not self._awaited)
        if lacks_environments and now - self._began > _RETRY_STARTING_AFTER:
            return True
        return any(self._needs_decision(self._services[name], ids, renew) for name, ids in by_service.items())

    def _extend_leases(self) -> None:
        """Nobody renews them until Airflow runs the dispatch task again, which it does not while the DAG is paused."""
        for id, environment in self.state.environments.items():
            with suppress(OSError):
                self._services[environment.service].renew_lease(id, until_resumed=True)

    def _needs_decision(self, service: EnvironmentService, ids: list[str], renew: bool) -> bool:
        try:
            statuses = service.status(ids)
            return any(self._has_news(service, id, statuses.get(id), renew) for id in ids)
        except ProtocolError:
            return True
        except OSError as error:
            self._next_renewal = 0  # this poll may have been the one to renew the leases
            return any(self._health[id].after_failed_poll(error, time.monotonic()) for id in ids)

    def _has_news(self, service: EnvironmentService, id: str, status: Status | None, renew: bool) -> bool:
        if not status or self._health[id].after_poll(status, time.monotonic()).has_ended:
            return True
        if renew:
            with suppress(OSError):
                service.renew_lease(id)
        if status.state != RunnerState.READY or id in self._awaited:
            return status.state == RunnerState.READY
        with suppress(ConnectionError):  # the statuses tell whether it lasts
            events, self._offsets[id] = read_events(service.site_of(id), folder_of(id), self._offsets[id])
            return any(map(self._matters, events))
        return False

    def _matters(self, event: Event) -> bool:
        if isinstance(event, Metrics):
            return any(stage.sweep.assessor for stage in self.run.pipeline.values())
        return (
            self._wants_a_slot
            if isinstance(event, GpuReport)
            else not isinstance(event, Started | Declared | Annotated)
        )


WATCHES: dict[str, Callable[..., Watch]] = {
    "ready": ReadyWatch,
    "numbers": NumbersWatch,
    "trial": TrialWatch,
    "decision": DecisionWatch,
}
"""By the name that a deferred task stores."""
