"""What all clusters have in common: an environment is a set of containers that a platform starts when it can."""

import functools
import json
import logging
import math
import secrets
import tempfile
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

from pydantic import BaseModel, SecretStr

from nni_airflow.config import references
from nni_airflow.config.fields import MASK, format_duration
from nni_airflow.errors import InputError
from nni_airflow.platforms.base import (
    EnvironmentService,
    ServiceContext,
    StartError,
    Variables,
    folder_of,
    secret_variable,
)
from nni_airflow.platforms.booting import boot_script
from nni_airflow.platforms.cluster_config import ClusterBlock
from nni_airflow.runner.codec import to_line
from nni_airflow.runner.messages import (
    ENCODED_VARIABLES,
    INDEX_VARIABLE,
    NODE_LOG,
    ROLE_VARIABLE,
    Node,
    RunnerState,
    Settings,
    Status,
)
from nni_airflow.runner.signing import Signer, digest_of
from nni_airflow.transport.storage import SharedFolder, Storage

log = logging.getLogger(__name__)

Listing = TypeVar("Listing")
Method = TypeVar("Method", bound=Callable[..., Any])

# Marks in the run's folder, since a platform forgets what it has deleted.
_ATTEMPTED, _SUBMITTED, _END = "attempted", "submitted", "end.json"
_KEY = "share-key"
_TORCH_PORT = "23456"  # Kubeflow's
_LONGEST_VARIABLE = 2**17 - 100  # Linux's limit
_SHARE_DELAY = 90.0  # NFS may remember for a minute that a file does not exist
_PARALLEL_READS = 16


class Share(NamedTuple):
    """The folder where a run's runners work."""

    path_on_nodes: str
    site: Storage | None
    """How Airflow reaches it. If that is None, the service's `site_of` must reach each environment's files."""


class NodeCommand(NamedTuple):
    arguments: list[str]
    variables: dict[str, str]
    """To be set beside those that the node has. They hold secrets."""


def _masking_secrets(method: Method) -> Method:
    """A platform's client may quote a token in its errors, and those are stored in the journal."""

    @functools.wraps(method)
    def masking(service: "ClusterService[Any]", *arguments: Any) -> Any:
        try:
            return method(service, *arguments)
        except Exception as error:
            if (text := service._masked(str(error))) == str(error):
                raise
            raise (OSError if isinstance(error, OSError) else StartError)(text) from None

    return cast(Method, masking)


def _secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    children = vars(value).values() if isinstance(value, BaseModel) else value if isinstance(value, list) else ()
    for child in children:
        yield from _secrets_in(child)


