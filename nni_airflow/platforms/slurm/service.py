"""Environments that are jobs of Slurm. Files and messages pass through the cluster's shared file system."""

import functools
import math
import os
import re
import shlex
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nni_airflow.platforms.sdk import (
    ClusterService,
    Folder,
    InputError,
    RunnerState,
    ServiceContext,
    Share,
    SshHost,
    Status,
    Storage,
)
from nni_airflow.platforms.slurm.clients import Client, LocalClient, SshClient
from nni_airflow.platforms.slurm.config import SlurmBlock, seconds_of

_OUTPUT, _SUBMISSION = "slurm.out", "submission"
_LISTED = re.compile(r"^(\d+)\|(\w+)\|([^|]*)\|([^|]*)\|([\w-]+)\|(.*)$", re.M)
_FORMAT = "%i|%T|%L|%P|%j|%r"
_RUNS = ("RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "STAGE_OUT")
_WAITS = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
# Slurm accepts these jobs, and then keeps them in the queue for ever.
_NEVER_RUNS = re.compile(
    r"PartitionTimeLimit|BadConstraints|DependencyNeverSatisfied|MaxMemPerLimit|(Account|QOS)NotAllowed|"
    r"InvalidQOS|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+"
)
_ANSWER_MAY_BE_LOST = re.compile(r"timed out|Zero Bytes|link dropped|Connection reset|did not run", re.I)
_SOONEST_POLL, _LOOKS_FOR_A_LOST_JOB, _WAIT_FOR_ANOTHER = 5.0, 6, 150.0
_UNTIL_A_PRECISE_REASON = 180.0  # PartitionConfig comes first, also for a partition that is only down
_KILL_WAIT = 25  # Slurm's default of 30 s between SIGTERM and SIGKILL, less the runner's own end


class Job(NamedTuple):
    id: str
    state: str
    time_left: str
    partition: str
    name: str
    reason: str


class SlurmService(ClusterService[dict[str, Job]]):
    block: SlurmBlock
    site: Storage

    def __init__(self, context: ServiceContext) -> None:
        self._host = SshHost.of_connection(conn_id) if (conn_id := getattr(context.block, "conn_id", None)) else None
        self._client: Client = SshClient(self._host) if self._host else LocalClient()
        self._last_submission = time.monotonic()
        self._misfit_since: dict[str, float] = {}
        super().__init__(context)
        if self.site is context.results:
            self.checkpoints = f"{self.root_on_nodes}/checkpoints"
        elif self.root_on_nodes.startswith("/"):
            self.checkpoints = f"{self.root_on_nodes}-checkpoints"

    @property
    def listing_lifetime(self) -> float:  # type: ignore[override]
        """The first polls after a submission come sooner, since they show a job that can never run."""
        return min(max(time.monotonic() - self._last_submission, _SOONEST_POLL), self.block.poll_interval)

    def share(self) -> Share:
        folder, run = self.block.work_directory, f"nni-{self.context.experiment_id}"
        if self._host:
            path = f"{re.sub(r'^~(?=/|$)', '.', folder or '.nni-airflow').rstrip('/')}/{run}"
            return Share(path, self._host.folder(path))
        site = Folder(Path(folder, run).expanduser()) if folder else self.context.results
        return Share(site.address().rstrip("/"), site)

    def check(self) -> None:
        if self.block.time and self.block.time <= self._warning_seconds:
            raise InputError(
                f"trainingService.time: with this stopGracePeriod, a job may be told to stop {self._warning_seconds}s "
                f"before its limit, which is only {self.block.time:g}s. Raise time, or lower stopGracePeriod to 25s."
            )
        if self._host:
            return
        if not shutil.which("sbatch"):
            raise InputError("trainingService: sbatch is not on the PATH here. Give connId, to use a login node.")
        if (folder := self.block.work_directory) and not os.path.isdir(os.path.expanduser(folder)):
            raise InputError(f"trainingService.workDirectory: {folder} is not a folder. Name one that all nodes see.")
        if not isinstance(self.site, Folder):
            raise InputError("trainingService: nodes cannot work in an object store. Give a shared workDirectory.")

    def manifests(self, environment: str) -> list[dict[str, Any]]:
        return [{"command": shlex.join(self._sbatch(environment)), "script": self._script(environment)}]

    def node_variables(self) -> dict[str, str]:
        return super().node_variables() | self.torch_variables()

    def submit(self, environment: str, encoded_variables: str) -> None:
        """Slurm would take one name twice, so only whoever creates a file calls sbatch, and only once."""
        path = f"environments/{environment}/{_SUBMISSION}"
        try:
            self.site.create(path, b"")
        except FileExistsError:
            deadline = time.monotonic() + _WAIT_FOR_ANOTHER
            while not self.site.read(path) and not self._is_listed(environment) and time.monotonic() < deadline:
                time.sleep(min(_SOONEST_POLL, self.block.poll_interval))
        else:
            self.site.write(f"environments/{environment}/{_OUTPUT}", b"")  # or other users could read it
            problem = self._call_sbatch(environment, encoded_variables)
            self.site.write(path, (f"refused: {problem}" if problem else "accepted").encode())
        self._last_submission = time.monotonic()
        verdict, _, problem = (self.site.read(path) or b"").decode().partition(": ")
        if verdict == "refused":
            raise OSError(problem)

    def list_workloads(self) -> dict[str, Job]:
        printed = self._client.call(["squeue", "--me", "--all", "--states=all", "--noheader", f"--format={_FORMAT}"])
        return {job.name: job for job in map(Job._make, _LISTED.findall(printed))}

    def workload_status(self, environment: str, listing: dict[str, Job]) -> Status:
        if not (job := listing.get(self._name(environment))):
            return Status(RunnerState.LOST, "Slurm no longer lists its job")
        left = None if (seconds := seconds_of(job.time_left)) is None else seconds - self._warning_seconds
        if job.state in _RUNS:
            return Status(RunnerState.READY, seconds_left=left)
        if job.state not in _WAITS:
            return self._end_of(environment, job)
        is_certain = "," not in job.partition  # or the reason may be that of only one of them
        if job.reason != "PartitionConfig":
            self._misfit_since.pop(job.id, None)
        elif time.monotonic() - self._misfit_since.setdefault(job.id, time.monotonic()) > _UNTIL_A_PRECISE_REASON:
            return _never_runs(job)
        if (is_certain and _NEVER_RUNS.fullmatch(job.reason)) or (
            job.reason == "PartitionNodeLimit" and self._is_too_wide(job)
        ):
            return _never_runs(job)
        reason = f"waiting in Slurm's queue as job {job.id}" + f" ({job.reason})" * (job.reason != "None")
        return Status(RunnerState.STARTING, reason, is_queued=True, seconds_left=left)

    def cancel(self, environment: str) -> None:
        self._client.call(["scancel", "--quiet", f"--name={self._name(environment)}"])

    def clear(self) -> None:
        if self._host:  # SFTP would take a round trip for each file
            self._client.call(["rm", "-rf", "--", self.root_on_nodes])
        else:
            super().clear()

    def disconnect(self) -> None:
        if self._host:
            self._host.close()

    def _name(self, environment: str) -> str:
        return f"nni-{self.context.experiment_id}-{environment}"

    @property
    def _warning_seconds(self) -> int:
        """How long before its limit a job may get its signal. Slurm may send that a minute early."""
        grace = self.context.sweep.stop_grace_period
        return math.ceil(grace) + 60 if grace > _KILL_WAIT else 0

    def _sbatch(self, environment: str) -> list[str]:
        """Options are arguments, since SBATCH_* variables would override lines of the script."""
        block, gpus, grace = self.block, self.most_gpus, math.ceil(self.context.sweep.stop_grace_period)
        values = {
            "partition": block.partition,
            "account": block.account,
            "qos": block.qos,
            "constraint": block.constraint,
            "time": block.time and math.ceil(block.time / 60),
            "nodes": block.nodes,
            "cpus-per-task": block.trial_cpu_number,
            "mem": block.trial_memory_size and f"{math.ceil(block.trial_memory_size)}M",
            "gres": gpus and ":".join(filter(None, ["gpu", block.gpu_type, str(gpus)])),
            "signal": self._warning_seconds and f"{'B:' * (block.nodes == 1)}TERM@{grace}",
            "job-name": self._name(environment),
            "output": f"{self.root_on_nodes}/environments/{environment}/{_OUTPUT}".replace("%", "%%"),
            "export": "ALL",
        }
        own = (f"--{name}={value}" for name, value in values.items() if value)
        return ["sbatch", "--parsable", "--no-requeue", *own, *block.options]

    def _script(self, environment: str) -> str:
        lines = ["#!/bin/bash"]
        if prologue := self.block.prologue:
            lines += ["type module &>/dev/null || { ours=$PATH; . /etc/profile; PATH=$ours:$PATH; }", "set -e"]
            lines += ["trap 'echo \"The prologue has failed in $PWD, at: $BASH_COMMAND\" >&2' EXIT", *prologue]
            lines += ["trap - EXIT", "set +e", 'cd "$SLURM_SUBMIT_DIR"']
        node = ["sh", "-c", f"export NNI_NODE_INDEX=${{SLURM_NODEID:-0}}\n{self.boot(environment)}"]
        if self.block.nodes > 1:
            # Other jobs may share its nodes, and so their ports.
            lines.append("export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000)); export PET_MASTER_PORT=$MASTER_PORT")
            cpus = [f"--cpus-per-task={self.block.trial_cpu_number}"] if self.block.trial_cpu_number else []
            tasks = [f"--ntasks={self.block.nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit=0", "--wait=60"]
            node = ["srun", *tasks, *cpus, "--export=ALL", *node]
        return "\n".join([*lines, f"exec {shlex.join(node)}", ""])

    def _call_sbatch(self, environment: str, encoded_variables: str) -> str | None:
        """Returns why there is no job. One that turns up even later is cancelled by its name."""
        variables = self.node_commands(environment, encoded_variables)[0].variables
        try:
            self._client.call(self._sbatch(environment), self._script(environment), variables)
        except OSError as error:
            for _ in range(_LOOKS_FOR_A_LOST_JOB if _ANSWER_MAY_BE_LOST.search(str(error)) else 0):
                time.sleep(min(_SOONEST_POLL, self.block.poll_interval))
                if self._is_listed(environment):
                    return None
            return str(error)
        return None

    def _is_listed(self, environment: str) -> bool:
        with suppress(OSError):
            return self._name(environment) in self.list_workloads()
        return False

    def _is_too_wide(self, job: Job) -> bool:
        """Slurm gives the same reason while nodes are down, which passes."""
        return all(not least <= self.block.nodes <= most for least, most in map(self._widths, job.partition.split(",")))

    @functools.cache  # noqa: B019
    def _widths(self, partition: str) -> tuple[int, int]:
        printed = self._client.call(["scontrol", "--oneliner", "show", "partition", partition])
        limits = {name: int(value) for name, value in re.findall(r"\b(MinNodes|MaxNodes|TotalNodes)=(\d+)", printed)}
        return limits.pop("MinNodes", 0), min(limits.values(), default=self.block.nodes)

    def _end_of(self, environment: str, job: Job) -> Status:
        ended = f"Slurm ended the job {job.id} as {job.state}"
        if job.state == "OUT_OF_MEMORY":
            return Status(RunnerState.EXHAUSTED, f"{ended}. Raise trialMemorySize")
        if job.state == "FAILED" and (seconds_of(job.time_left) or math.inf) <= self._warning_seconds:
            ended += ", as its time limit was near"
        if job.state not in ("FAILED", "COMPLETED") or self.read_status(environment):
            return Status(RunnerState.LOST, ended)
        printed = (self.site.read(f"environments/{environment}/{_OUTPUT}", -1000) or b"").decode(errors="replace")
        advice = (
            f"It printed nothing. Do its nodes see {self.root_on_nodes}? If not, give a workDirectory that they see."
        )
        return Status(
            RunnerState.FAILED, f"{ended} ({job.reason}) before its runner began. {printed.strip() or advice}"
        )


def _never_runs(job: Job) -> Status:
    fix = "Ask for less, or for another partition, account or QOS."
    return Status(RunnerState.FAILED, f"Slurm will never run the job {job.id}: {job.reason}. {fix}")
