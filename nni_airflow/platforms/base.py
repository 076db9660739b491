"""What every platform does. `nni_airflow.testing` has the tests that hold it to that."""

import functools
import hashlib
import importlib.util
import inspect
import io
import json
import marshal
import pkgutil
import socket
import struct
import threading
import time
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, Self

import nni_airflow.runner
from nni_airflow.config import references
from nni_airflow.config.functions import command_for
from nni_airflow.config.masking import metric_names
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.references import Reference
from nni_airflow.config.source import Source
from nni_airflow.config.sweep import Sweep
from nni_airflow.config.training_service import MachineSettings, ServiceBlock
from nni_airflow.errors import InputError, SweepError
from nni_airflow.runner.codec import to_line
from nni_airflow.runner.messages import (
    COMMANDS,
    FINISH,
    LEASE,
    PROTOCOL,
    RUNNER,
    SETTINGS,
    STATUS,
    STAY,
    STOP,
    TRIAL_LOG,
    Node,
    ProtocolError,
    RunnerState,
    Settings,
    Status,
    check_protocol,
)
from nni_airflow.transport.channel import Channel
from nni_airflow.transport.copying import copy_file
from nni_airflow.transport.storage import Storage

_PACKAGE = "nni_runner"
_UNCHECKED_PYC = importlib.util.MAGIC_NUMBER + struct.pack("<IQ", 1, 0)  # the header that PEP 552 defines
CommandTemplate = tuple[list[str], list[Reference]]
"""A trial command's literal pieces, and the references between them."""


@functools.cache
def runner_zip() -> bytes:
    """The runner as one file that Python runs directly.

    Compiling it would be most of an environment's start, so it has our bytecode too. Another Python passes that over.
    """
    source = Path(nni_airflow.runner.__file__).parent
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("__main__.py", f"from {_PACKAGE}.main import main\n\nmain()\n")
        for path in sorted(source.rglob("*.py")):
            name, code = (
                f"{_PACKAGE}/{path.relative_to(source).as_posix()}",
                SourceFileLoader("", str(path)).get_code(""),
            )
            archive.writestr(name, path.read_bytes())
            archive.writestr(f"{name}c", _UNCHECKED_PYC + marshal.dumps(code))
        pynvml = importlib.util.find_spec("pynvml")
        assert pynvml
        assert pynvml.origin
        archive.writestr("pynvml.py", Path(pynvml.origin).read_bytes())
    return buffer.getvalue()


class StartError(SweepError):
    """The platform could not start an environment. The message gives the platform's own reason."""


@dataclass(frozen=True)
class Code:
    """A snapshot of a folder."""

    archive: str
    """Its path in the run's storage."""
    left_out: list[str]
    withheld: list[str] = field(default_factory=list)
    """Those of them that hold secrets."""
    commit: str | None = None
    """The git commit that the folder was at. It is looked up only for a sweep with a champion."""
    has_uncommitted_changes: bool | None = None

    def describe(self) -> dict[str, Any]:
        """For the journal, and a champion's record."""
        return {"archive": self.archive, "commit": self.commit, "hasUncommittedChanges": self.has_uncommitted_changes}


@dataclass(frozen=True)
class Variables:
    """The sweep's `env`, resolved. It goes to a runner, and nowhere else."""

    env: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: list[str] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class ServiceContext:
    """What a service is to provide environments for."""

    sweep: Sweep
    block: ServiceBlock
    experiment_id: str
    code: Code
    results: Storage
    source: Source
    """The sweep file, for the secrets that are masked in `sweep`, and for the files beside it."""
    stages: list[Stage]
    is_debug: bool = False


def folder_of(environment: str) -> str:
    return f"environments/{environment}"


def secret_variable(reference: Reference) -> str:
    """The variable that carries one of an OpenPAI job's secrets to its runner."""
    return f"NNI_SECRET_{hashlib.sha256(repr(reference).encode()).hexdigest()[:12].upper()}"