class ClusterService(EnvironmentService, Generic[Listing]):
    """A platform that queues work. It implements `submit`, `list_workloads`, `workload_status` and `cancel`.

    A *workload* is what the platform knows one environment as: its job, or its Pods. `Listing` is the type that
    `list_workloads` returns. All four are called from several threads. They raise OSError if the platform cannot
    be asked, or refuses.
    """

    block: ClusterBlock
    is_elastic = True
    shortest_poll = 0.2
    listing_lifetime = 0.0
    """For how long one listing answers every poll."""

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context)
        block = self.block
        self.roles = block.roles_by_rank(self.most_gpus)
        self.nodes = [Node(role.name, index, role.enough) for role in self.roles for index in range(role.count)]
        self.logs += [NODE_LOG.format(rank) for rank in range(1, len(self.nodes))]
        self.job = block.job
        self.root_on_nodes, self.site = self.share()
        self._submitted: dict[str, float] = {}
        """By environment, when this process heard of its submission, by the monotonic clock."""
        self._queued_since: dict[str, float] = {}
        """And when that was, as a date."""
        self._has_run: set[str] = set()
        self._stopped: set[str] = set()
        """The platform may go on listing these as running for a while."""
        self._last_heard: dict[str, Status] = {}
        self._latest: tuple[float, Listing] | None = None
        self._last_asked = -math.inf
        self._secrets: list[str] = []
        self._is_cut_off = False
        self._listing_mutex = threading.Lock()

    @abstractmethod
    def submit(self, environment: str, encoded_variables: str) -> None:
        """Has the platform run each of `node_commands` on a node of its own, and returns without waiting for that.

        It may be called again for the same environment, also at the same time, and must then make no second workload.
        `encoded_variables` holds secrets, so it belongs on no command line.
        """

    @abstractmethod
    def list_workloads(self) -> Listing:
        """Asks the platform about all of this run's workloads at once. One answer serves a whole poll."""

    @abstractmethod
    def workload_status(self, environment: str, listing: Listing) -> Status:
        """The platform's view of a submitted environment: STARTING while it is queued, READY while all its nodes run,
        and LOST or FAILED after that. The reason is shown to the user. The runner's own status is merged in afterwards.
        """

    @abstractmethod
    def cancel(self, environment: str) -> None:
        """Has the platform end the workload, queued or running. It may not exist."""

    def share(self) -> Share:
        """By default it is in the block's `mount_points`, and open to all users. It contacts nothing."""
        on_nodes, on_airflow = self.block.mount_points
        site = SharedFolder(Path(on_airflow, "nni", self.context.experiment_id)) if on_airflow else None
        return Share(f"{on_nodes.rstrip('/')}/nni/{self.context.experiment_id}", site)

    def node_commands(self, environment: str, encoded_variables: str) -> list[NodeCommand]:
        """What each node of the environment is to run, by rank."""
        arguments = ["sh", "-c", self.boot(environment)]
        return [
            NodeCommand(
                arguments,
                {ROLE_VARIABLE: node.role, INDEX_VARIABLE: str(node.index), ENCODED_VARIABLES: encoded_variables},
            )
            for node in self.nodes
        ]

    def manifests(self, environment: str) -> list[dict[str, Any]]:
        return [node._asdict() for node in self.node_commands(environment, MASK)]

    def node_variables(self) -> dict[str, str]:
        """For trials. In a value, `@3@` becomes the address of rank 3, and `@rank@` the node's own rank."""
        addresses = ",".join(f"@{rank}@" for rank in range(len(self.nodes)))
        return {"NNI_NODE_RANK": "@rank@", "NNI_NODE_COUNT": str(len(self.nodes)), "NNI_NODE_ADDRESSES": addresses}

    def torch_variables(self) -> dict[str, str]:
        """For `node_variables`: what PyTorch and torchrun read, where there are several nodes."""
        count = str(len(self.nodes))
        torch = {"MASTER_ADDR": "@0@", "MASTER_PORT": _TORCH_PORT}
        torch |= {f"PET_{name}": value for name, value in (torch | {"NNODES": count, "NODE_RANK": "@rank@"}).items()}
        return torch | {"RANK": "@rank@", "WORLD_SIZE": count} if len(self.nodes) > 1 else {}

    def boot(self, environment: str) -> str:
        """The shell script that starts the runner on a node."""
        folder = f"{self.root_on_nodes}/{folder_of(environment)}"
        if not self.site:
            return boot_script(folder, self.context.sweep.orphan_timeout, "Airflow did not reach this Pod in time.")
        return boot_script(
            folder, _SHARE_DELAY, f"Airflow wrote it under {self.site.address()}. Is that the same share?"
        )

    def check(self) -> None:
        on_nodes, on_airflow = self.block.mount_points
        if not on_nodes.startswith("/"):
            raise InputError(f"trainingService: {on_nodes!r} is in a container, so it must start with /.")
        if on_airflow and not Path(on_airflow).is_dir():
            raise InputError(f"trainingService: {on_airflow} is not a folder. Mount the share there.")

    def render(self, environment: str) -> Settings:
        return replace(
            super().render(environment),
            nodes=[vars(node) for node in self.nodes],
            node_variables=self.node_variables(),
        )

    @_masking_secrets
    def start(self, environment: str, variables: Variables) -> None:
        if self._was_submitted(environment):
            return
        encoded_variables = self._encode_variables(variables)
        self._check_access()
        if self.site:
            self.install(environment)
        self._write_marker(environment, _ATTEMPTED)
        self.submit(environment, encoded_variables)
        self._write_marker(environment, _SUBMITTED, str(time.time()).encode())

    @_masking_secrets
    def status(self, environments: Sequence[str]) -> dict[str, Status]:
        submitted = [environment for environment in environments if self._was_submitted(environment)]
        if not submitted:
            return {}
        taken, listing = self._listing()

        def judge(environment: str) -> Status:
            if taken < self._submitted[environment]:
                return self._merge(environment, Status(RunnerState.STARTING, "waiting for the cluster"))
            seen = self.workload_status(environment, listing)
            status = self._merge(environment, replace(seen, reason=self._masked(seen.reason)))
            limit = self.context.sweep.queue_timeout
            if status.is_queued and time.time() - self._queued_since[environment] > limit:
                reason = f"it was still {status.reason} after queueTimeout, {format_duration(limit)}"
                return Status(RunnerState.FAILED, reason)
            age = time.monotonic() - taken
            return status if seen.seconds_left is None else replace(status, seconds_left=seen.seconds_left - age)

        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return dict(zip(submitted, pool.map(judge, submitted), strict=True))

    @_masking_secrets
    def stop(self, environment: str) -> None:
        if status := self.status([environment]).get(environment):
            if status.beat and not status.has_ended:
                with suppress(OSError):  # cancelling it ends it too, only less gently
                    self.ask_to_stop(environment)
                status = self.status([environment])[environment]
            end = status if status.has_ended else Status(RunnerState.STOPPED, "it was released")
            self._write_marker(environment, _END, to_line({"state": end.state, "reason": end.reason}))
        if self._read_marker(environment, _ATTEMPTED) is not None:
            if self.site:  # a job that is just starting may miss the platform's signal
                with suppress(OSError):
                    self.forbid_start(environment)
            self.cancel(environment)
            self._stopped.add(environment)

    def clear(self) -> None:
        if self.site and self.site is not self.context.results:
            self.site.remove("")

    def _write_marker(self, environment: str, name: str, content: bytes = b"") -> None:
        self.context.results.write(f"{folder_of(environment)}/{name}", content)

    def _read_marker(self, environment: str, name: str) -> bytes | None:
        return self.context.results.read(f"{folder_of(environment)}/{name}")

    def block_with_secrets(self) -> Any:
        """This service's block as the sweep file has it, with the secrets that the stored plan lacks."""
        position = self.context.sweep.services.index(self.block)
        blocks = self.context.source.read().services[position:]
        if not blocks or blocks[0].platform != self.block.platform:
            raise self.context.source.lacking(f"a secret of {self.name}")
        self._secrets = sorted(filter(None, _secrets_in(blocks[0])), key=len, reverse=True)
        return blocks[0]

    def _masked(self, text: str) -> str:
        return functools.reduce(lambda text, secret: text.replace(secret, MASK), self._secrets, text)

    @functools.cached_property
    def _key(self) -> str:
        """The same in all of the run's processes."""
        with suppress(FileExistsError):
            self.context.results.create(_KEY, secrets.token_hex(32).encode())
        return (self.context.results.read(_KEY) or b"").decode()

    @functools.cached_property
    def _code_digest(self) -> str:
        with tempfile.TemporaryDirectory(prefix="nni-airflow-") as folder:
            self.context.results.download(self.context.code.archive, copy := Path(folder, "code.zip"))
            return digest_of(copy)

    def _settings_for(self, environment: str) -> Settings:
        signs = all(isinstance(block, ClusterBlock) for block in self.context.sweep.services)
        return replace(self.render(environment), code_digest=self._code_digest, signs_written_files=signs)

    def _signed(self, environment: str, name: str, data: bytes) -> bytes:
        return Signer(self._key, environment).sign(name, data)

    def _check_access(self) -> None:
        """Nothing is to be made that could not be watched."""
        self._listing()

    def _runner_status(self, environment: str, seen: Status) -> Status | None:
        """What the runner says of itself."""
        return self.read_status(environment)

    def _merge(self, environment: str, seen: Status) -> Status:
        if seen.state == RunnerState.READY:
            self._has_run.add(environment)
        elif seen.state == RunnerState.STARTING and environment in self._has_run:
            seen = Status(RunnerState.LOST, "the cluster took it back")
        if (seen.state != RunnerState.READY or environment in self._stopped) and (
            end := self._read_marker(environment, _END)
        ):
            fields = json.loads(end)
            return Status(fields["state"], fields["reason"])
        try:
            own = self._runner_status(environment, seen)
        except OSError as error:  # one node's silence is not the cluster's
            return seen if seen.has_ended else Status(RunnerState.OUT_OF_REACH, str(error))
        if own := own or self._last_heard.get(environment):  # on SMB, a file that is being replaced is not there
            self._last_heard[environment] = own
        if seen.has_ended and own and own.has_ended:  # a lost runner seldom knows the cause
            both = seen.reason if own.reason in seen.reason else f"{seen.reason}, and {own.reason}"
            return Status(seen.state, both) if own.state == RunnerState.LOST else own
        if seen.has_ended:
            return seen
        if own and (own.state != RunnerState.STARTING or seen.state == RunnerState.READY):
            return own
        if own and seen.is_queued:  # the listing is older than the runner
            return own
        reason = seen.reason or "starting its runner"
        return Status(RunnerState.STARTING, reason, beat=own.beat if own else 0, is_queued=seen.is_queued)

    def _was_submitted(self, environment: str) -> bool:
        if environment not in self._submitted and (when := self._read_marker(environment, _SUBMITTED)) is not None:
            self._queued_since[environment] = float(when or time.time())
            self._submitted[environment] = time.monotonic()
        return environment in self._submitted

    def _listing(self) -> tuple[float, Listing]:
        """Threads that ask at the same time share one call."""
        oldest = time.monotonic() - self.listing_lifetime
        with self._listing_mutex:
            if self._latest and self._last_asked >= oldest:
                return self._latest
            began = self._last_asked = time.monotonic()  # a platform in trouble is asked no more often
            try:
                self._latest, self._is_cut_off = (began, self.list_workloads()), False
            except OSError as error:
                if not self._latest or not self.site:
                    self._last_asked = -math.inf
                    raise
                if not self._is_cut_off:  # the runners' own beats, on the share, still tell whether they live
                    log.warning(
                        "%s cannot be asked, so the sweep goes on with what runs: %s",
                        self.name,
                        self._masked(str(error)),
                    )
                self._is_cut_off = True
            return self._latest

    def _encode_variables(self, variables: Variables) -> str:
        env, hidden = dict(variables.env), list(variables.secrets)
        if self.job and self.job.secrets:
            job = self.block_with_secrets().job
            for role in job.task_roles:
                for reference in references.split(job.entrypoint(role))[1]:
                    if reference[0] == "secrets":
                        hidden.append(job.secret(reference))
                        env[secret_variable(reference)] = hidden[-1]
        encoded = json.dumps({"env": env, "secrets": hidden, "key": self._key}).encode().hex()
        if len(encoded) > _LONGEST_VARIABLE:
            raise StartError("env is above the limit of 60 KB, in which a secret counts twice. Mount large values.")
        return encoded
