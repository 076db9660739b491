"""`platform: spooler` runs each environment as a job of Task Spooler (`tsp`), a batch queue for one machine."""

import fcntl
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from nni_airflow.platforms.sdk import (
    ClusterBlock,
    ClusterService,
    InputError,
    LocalPath,
    MountPoints,
    PositiveCount,
    RunnerState,
    Status,
)

# A line of `tsp -l` has the job's id and state, and later its label in brackets.
_LISTED = re.compile(r"^(\d+) +(\w+) .*?\[(nni-[\w-]+)\]", re.M)


class SpoolerBlock(ClusterBlock):
    service_class = "nni_airflow_spooler:SpoolerService"

    folder: LocalPath = Field(description="A private folder, for the queue's socket and the runners' files.")
    slots_per_trial: PositiveCount = Field(1, description="How many of the queue's slots a trial takes.")

    @property
    def mount_points(self) -> MountPoints:
        return MountPoints(on_nodes=self.folder, on_airflow=self.folder)


class Job(NamedTuple):
    id: str
    state: str


class SpoolerService(ClusterService[dict[str, Job]]):
    block: SpoolerBlock

    def check(self) -> None:
        super().check()
        if not shutil.which("tsp"):
            raise InputError("trainingService: the platform spooler needs the program tsp. Install task-spooler.")
        if Path(self.block.folder).stat().st_mode & 0o007:
            raise InputError(f"trainingService.folder: other users can enter {self.block.folder}. Run chmod 700 on it.")

    def manifests(self, environment: str) -> list[dict[str, Any]]:
        return [{"command": ["tsp", *self._arguments(environment)]}]

    def submit(self, environment: str, encoded_variables: str) -> None:
        (node,) = self.node_commands(environment, encoded_variables)
        # The queue would take one label twice, so looking and adding are one step.
        with Path(self.block.folder, "submit.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._label(environment) not in self.list_workloads():
                self._tsp(*self._arguments(environment), **node.variables)

    def list_workloads(self) -> dict[str, Job]:
        return {label: Job(id, state) for id, state, label in _LISTED.findall(self._tsp("-l"))}

    def workload_status(self, environment: str, listing: dict[str, Job]) -> Status:
        job = listing.get(self._label(environment))
        if job and job.state == "queued":
            return Status(RunnerState.STARTING, f"waiting in the queue as job {job.id}")
        if job and job.state == "running":
            return Status(RunnerState.READY)
        return Status(RunnerState.LOST, f"the job {job.id} has ended" if job else "the queue has lost its job")

    def cancel(self, environment: str) -> None:
        # One of the two fails: -r removes a job that does not run, and -k signals one that does.
        for flag in ("-r", "-k"):
            if job := self.list_workloads().get(self._label(environment)):
                with suppress(OSError):
                    self._tsp(flag, job.id)

    def _label(self, environment: str) -> str:
        return f"nni-{environment}"

    def _arguments(self, environment: str) -> list[str]:
        (node,) = self.node_commands(environment, "")
        return ["-L", self._label(environment), "-N", str(self.block.slots_per_trial), *node.arguments]

    def _tsp(self, *arguments: str, **variables: str) -> str:
        """A job gets the variables of the call that adds it, and Airflow's own are none of its business."""
        inherited = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        # A socket's path must be short, so it is given relative to the folder.
        env = inherited | {"TS_SOCKET": "socket", "TMPDIR": self.block.folder} | variables
        done = subprocess.run(
            ["tsp", *arguments], cwd=self.block.folder, env=env, capture_output=True, text=True, start_new_session=True
        )
        if done.returncode:
            raise OSError(f"tsp {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout
