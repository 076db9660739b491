"""An environment's life as a dispatcher sees it."""

import enum
import math
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from nni_airflow.engine.environments.health import Health
from nni_airflow.engine.stored.state import RecordedEnvironment
from nni_airflow.platforms.base import EnvironmentService, StartError, folder_of
from nni_airflow.runner.messages import Command, Event, Gpu, ProtocolError, RunnerState, Status
from nni_airflow.transport.channel import Channel, read_events

_RECONNECT_SECONDS = 8.0
_NEW_FOR_SECONDS = 30.0


class EnvironmentState(enum.Enum):
    ADOPTED = enum.auto()
    """The journal or the provision task knows it, and no poll has yet shown whether it was ever started."""
    PENDING = enum.auto()
    """It is to be started, once its opening is committed."""
    LAUNCHING = enum.auto()
    """Its service's `start` has not returned yet."""
    PREPARING = enum.auto()
    """It waits for a node, or runs `setupCommand`."""
    READY = enum.auto()
    """Its channel is open."""
    RETIRED = enum.auto()
    """It gets no more trials. It is stopped once its files are fetched, and its `start` has returned."""
    STOPPING = enum.auto()
    """Its service's `stop` has not returned yet."""
    CLOSED = enum.auto()


TRANSITIONS = {
    EnvironmentState.ADOPTED: {
        EnvironmentState.PENDING,
        EnvironmentState.PREPARING,
        EnvironmentState.READY,
        EnvironmentState.RETIRED,
    },
    EnvironmentState.PENDING: {EnvironmentState.LAUNCHING, EnvironmentState.RETIRED},
    EnvironmentState.LAUNCHING: {EnvironmentState.PREPARING, EnvironmentState.RETIRED},
    EnvironmentState.PREPARING: {EnvironmentState.READY, EnvironmentState.RETIRED},
    EnvironmentState.READY: {EnvironmentState.RETIRED},
    EnvironmentState.RETIRED: {EnvironmentState.STOPPING},
    EnvironmentState.STOPPING: {EnvironmentState.CLOSED, EnvironmentState.RETIRED},  # the second, to try again
    EnvironmentState.CLOSED: set(),
}
POLLED = {EnvironmentState.ADOPTED, EnvironmentState.PREPARING, EnvironmentState.READY}


@dataclass
class StopResult:
    events: list[Event] = field(default_factory=list)
    """Those that had not been received."""
    status: Status | None = None
    problem: str | None = None
    """Why it could not be stopped."""

    @property
    def own_end(self) -> Status | None:
        """How it ended, unless that was because we asked."""
        has_ended = self.status and self.status.has_ended and self.status.state != RunnerState.STOPPED
        return self.status if has_ended else None


@dataclass(eq=False)
class Environment:
    """Only `Pool` changes its `state`. The journal has its opening, its retirement and its trials."""

    id: str
    service: EnvironmentService
    recorded: RecordedEnvironment
    health: Health
    state: EnvironmentState
    is_retry: bool
    """Whether its service had just failed to start another."""
    failed_polls_allowed: int = 0
    """While it is ADOPTED, and so may not exist."""
    started_here: bool = False
    """Whether this dispatcher has started it, or is doing so."""
    start_call: Future[None] | None = None
    stop_call: Future[StopResult] | None = None
    next_stop: float = 0.0
    idle_since: float | None = None
    status: Status | None = None
    channel: Channel | None = None
    connected_at: float = -math.inf
    trial_seconds: float | None = None
    """How long the longest kind of trial that is still to come has taken. None if no more are to come."""
    whole_seconds: float | None = None
    """The time that it had left when it became ready, if it has a limit."""
    gpus: list[Gpu] = field(default_factory=list)
    outbox: list[Command] = field(default_factory=list)
    """What is sent after the next commit."""

    def move_to(self, state: EnvironmentState) -> None:
        assert state in TRANSITIONS[self.state], f"{self.id} cannot go from {self.state.name} to {state.name}"
        self.state = state

    @property
    def is_ready(self) -> bool:
        return self.state is EnvironmentState.READY

    @property
    def is_retired(self) -> bool:
        return self.state in (EnvironmentState.RETIRED, EnvironmentState.STOPPING, EnvironmentState.CLOSED)

    @property
    def is_used_up(self) -> bool:
        """Whether it is to finish what it runs, and get no further trial."""
        if (self.recorded.was_used and not self.service.reuses) or not self.has_time_for(self.trial_seconds or 0):
            return True
        return self.is_ready and self.status is not None and not self.service.accepts_trials(self.status)

    def has_time_for(self, seconds: float) -> bool:
        """A new one takes a trial in any case, since a longer trial can go on from its checkpoint."""
        if not self.status or (left := self.status.seconds_left) is None or self.whole_seconds is None:
            return True
        is_new = not self.recorded.was_used and self.whole_seconds - left < max(
            self.whole_seconds / 10, _NEW_FOR_SECONDS
        )
        return is_new or left >= _with_a_margin(seconds)

    def seconds_until_successor(self, now: float) -> float:
        """Until one must be started that, after as long a wait as this one had, is ready when this one is done."""
        if not self.service.reuses:
            return math.inf
        if self.is_ready and self.status and not self.service.accepts_trials(self.status):
            return 0
        left = self.status.seconds_left if self.status and self.recorded.was_used else None
        if left is None or self.trial_seconds is None:
            return math.inf
        ready_at, starts = (
            self.recorded.ready_at or now,
            (t.current.started or now for t in self.recorded.jobs.values()),
        )
        busy_for = min(max((start + self.trial_seconds - now for start in starts), default=0), left)
        useful_for = max(left - _with_a_margin(self.trial_seconds), busy_for)
        # It has half of its time to itself, however long it has waited.
        return useful_for - min(ready_at - self.recorded.opened_at, (now - ready_at + useful_for) / 2)

    def needs_a_successor(self, now: float) -> bool:
        return self.seconds_until_successor(now) <= 0

    @property
    def may_have_a_runner(self) -> bool:
        return self.started_here or self.status is not None or self.recorded.was_used

    @property
    def takes_trials(self) -> bool:
        return self.is_ready and not self.is_used_up and not self.health.is_cut_off

    @property
    def has_free_slot(self) -> bool:
        return self.takes_trials and len(self.recorded.jobs) < self.service.slots

    def stop(self, offset: int) -> StopResult:
        """Stops it, and reads its events from `offset` on. It blocks, and waits out a short break in the link."""
        deadline = time.monotonic() + _RECONNECT_SECONDS * self.may_have_a_runner
        while True:
            try:
                return self._stop_and_drain(offset)
            except (OSError, StartError) as error:
                if time.monotonic() >= deadline:
                    return StopResult(problem=str(error))
                time.sleep(0.5)

    def _stop_and_drain(self, offset: int) -> StopResult:
        self.service.stop(self.id)
        result = StopResult(status=self.service.status([self.id]).get(self.id))
        with suppress(ProtocolError):
            while (batch := read_events(self.service.site_of(self.id), folder_of(self.id), offset))[1] > offset:
                result.events += batch[0]
                offset = batch[1]
        return result


def _with_a_margin(seconds: float) -> float:
    return seconds * 1.1 + 5
