"""Environments that are jobs of an OpenPAI cluster. Files and messages pass through a share that both mount."""

import hashlib
import math
import shlex
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from nni_airflow.config.fields import MASK
from nni_airflow.platforms.base import ServiceContext
from nni_airflow.platforms.cluster import ClusterService
from nni_airflow.platforms.cluster_config import masked_job
from nni_airflow.platforms.openpai.config import OpenpaiBlock
from nni_airflow.runner.messages import (
    ADDRESS_VARIABLE,
    ENCODED_VARIABLES,
    INDEX_VARIABLE,
    ROLE_VARIABLE,
    RunnerState,
    Status,
)

if TYPE_CHECKING:
    from nni_airflow.hooks.openpai import OpenPaiHook

Json = dict[str, Any]

_SECRET = "nniAirflowVariables"
_OUT_OF_MEMORY = -1200


class OpenpaiService(ClusterService[dict[str, Json]]):
    block: OpenpaiBlock
    listing_lifetime = 5.0  # a user may list 120 times a minute, over all sweeps. Readiness shows on the share

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context)
        self.checkpoints = f"{self.root_on_nodes}-checkpoints"
        self._hook: OpenPaiHook | None = None
        self._warnings: dict[str, tuple[float, str]] = {}
        self._mutex = threading.Lock()

    def manifests(self, environment: str) -> list[Json]:
        return [masked_job(self._job(environment, self.block, "masked"))]

    def submit(self, environment: str, encoded_variables: str) -> None:
        self._api().submit_job(self._job(environment, self._with_secrets(), encoded_variables))

    def list_workloads(self) -> dict[str, Json]:
        return {job["name"]: job for job in self._api().list_jobs(keyword=f"nni_{self.context.experiment_id}_")}

    def workload_status(self, environment: str, listing: dict[str, Json]) -> Status:
        job = listing.get(self._name_of(environment))
        if not job:  # the list is served from a database that lags
            return Status(RunnerState.STARTING, "waiting for OpenPAI to list its job")
        if "status" not in job:  # once for each listing, since the details cost a call
            job["status"] = self._explain(job)
        status: Status = job["status"]
        return status

    def cancel(self, environment: str) -> None:
        self._api().stop_job(self._name_of(environment))

    def disconnect(self) -> None:
        if self._hook:
            self._hook.close()

    def _explain(self, job: Json) -> Status:
        name, state, details = job["name"], job["state"], ""
        if state == "RUNNING":
            self._warnings.pop(name, None)
            return Status(RunnerState.READY)
        if state in ("WAITING", "UNKNOWN"):
            return Status(RunnerState.STARTING, f"waiting for OpenPAI to run the job {name}{self._warning(name)}")
        if state != "FAILED":
            return Status(RunnerState.LOST, f"the job {name} is {state}")
        spec: Json = {}
        with suppress(OSError):
            status = self._api().get_job(name)["jobStatus"]
            spec, messages = status.get("appExitSpec") or {}, status.get("appExitMessages") or {}
            account = [
                spec.get("phrase"),
                spec.get("reason"),
                messages.get("container") or status["appExitDiagnostics"],
            ]
            details = f" ({': '.join(part.strip()[-1500:] for part in account if part)})"
        is_permanent = "PERMANENT" in str(spec.get("behavior"))
        end = (
            RunnerState.EXHAUSTED
            if job["appExitCode"] == _OUT_OF_MEMORY
            else RunnerState.FAILED
            if is_permanent
            else RunnerState.LOST
        )
        return Status(end, f"the job {name} failed with code {job['appExitCode']}{details}")

    def _warning(self, name: str) -> str:
        asked, warning = self._warnings.get(name, (-math.inf, ""))
        if time.monotonic() - asked > max(self.listing_lifetime, len(self._warnings)):  # a call a second, at most
            with suppress(OSError):
                events = sorted(self._api().get_warnings(name), key=lambda event: event["lastTimestamp"])
                warning = "".join(f" ({event['reason']}: {event['message']})" for event in events[-1:])
            self._warnings[name] = time.monotonic(), warning
        return warning

    def _name_of(self, environment: str) -> str:
        return f"nni_{self.context.experiment_id}_{hashlib.sha256(environment.encode()).hexdigest()[:8]}"

    def _job(self, environment: str, block: OpenpaiBlock, encoded_variables: str) -> Json:
        """The user's job, or a plain one, with a runner in place of each role's commands."""
        job = dict(block.openpai_config or self._plain_job())
        job.pop("deployments", None)  # they are part of each trial's command
        defaults = {key: value for key, value in job.get("defaults", {}).items() if key != "deployment"}
        if block.virtual_cluster:
            defaults["virtualCluster"] = block.virtual_cluster
        storages = job.get("extras", {}).get("storages", [])
        if block.storage_config_name not in [storage["name"] for storage in storages]:
            storages = [*storages, {"name": block.storage_config_name}]
        once = {"taskRetryCount": 0, "completion": {"minFailedInstances": 1, "minSucceededInstances": -1}}
        roles = {
            name: role | once | {"commands": self._boot_commands(environment, name)}
            for name, role in job["taskRoles"].items()
        }
        return job | {
            "name": self._name_of(environment),
            "jobRetryCount": 0,
            "secrets": job.get("secrets", {}) | {_SECRET: encoded_variables},
            "taskRoles": roles,
            "defaults": defaults,
            "extras": job.get("extras", {}) | {"storages": storages},
        }

    def _plain_job(self) -> Json:
        (role,) = self.roles
        needs = {"cpu": role.cpu, "memoryMB": math.ceil(role.memory or 0), "gpu": role.gpus}
        return {
            "protocolVersion": 2,
            "name": "",
            "type": "job",
            "prerequisites": [{"type": "dockerimage", "name": "docker_image_0", "uri": role.image}],
            "taskRoles": {role.name: {"instances": 1, "dockerImage": "docker_image_0", "resourcePerInstance": needs}},
        }

    def _boot_commands(self, environment: str, role: str) -> list[str]:
        variables = {
            ROLE_VARIABLE: role,
            INDEX_VARIABLE: '"$PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX"',
            ADDRESS_VARIABLE: '"$PAI_CURRENT_CONTAINER_IP"',
            ENCODED_VARIABLES: f"<% $secrets.{_SECRET} %>",
        }
        exports = [f"export {name}={value}" for name, value in variables.items()]
        return [*exports, f"exec sh -c {shlex.quote(self.boot(environment))}"]

    def _with_secrets(self) -> OpenpaiBlock:
        """The stored block, unless it has something masked."""
        block: OpenpaiBlock = self.block_with_secrets() if MASK in self.block.model_dump_json() else self.block
        return block

    def _api(self) -> "OpenPaiHook":
        from nni_airflow.hooks.openpai import OpenPaiHook  # it imports Airflow, which takes seconds

        with self._mutex:
            if not self._hook:
                block = self._with_secrets()
                token = block.token.get_secret_value() if block.token else None
                self._hook = OpenPaiHook(block.conn_id, host=block.host, username=block.username, token=token)
            return self._hook