class EnvironmentService(ABC):
    """Starts, watches and stops environments on one machine or cluster. An environment is one runner, with its files.

    A platform implements `start`, `status` and `stop`. The engine calls them from several threads, and they may block.
    Retries, reuse and bookkeeping are the engine's business. Making a service must contact nothing.
    """

    block: ServiceBlock
    """This platform's entry in `trainingService`. A subclass declares its own type."""
    site: Storage | None
    """The files that all its runners see. None if each has its own, which end with it."""
    checkpoints: str | None = None
    """A folder that all its trials see under this name, and that outlives them."""
    is_elastic = False
    """Whether each environment is extra capacity, and costs its owner something while it lasts."""
    shortest_poll = 0.01
    """The fewest seconds between two calls of `status`, which come quickly while an environment starts."""
    is_tied_to_starter = False
    """Whether a runner may die with the Airflow task that started it."""

    def __init__(self, context: ServiceContext, machine: MachineSettings | None = None) -> None:
        self.context, self.block = context, context.block
        self.machine = machine
        self._installing = threading.Lock()
        self.name = context.block.platform
        self.reuses = context.block.reuse_mode
        self.most_gpus = max(stage.gpus_on(context.block) or 0 for stage in context.stages)
        self._commands: dict[str, dict[str, CommandTemplate]] = {}
        self.logs = [TRIAL_LOG]
        """The names of each trial's logs."""
        self.nodes: list[Node] = []
        """Of one environment, where a platform has such."""
        self.concurrency = context.sweep.trial_concurrency

    @property
    def capacity(self) -> int:
        """How many trials all its environments together run at once."""
        return getattr(self.machine or self.block, "trial_concurrency", None) or self.concurrency

    @property
    def slots(self) -> int:
        """How many trials one environment runs at once."""
        return min(self.capacity, self.concurrency) if self.reuses and not self.is_elastic else 1

    @classmethod
    def for_block(cls, context: ServiceContext) -> list[Self]:
        """One service for each machine or cluster in the block."""
        return [cls(context)]

    @abstractmethod
    def start(self, environment: str, variables: Variables) -> None:
        """Has a runner started for that id, and gives it `variables`. Raises StartError if that cannot be done.

        It returns once `status` knows the environment. The provision task and dispatchers may all call it for one id,
        even after its end, and that must never make a second runner.
        """

    @abstractmethod
    def status(self, environments: Sequence[str]) -> dict[str, Status]:
        """How each of them is doing, leaving out those that were never started. It is polled about once a second.

        Raises OSError if the platform cannot be asked, which the engine does not take for a loss.
        """

    @abstractmethod
    def stop(self, environment: str) -> None:
        """Ends it, and returns once nothing of it runs. It is also called for one that has ended or never began."""

    def render(self, environment: str) -> Settings:
        """The settings that its runner gets. It contacts nothing."""
        sweep, stages = self.context.sweep, self.context.stages
        commands = [self.commands_for(stage) for stage in stages]
        return Settings(
            environment=environment,
            experiment=self.context.experiment_id,
            code=self.context.code.archive,
            commands={role: [command[role][0] for command in commands] for role in commands[0]},
            functions=[
                [
                    command_for(target),
                    sorted(stage.tuned) if stage.knows_its_parameters else None,
                    stage.takes_a_trial,
                    stage.optional_keywords,
                ]
                for stage in stages
                if (target := stage.function_on(self.block))
            ],
            metrics=sorted({name for stage in stages for name in metric_names(stage)}),
            python=sweep.python,
            requirements=sweep.requirements,
            setup_command=sweep.setup_command,
            shared_paths=sweep.shared_paths,
            orphan_timeout=sweep.orphan_timeout,
            grace_period=sweep.stop_grace_period,
            gpus_per_trial=self.most_gpus if self.machine else 0,
            gpu_holder=f"{self.context.experiment_id} {self.name}",
            gpu_needs=self._gpu_needs(),
            gpu_indices=self.machine.gpu_indices if self.machine else None,
            websocket=self.block.channel == "websocket",
        )

    def _gpu_needs(self) -> list[list[Any]]:
        """The only machine must suit every stage. One of several must suit some stage."""
        sweep = self.context.sweep
        needs = [[self.gpus_for(stage) or 0, stage.sweep.trial_gpu_memory] for stage in self.context.stages]
        if len(sweep.services) > 1 or len(self.block.machines) > 1:
            return needs
        return [[self.most_gpus, max((memory or 0 for count, memory in needs if count), default=0) or None]]

    def manifests(self, environment: str) -> list[dict[str, Any]]:
        """What `nni-airflow render` prints: what `start` would submit, with secrets masked. It contacts nothing."""
        return [vars(self.render(environment))]

    def preamble(self) -> str:
        """Shell lines that go before each trial's command."""
        return ""

    def commands_for(self, stage: Stage) -> dict[str, CommandTemplate]:
        """What a trial of that stage runs, by the role of its nodes."""
        if stage.name not in self._commands:
            texts = stage.commands_on(self.block).items()
            self._commands[stage.name] = {
                role: references.split(self.preamble() + (text or "")) for role, text in texts
            }
        return self._commands[stage.name]

    def gpus_for(self, stage: Stage) -> int | None:
        """How many GPUs the dispatcher allots a trial. None where it leaves that to the platform, or the trial."""
        return stage.gpus_on(self.block) if self.machine else None

    def site_of(self, environment: str) -> Storage:
        """The folder where that environment's runner works, as Airflow reaches it."""
        assert self.site
        return self.site

    def check(self) -> None:  # noqa: B027
        """Called as a run is planned. Raises InputError for what cannot work, and contacts nothing."""

    def clear(self) -> None:  # noqa: B027
        """Called once a run's environments are stopped. Removes the site, unless it is the run's own folder."""

    def disconnect(self) -> None:  # noqa: B027
        """Closes connections. Using the service again reopens them."""

    def accepts_trials(self, status: Status) -> bool:
        """False for a ready environment that should only finish what it has."""
        return True

    def connect(self, environment: str, status: Status, epoch: int, offset: int, wake: Callable[[], None]) -> Channel:
        """A channel to a ready runner, which calls `wake` when there may be events."""
        from nni_airflow.transport.relay import RelayChannel

        dial = functools.partial(self.dial, environment, status.port) if status.port else None
        sign = functools.partial(self._signed, environment, COMMANDS)
        return RelayChannel(self.site_of(environment), folder_of(environment), epoch, offset, wake, dial, sign)

    def renew_lease(self, environment: str, *, until_resumed: bool = False) -> None:
        """Tells the runner that the run is still looked after. Without that, it ends after `orphanTimeout`.

        With `until_resumed` it finishes its trials first, and stays if their files would end with it.
        """
        term = f" {FINISH if self.site else STAY}" if until_resumed else ""
        self.site_of(environment).write(f"{folder_of(environment)}/{LEASE}", f"{time.time_ns()}{term}".encode())

    def dial(self, environment: str, port: int) -> socket.socket:
        """A connection to a port on the runners' loopback."""
        connection = socket.create_connection(("127.0.0.1", port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def install(self, environment: str) -> None:
        """Puts on the site what a runner needs. The code goes once, however many environments use it."""
        archive = self.context.code.archive
        with self._installing if self.site else nullcontext():
            if self.site_of(environment).read(archive, limit=1) is None:
                copy_file(self.context.results, archive, self.site_of(environment), archive)
        # The runner comes last, since a node waits for that.
        for name, data in ((SETTINGS, to_line(vars(self._settings_for(environment)))), (RUNNER, runner_zip())):
            self.site_of(environment).write(f"{folder_of(environment)}/{name}", self._signed(environment, name, data))

    def _settings_for(self, environment: str) -> Settings:
        return self.render(environment)

    def _signed(self, environment: str, name: str, data: bytes) -> bytes:
        """A machine's site is closed to other users, so nothing there needs a signature."""
        return data

    def read_status(self, environment: str) -> Status | None:
        """What the runner last wrote of itself, or None if it has written nothing."""
        data = self.site_of(environment).read(f"{folder_of(environment)}/{STATUS}")
        if data is None:
            return None
        try:
            fields = json.loads(data)
            if fields["protocol"] < PROTOCOL:
                return Status(RunnerState.OUTDATED, "an earlier release started it")
            check_protocol(fields["protocol"])
            return Status(**fields)
        except ProtocolError as error:
            return Status(RunnerState.FAILED, f"its runner is refused: {error}")
        except (ValueError, KeyError, TypeError):  # a machine that lost power can leave an empty file
            return Status(RunnerState.LOST, "its status file is damaged")

    def record_killed_start(self, environment: str, reason: str) -> None:
        """Writes the status of a runner that was killed before it could write its own. It counts as lost."""
        if not self.read_status(environment):
            self.site_of(environment).write(
                f"{folder_of(environment)}/{STATUS}", to_line(vars(Status(RunnerState.LOST, reason)))
            )

    def forbid_start(self, environment: str) -> None:
        """Makes a runner that someone else is about to start end before it does anything."""
        self.site_of(environment).write(f"{folder_of(environment)}/{STOP}", b"")

    def ask_to_stop(self, environment: str) -> bool:
        """Tells the runner to end, and waits out its trials' grace period. False if it has not ended by then."""
        if self.site_of(environment).read(f"{folder_of(environment)}/{SETTINGS}", limit=1) is None:
            return True
        self.site_of(environment).write(f"{folder_of(environment)}/{STOP}", b"")
        deadline = time.monotonic() + self.context.sweep.stop_grace_period + 3
        pause = 0.01
        while (status := self.status([environment]).get(environment)) and not status.has_ended:
            if time.monotonic() > deadline:
                return False
            time.sleep(pause := min(pause * 1.3, 0.25))
        return True


def service_class_of(block: ServiceBlock) -> type[EnvironmentService]:
    """Raises InputError if the platform's package is missing, or at fault."""
    if not block.service_class:
        raise InputError(f"trainingService.platform: {block.platform} is not installed here. Install its package.")
    subject = f"trainingService.platform: {block.platform} names the service {block.service_class}, which"
    try:
        found: type[EnvironmentService] = pkgutil.resolve_name(block.service_class)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{subject} cannot be loaded ({error}). Correct its service_class.") from None
    if not (inspect.isclass(found) and issubclass(found, EnvironmentService)):
        raise InputError(f"{subject} is no EnvironmentService. Correct its service_class.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"{subject} lacks {', '.join(missing)}. Implement that.")
    return found


def make_services(contexts: Iterable[ServiceContext]) -> dict[str, EnvironmentService]:
    """By name. Where names collide, as for two entries of one host, later ones get a number."""
    services = {}
    counts: Counter[str] = Counter()
    for context in contexts:
        for service in service_class_of(context.block).for_block(context):
            counts[service.name] += 1
            if counts[service.name] > 1:
                service.name = f"{service.name}_{counts[service.name]}"
            services[service.name] = service
    return services
