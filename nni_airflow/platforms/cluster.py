"""What all clusters have in common: an environment is a set of containers that a platform starts when it can."""

import json
import logging
import shlex
import threading
import time
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from nni_airflow.config import references
from nni_airflow.config.loading import read_sweep
from nni_airflow.errors import InputError
from nni_airflow.platforms.base import (
    EnvironmentService,
    ServiceContext,
    StartError,
    Variables,
    folder_of,
    secret_variable,
)
from nni_airflow.platforms.cluster_config import ClusterBlock
from nni_airflow.runner.codec import to_line
from nni_airflow.runner.messages import ENTRY, NODE_LOG, RUNNER, Node, Settings, Status
from nni_airflow.transport.storage import SharedFolder

_FIND_PYTHON = """\
for python in python3 python ''; do
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null && break
done
if [ -z "$python" ]; then
  python3 -V >&2
  echo 'The image has no Python 3.8 or later on its PATH. Use an image that has.' >&2
  exit 127
fi
"""
log = logging.getLogger(__name__)

DraftInputs = TypeVar("DraftInputs")

# Marks in the run's folder, since a platform forgets what it has deleted.
_ATTEMPTED, _SUBMITTED, _END = "attempted", "submitted", "end.json"
_LONGEST_VARIABLE = 2**17 - 100  # Linux's limit
_SHARE_DELAY = 90.0  # NFS may remember for a minute that a file does not exist
_PARALLEL_READS = 16


def boot_script(entry: str, seconds: float, advice: str) -> str:
    """Waits for the environment's own entry script, which a share may show late, and runs it."""
    return f"""{_FIND_PYTHON}\
trap 'exit 143' TERM
entry={shlex.quote(entry)} ticks={int(seconds * 5)}
until [ -r "$entry" ]; do
  if [ $((ticks -= 1)) -lt 0 ]; then echo "failed: $entry never appeared. "{shlex.quote(advice)} >&2; exit 1; fi
  sleep 0.2
done
exec sh "$entry" "$python"
"""


def entry_script(environment: str) -> bytes:
    return f'exec "$1" -I -S "${{0%/*}}/{RUNNER}" --container {shlex.quote(environment)}\n'.encode()


def python_command(code: str) -> list[str]:
    return ["sh", "-c", f'{_FIND_PYTHON}exec "$python" -I -S -c "$0"', code]


