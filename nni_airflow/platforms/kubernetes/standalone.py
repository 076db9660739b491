"""Turns an OpenPAI job into a Framework that needs no OpenPAI installation."""

import hashlib
import re

from nni_airflow.config.openpai_job import Job
from nni_airflow.config.training_service import Role
from nni_airflow.errors import InputError
from nni_airflow.platforms.kubernetes import pai_variables
from nni_airflow.platforms.kubernetes.config import check_framework_names, framework_name
from nni_airflow.platforms.kubernetes.manifests import (
    FRAMEWORK,
    Manifest,
    PodPlan,
    build_pod,
    build_secret,
    claims_of,
    framework_role,
    from_secret,
    registry_logins,
    retry_policy,
)
from nni_airflow.runner.system import shell

_BARRIER = "/mnt/frameworkbarrier"
_SECRET_TAG = re.compile(r"<% \$(secrets\.\S+) %>")
_NOT_FOUND_IS_PERMANENT = "trap '[ $? != 127 ] || exit 210' EXIT\n"  # 210 tells FrameworkController not to retry


class Conversion:
    def __init__(self, job: Job, user: str) -> None:
        check_framework_names(list(job.task_roles))
        self._job, self._user = job, user
        self._name = hashlib.md5(f"{user}~{job.name}".encode(), usedforsecurity=False).hexdigest()  # as OpenPAI's
        self._logins = registry_logins(job)
        self._secrets: dict[str, str] = {}
        roles = [self._role(role) for role in job.roles()]
        gpus = sum(role.count * role.gpus for role in job.roles())
        self.framework = FRAMEWORK.make(
            {"name": self._name, "annotations": {"jobName": job.name, "userName": user, "totalGpuNumber": str(gpus)}},
            spec={"executionType": "Start", "retryPolicy": retry_policy(job.job_retry_count), "taskRoles": roles},
        )
        content = self._secrets | self._logins
        self.secret = build_secret({"name": self._name}, content) if content else None

    def _role(self, role: Role) -> Manifest:
        job, own = self._job, self._job.task_roles[role.name]
        retries = retry_policy(None if job.extras.gang_allocation else own.task_retry_count)
        task = {"retryPolicy": retries, "podGracefulDeletionTimeoutSec": 600, "pod": self._pod(role)}
        return framework_role(role, own.min_failed, own.min_succeeded, task)

    def _pod(self, role: Role) -> Manifest:
        job = self._job
        entrypoint, secrets = self._entrypoint(role.name)
        plan = PodPlan(role, "app", [], pai_variables.of_role(job, role.name, self._user) | secrets)
        plan.pull_secret = self._name if self._logins else None
        plan.mounts = claims_of(job)
        template: Manifest = {}
        tasks = sum(other.count for other in job.roles())
        peers = f"FB_{framework_name(role.name).upper()}_IPS=$PAI_CURRENT_CONTAINER_IP\n" if tasks == 1 else ""
        if tasks > 1 and job.extras.gang_allocation:
            plan.mounts[_BARRIER] = {"name": "frameworkbarrier", "emptyDir": {}}
            barrier = {"name": "frameworkbarrier", "image": "frameworkcontroller/frameworkbarrier:v1.0.0"}
            barrier_mount = {"volumeMounts": [{"name": "frameworkbarrier", "mountPath": _BARRIER}]}
            template = {"spec": {"serviceAccountName": "frameworkbarrier", "initContainers": [barrier | barrier_mount]}}
            peers = f". {_BARRIER}/injector.sh\n"
        script = f"{peers}{pai_variables.preamble(job)}{_NOT_FOUND_IS_PERMANENT}set -euo pipefail\n{entrypoint}\n"
        plan.command = ["bash", "-c", script]
        return build_pod(plan, template)

    def _entrypoint(self, role: str) -> tuple[str, dict[str, Manifest]]:
        """With variables in place of secrets, and where those come from."""
        parts = _SECRET_TAG.split(self._job.entrypoint(role))
        try:
            command, names = shell.compose(parts[::2], ["0"] * len(parts[1::2]))
        except shell.CommandError as error:
            raise InputError(f"taskRoles.{role}.commands: {error}") from None
        sources = {}
        for name, path in zip(names, parts[1::2], strict=True):
            key = f"{role}.{name}"
            self._secrets[key] = self._job.secret(tuple(path.split(".")))
            sources[name] = from_secret(self._name, key)
        return command, sources
