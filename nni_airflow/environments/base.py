"""The contract of an environment service. `tests/environments/test_contract.py` holds every service to it."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from nni_airflow.errors import SweepError
from nni_airflow.runner.messages import LEASE, STATUS, STOP, ProtocolError, Settings, Status, check_protocol
from nni_airflow.spec import references
from nni_airflow.spec.platforms import GpuSettings, ServiceBlock
from nni_airflow.spec.sweep import Sweep
from nni_airflow.transport.channel import Channel, FileChannel
from nni_airflow.transport.storage import Storage


class StartError(SweepError):
    """The platform could not start an environment. The message gives the platform's own reason."""


@dataclass(frozen=True)
class Code:
    """A snapshot of a folder."""

    archive: str
    """Its path in the run's storage."""
    left_out: list[str]


@dataclass(frozen=True)
class Variables:
    """The sweep's `env`, resolved. It goes to a runner, and nowhere else."""

    env: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: list[str] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Assignment:
    """What a service is to provide environments for."""

    sweep: Sweep
    block: ServiceBlock
    experiment_id: str
    code: Code
    results: Storage


def folder_of(environment: str) -> str:
    return f"environments/{environment}"


class EnvironmentService(ABC):
    """One machine or one cluster. Retries, reuse and bookkeeping are not its business.

    Making one contacts nothing. The four verbs may block, and are called from several threads.
    """

    site: Storage
    """The files that its runners see."""
    gpu_settings: GpuSettings | None = None
    is_tied_to_starter = False
    """Whether a runner may die with the Airflow task that started it."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.name = assignment.block.platform
        self.reuses = assignment.block.reuse_mode
        self.gpus_per_trial = assignment.sweep.gpus_on(assignment.block)
        self.command, self.references = references.split(assignment.sweep.command_on(assignment.block) or "")
        self.slots = assignment.sweep.trial_concurrency if self.reuses else 1
        """How many trials one environment runs at once."""

    @classmethod
    def for_block(cls, assignment: Assignment) -> list[Self]:
        """One service for each machine or cluster in the block."""
        return [cls(assignment)]

    @abstractmethod
    def render(self, environment: str) -> Settings:
        """What `start` would give the runner. Pure."""

    @abstractmethod
    def start(self, environment: str, variables: Variables) -> None:
        """Returns once `status` knows the environment, or raises StartError.

        An id has one runner, ever: starting it again, even after its end, does nothing.
        """

    @abstractmethod
    def status(self, environments: Sequence[str]) -> dict[str, Status]:
        """Leaves out those that were never started. Raises OSError when it cannot tell."""

    @abstractmethod
    def stop(self, environment: str) -> None:
        """Returns once nothing of it runs. Harmless for one that has ended or never began."""

    def check(self) -> None:  # noqa: B027
        """Raises InputError for what is known, without contacting anything, to be impossible."""

    def accepts_trials(self, status: Status) -> bool:
        """False for a ready environment that should only finish what it has."""
        return True

    def connect(self, environment: str, status: Status, epoch: int, offset: int, wake: Callable[[], None]) -> Channel:
        """A channel to a ready runner, which calls `wake` when there may be events."""
        return FileChannel(self.site, folder_of(environment), status, epoch, offset, wake)

    def renew_lease(self, environment: str) -> None:
        self.site.write(f"{folder_of(environment)}/{LEASE}", str(time.time_ns()).encode())

    def _settings(self, environment: str) -> Settings:
        sweep = self.assignment.sweep
        return Settings(
            environment=environment,
            experiment=self.assignment.experiment_id,
            code=self.assignment.code.archive,
            command=self.command,
            setup_command=sweep.setup_command,
            orphan_timeout=sweep.orphan_timeout,
            grace_period=sweep.stop_grace_period,
            gpus_per_trial=self.gpus_per_trial or 0,
            gpu_holder=f"{self.assignment.experiment_id} {self.name}",
            gpu_memory=sweep.trial_gpu_memory,
            gpu_indices=self.gpu_settings.gpu_indices if self.gpu_settings else None,
        )

    def _read_status(self, environment: str) -> Status | None:
        data = self.site.read(f"{folder_of(environment)}/{STATUS}")
        if data is None:
            return None
        try:
            fields = json.loads(data)
            check_protocol(fields["protocol"])
            return Status(**fields)
        except ProtocolError as error:
            return Status("failed", f"its runner is refused: {error}")
        except (ValueError, KeyError, TypeError):  # a machine that lost power can leave an empty file
            return Status("lost", "its status file is damaged")

    def _ask_to_stop(self, environment: str) -> None:
        """Waits for the runner to give its trials their grace period, but not for one that is frozen."""
        self.site.write(f"{folder_of(environment)}/{STOP}", b"")
        deadline = time.monotonic() + self.assignment.sweep.stop_grace_period + 3
        pause = 0.01
        while (status := self.status([environment]).get(environment)) and not status.has_ended:
            if time.monotonic() > deadline:
                return
            time.sleep(pause := min(pause * 1.3, 0.25))