class ClusterService(EnvironmentService, Generic[DraftInputs]):
    """A `DraftInputs` is the platform's one answer about all of the run's environments."""

    is_elastic = True
    shortest_poll = 0.2
    listing_lifetime = 0.0
    """For how long one survey answers every poll."""

    def __init__(self, assignment: ServiceContext, container_mount: str, local_mount: str | None) -> None:
        super().__init__(assignment)
        block = assignment.block
        assert isinstance(block, ClusterBlock)
        self.roles = block.roles(self.most_gpus)
        self.nodes = [Node(role.name, index, role.enough) for role in self.roles for index in range(role.count)]
        self.logs += [NODE_LOG.format(rank) for rank in range(1, len(self.nodes))]
        self.job = block.job
        self.local_mount = local_mount
        self._container_mount = container_mount
        self.root_in_container = f"{container_mount.rstrip('/')}/nni/{assignment.experiment_id}"
        self.site = SharedFolder(Path(local_mount, "nni", assignment.experiment_id)) if local_mount else None
        self._submitted: dict[str, float] = {}
        self._has_run: set[str] = set()
        self._last_heard: dict[str, Status] = {}
        self._latest: tuple[float, DraftInputs] | None = None
        self._is_cut_off = False
        self._listing_mutex = threading.Lock()

    @abstractmethod
    def submit(self, environment: str, encoded_variables: str) -> None:
        """Has the platform run `boot` on each node. Doing it twice makes one."""

    @abstractmethod
    def survey(self) -> DraftInputs: ...

    @abstractmethod
    def workload_status(self, environment: str, survey: DraftInputs) -> Status:
        """The platform's own view, in which `ready` means that all containers run."""

    @abstractmethod
    def cancel(self, environment: str) -> None:
        """Has the platform end and forget it. Harmless for one that it does not know."""

    def node_variables(self) -> dict[str, str]:
        addresses = ",".join(f"@{rank}@" for rank in range(len(self.nodes)))
        return {"NNI_NODE_RANK": "@rank@", "NNI_NODE_COUNT": str(len(self.nodes)), "NNI_NODE_ADDRESSES": addresses}

    def boot(self, environment: str) -> str:
        entry = f"{self.root_in_container}/{folder_of(environment)}/{ENTRY}"
        if not self.site:
            return boot_script(entry, self.assignment.sweep.orphan_timeout, "Airflow did not reach this Pod in time.")
        return boot_script(entry, _SHARE_DELAY, f"Airflow wrote it under {self.local_mount}. Is that the same share?")

    def check(self) -> None:
        if not self._container_mount.startswith("/"):
            raise InputError(f"trainingService: {self._container_mount!r} is in a container, so it must start with /.")
        if self.local_mount and not Path(self.local_mount).is_dir():
            raise InputError(f"trainingService: {self.local_mount} is not a folder. Mount the share there.")

    def render(self, environment: str) -> Settings:
        return replace(
            self._settings(environment),
            nodes=[vars(node) for node in self.nodes],
            node_variables=self.node_variables(),
        )

    def start(self, environment: str, variables: Variables) -> None:
        if self._was_submitted(environment):
            return
        encoded_variables = self._encode_variables(variables)
        self._check_access()
        if self.site:
            self._install(environment)
        self.note(environment, _ATTEMPTED)
        self.submit(environment, encoded_variables)
        self.note(environment, _SUBMITTED)

    def status(self, environments: Sequence[str]) -> dict[str, Status]:
        submitted = [environment for environment in environments if self._was_submitted(environment)]
        if not submitted:
            return {}
        taken, survey = self._survey()

        def judge(environment: str) -> Status:
            if taken < self._submitted[environment]:
                return self._merge(environment, Status("starting", "waiting for the cluster"))
            return self._merge(environment, self.workload_status(environment, survey))

        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return dict(zip(submitted, pool.map(judge, submitted), strict=True))

    def stop(self, environment: str) -> None:
        if status := self.status([environment]).get(environment):
            if status.beat and not status.has_ended:
                with suppress(OSError):  # withdrawing it ends it too, only less gently
                    self._ask_to_stop(environment)
                status = self.status([environment])[environment]
            end = status if status.has_ended else Status("stopped", "it was released")
            self.note(environment, _END, to_line(vars(end)))
        if self.noted(environment, _ATTEMPTED) is not None:
            self.cancel(environment)

    def clear(self) -> None:
        if self.site:
            self.site.remove("")

    def note(self, environment: str, name: str, content: bytes = b"") -> None:
        self.assignment.results.write(f"{folder_of(environment)}/{name}", content)

    def noted(self, environment: str, name: str) -> bytes | None:
        return self.assignment.results.read(f"{folder_of(environment)}/{name}")

    def unmasked(self) -> Any:
        """This service's block as the sweep file has it, with the secrets that the stored plan lacks."""
        position = self.assignment.sweep.services.index(self.assignment.block)
        blocks = read_sweep(self.assignment.source).sweep.services[position:]
        if not blocks or blocks[0].platform != self.assignment.block.platform:
            raise InputError(f"{self.assignment.source} no longer lists {self.name}, and only it had the secrets.")
        return blocks[0]

    def _install(self, environment: str) -> None:
        super()._install(environment)
        self.site_of(environment).write(f"{folder_of(environment)}/{ENTRY}", entry_script(environment))

    def _check_access(self) -> None:
        """Nothing is to be made that could not be watched."""
        self._survey()

    def _hear(self, environment: str, seen: Status) -> Status | None:
        """What the runner says of itself."""
        return self._read_status(environment)

    def _merge(self, environment: str, seen: Status) -> Status:
        if seen.state == "ready":
            self._has_run.add(environment)
        elif seen.state == "starting" and environment in self._has_run:
            seen = Status("lost", "the cluster took it back")
        if seen.state != "ready" and (end := self.noted(environment, _END)):
            return Status(**json.loads(end))
        try:
            own = self._hear(environment, seen)
        except OSError as error:  # one node's silence is not the cluster's
            return seen if seen.has_ended else Status("out of reach", str(error))
        if own := own or self._last_heard.get(environment):  # on SMB, a file that is being replaced is not there
            self._last_heard[environment] = own
        if seen.has_ended and own and own.has_ended:  # a lost runner seldom knows the cause
            both = seen.reason if own.reason in seen.reason else f"{seen.reason}, and {own.reason}"
            return Status(seen.state, both) if own.state == "lost" else own
        if seen.has_ended:
            return seen
        if own and (own.state != "starting" or seen.state == "ready"):
            return own
        return Status("starting", seen.reason or "starting its runner", beat=own.beat if own else 0)

    def _was_submitted(self, environment: str) -> bool:
        if environment not in self._submitted and self.noted(environment, _SUBMITTED) is not None:
            self._submitted[environment] = time.monotonic()
        return environment in self._submitted

    def _survey(self) -> tuple[float, DraftInputs]:
        """Threads that ask at the same time share one call."""
        oldest = time.monotonic() - self.listing_lifetime
        with self._listing_mutex:
            if self._latest and self._latest[0] >= oldest:
                return self._latest
            began = time.monotonic()
            try:
                self._latest, self._is_cut_off = (began, self.survey()), False
            except OSError as error:
                if not self._latest or not self.site:
                    raise
                if not self._is_cut_off:  # the runners' own beats, on the share, still tell whether they live
                    log.warning("%s cannot be asked, so the sweep goes on with what runs: %s", self.name, error)
                self._is_cut_off = True
            return self._latest

    def _encode_variables(self, variables: Variables) -> str:
        env, secrets = dict(variables.env), list(variables.secrets)
        if self.job and self.job.secrets:
            job = self.unmasked().job
            for role in job.task_roles:
                for reference in references.split(job.entrypoint(role))[1]:
                    if reference[0] == "secrets":
                        secrets.append(job.secret(reference))
                        env[secret_variable(reference)] = secrets[-1]
        encoded = json.dumps({"env": env, "secrets": secrets}).encode().hex()
        if len(encoded) > _LONGEST_VARIABLE:
            raise StartError("env is above the limit of 60 KB, in which a secret counts twice. Mount large values.")
        return encoded
