"""One environment as a dispatcher holds it: what is in flight for it, beside what the journal knows."""

import math
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from nni_airflow.engine.environments.health import Health
from nni_airflow.engine.stored.state import RecordedEnvironment
from nni_airflow.platforms.base import EnvironmentService, StartError, folder_of
from nni_airflow.runner.messages import Card, Command, Event, ProtocolError, Status
from nni_airflow.transport.channel import Channel, read_events

_PATIENCE = 8.0


@dataclass
class StopResult:
    """What a stopped environment leaves: the events not yet received, and its own account of its end."""

    events: list[Event] = field(default_factory=list)
    status: Status | None = None
    problem: str | None = None
    """Why it could not be stopped."""

    @property
    def own_end(self) -> Status | None:
        """How it ended, unless that was because we asked."""
        return self.status if self.status and self.status.has_ended and self.status.state != "stopped" else None


@dataclass
class Member:
    id: str
    service: EnvironmentService
    recorded: RecordedEnvironment
    health: Health
    needs_start: bool
    is_retry: bool
    """Whether its service had just failed to start another."""
    next_stop: float = 0.0
    idle_since: float | None = None
    was_started: bool = False
    doubts_left: int = 0
    """How many more polls may fail, while it is not known whether someone else has started it."""
    starting: Future[None] | None = None
    stopping: Future[StopResult] | None = None
    status: Status | None = None
    channel: Channel | None = None
    connected_at: float = -math.inf
    cards: list[Card] = field(default_factory=list)
    outbox: list[Command] = field(default_factory=list)

    @property
    def is_retired(self) -> bool:
        return self.recorded.retired_because is not None

    @property
    def is_ready(self) -> bool:
        return self.channel is not None and not self.is_retired

    @property
    def is_spent(self) -> bool:
        """Whether it is to get no further trial."""
        if self.recorded.was_used and not self.service.reuses:
            return True
        return self.is_ready and self.status is not None and not self.service.accepts_trials(self.status)

    @property
    def may_be_alive(self) -> bool:
        return self.was_started or self.status is not None or self.recorded.was_used

    @property
    def takes_commands(self) -> bool:
        return self.is_ready and not self.is_spent and not self.health.is_cut_off

    @property
    def has_free_slot(self) -> bool:
        return self.takes_commands and len(self.recorded.jobs) < self.service.slots

    def stop(self, offset: int) -> StopResult:
        """Blocks. A short break in the link is waited out."""
        deadline = time.monotonic() + _PATIENCE * self.may_be_alive
        while True:
            try:
                return self._stop_and_drain(offset)
            except (OSError, StartError) as error:
                if time.monotonic() >= deadline:
                    return StopResult(problem=str(error))
                time.sleep(0.5)

    def _stop_and_drain(self, offset: int) -> StopResult:
        self.service.stop(self.id)
        remains = StopResult(status=self.service.status([self.id]).get(self.id))
        with suppress(ProtocolError):
            while (batch := read_events(self.service.site_of(self.id), folder_of(self.id), offset))[1] > offset:
                remains.events += batch[0]
                offset = batch[1]
        return remains
