"""One environment as a dispatcher holds it: what is in flight for it, beside what the journal knows."""

from concurrent.futures import Future
from dataclasses import dataclass, field

from nni_airflow.engine.health import Health
from nni_airflow.engine.state import Environment
from nni_airflow.environments.base import EnvironmentService, StartError, folder_of
from nni_airflow.runner.messages import Card, Command, Event, ProtocolError, Status
from nni_airflow.transport.channel import Channel, read_events


@dataclass
class Remains:
    """What a stopped environment leaves: the events not yet received, and its own account of its end."""

    events: list[Event]
    status: Status | None


@dataclass
class Member:
    id: str
    service: EnvironmentService
    recorded: Environment
    health: Health
    needs_start: bool
    was_started: bool = False
    starting: Future[None] | None = None
    stopping: Future[Remains] | None = None
    status: Status | None = None
    channel: Channel | None = None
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
    def has_free_slot(self) -> bool:
        return self.is_ready and not self.is_spent and len(self.recorded.jobs) < self.service.slots

    def stop(self, offset: int) -> Remains:
        """Blocks. One that is out of reach is left to its lease."""
        remains = Remains([], None)
        try:
            self.service.stop(self.id)
            remains.status = self.service.status([self.id]).get(self.id)
            while (batch := read_events(self.service.site, folder_of(self.id), offset))[1] > offset:
                remains.events += batch[0]
                offset = batch[1]
        except (OSError, ProtocolError, StartError) as error:
            remains.status = Status("lost", str(error))
        return remains
