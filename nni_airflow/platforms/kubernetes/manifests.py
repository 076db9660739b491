"""Builds Kubernetes objects. Nothing here contacts a cluster."""

import copy
import json
import math
import re
import subprocess
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nni_airflow.config.openpai_job import Job
from nni_airflow.config.training_service import Role
from nni_airflow.platforms.base import StartError
from nni_airflow.platforms.kubernetes.config import ClusterStorage, framework_name

Manifest = dict[str, Any]

_AZURE_KEYS = ["azurestorageaccountname", "azurestorageaccountkey"]


class Kind(NamedTuple):
    api_version: str
    name: str

    @property
    def prefix(self) -> str:
        return f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    def make(self, metadata: Manifest, **content: Any) -> Manifest:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **content}


POD, SECRET, EVENT = Kind("v1", "Pod"), Kind("v1", "Secret"), Kind("v1", "Event")
FRAMEWORK = Kind("frameworkcontroller.microsoft.com/v1", "Framework")


@dataclass
class PodPlan:
    """What one role's Pods need, beyond the user's template."""

    role: Role
    container: str
    command: list[str]
    env: dict[str, str | Manifest] = field(default_factory=dict)
    """A value, or the source of one."""
    mounts: dict[str, Manifest] = field(default_factory=dict)
    """A named volume for each path."""
    labels: dict[str, str] = field(default_factory=dict)
    pull_secret: str | None = None
    grace_period: float | None = None


def build_pod(plan: PodPlan, template: Manifest) -> Manifest:
    """A Pod's `metadata` and `spec`. The template's first container is the one that runs trials."""
    given, spec = copy.deepcopy(template.get("metadata", {})), copy.deepcopy(template.get("spec", {}))
    container = (spec.get("containers") or [{}])[0]
    container.pop("args", None)
    container |= {"name": plan.container, "command": list(map(_literal, plan.command))}
    container |= {
        "image": plan.role.image or container.get("image"),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    container.pop("terminationMessagePath", None)
    _add_resources(container.setdefault("resources", {}), plan.role)
    env = dict(plan.env)
    has_device = any("/" in resource for resource in container["resources"].get("limits", ()))
    if not has_device and "NVIDIA_VISIBLE_DEVICES" not in [entry["name"] for entry in container.get("env", ())]:
        env["NVIDIA_VISIBLE_DEVICES"] = "none"  # CUDA images ask for every GPU of the node
    container["env"] = [*(entry for entry in container.get("env", ()) if entry["name"] not in env), *_variables(env)]
    size = {"sizeLimit": f"{math.ceil(plan.role.shared_memory)}Mi"} if plan.role.shared_memory else {}
    mounts = {"/dev/shm": {"name": "dshm", "emptyDir": {"medium": "Memory", **size}}, **plan.mounts}
    taken = {mount.get("mountPath") for mount in container.setdefault("volumeMounts", [])}
    for path, volume in mounts.items():
        if path not in taken:
            container["volumeMounts"].append({"name": volume["name"], "mountPath": path})
            spec.setdefault("volumes", []).append(volume)
    spec |= {"containers": [container, *spec.get("containers", [])[1:]], "restartPolicy": "Never"}
    spec.setdefault("automountServiceAccountToken", "serviceAccountName" in spec)
    if plan.grace_period is not None:
        spec.setdefault("terminationGracePeriodSeconds", math.ceil(plan.grace_period))
    if plan.pull_secret:
        spec.setdefault("imagePullSecrets", []).append({"name": plan.pull_secret})
    metadata = {"labels": given.get("labels", {}) | plan.labels, "annotations": given.get("annotations")}
    return {"metadata": {key: value for key, value in metadata.items() if value}, "spec": spec}


def _add_resources(resources: Manifest, role: Role) -> None:
    amounts = {
        "cpu": role.cpu and f"{math.ceil(role.cpu * 1000)}m".replace("000m", ""),
        "memory": role.memory and f"{math.ceil(role.memory)}Mi",
        "nvidia.com/gpu": role.gpus and str(role.gpus),
        "rdma/hca": role.infiniband and "1",
    }
    for name, amount in amounts.items():
        for side in ("requests", "limits") if amount else ():
            resources.setdefault(side, {})[name] = amount


def _variables(env: Mapping[str, str | Manifest]) -> Iterable[Manifest]:
    for name, value in env.items():
        yield {"name": name, "value": _literal(value)} if isinstance(value, str) else {"name": name, "valueFrom": value}


def _literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` and `$$` in a command and in a variable's value."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def from_field(path: str) -> Manifest:
    return {"fieldRef": {"fieldPath": path}}


def from_secret(name: str, key: str) -> Manifest:
    return {"secretKeyRef": {"name": name, "key": key}}


def framework_role(role: Role, failed: int, succeeded: int, task: Manifest) -> Manifest:
    return {
        "name": framework_name(role.name),
        "taskNumber": role.count,
        "frameworkAttemptCompletionPolicy": {"minFailedTaskCount": failed, "minSucceededTaskCount": succeeded},
        "task": task,
    }


def retry_policy(count: int | None) -> Manifest:
    """Under a fancy policy, faults that are known to pass are retried free of charge. None never retries."""
    return {"fancyRetryPolicy": count is not None, "maxRetryCount": count or 0}


def claims_of(job: Job | None) -> dict[str, Manifest]:
    """Each of an OpenPAI job's storages is a claim of that name."""
    return {
        storage.mount_path or f"/mnt/{storage.name}": {
            "name": f"{storage.name}-volume",
            "persistentVolumeClaim": {"claimName": storage.name},
        }
        for storage in (job.extras.storages if job else ())
    }


def registry_logins(job: Job) -> dict[str, str]:
    """The content of a pull Secret for the job's images; nothing if none has `auth`."""
    logins = {}
    for auth in filter(None, (job.image_of(role).auth for role in job.task_roles)):
        user, password = job.with_secrets(auth.username or ""), job.with_secrets(auth.password or "")
        registry = job.with_secrets(auth.registryuri or "https://index.docker.io/v1/")
        logins[registry] = {"auth": b64encode(f"{user}:{password}".encode()).decode()}
    return {".dockerconfigjson": json.dumps({"auths": logins})} if logins else {}


def build_secret(metadata: Manifest, content: dict[str, str]) -> Manifest:
    """One Secret serves for variables, for a volume and for pulling images, since each reads only its own keys."""
    kind = "kubernetes.io/dockerconfigjson" if ".dockerconfigjson" in content else "Opaque"
    return SECRET.make(metadata, type=kind, immutable=True, stringData=content)


def volume(storage: ClusterStorage | None, own_secret: str) -> Manifest:
    source: Manifest
    if not storage:
        source = {"emptyDir": {}}
    elif storage.storage_type == "pvc":
        source = {"persistentVolumeClaim": {"claimName": storage.claim_name}}
    elif storage.storage_type == "nfs":
        source = {"nfs": {"server": storage.server, "path": storage.path}}
    else:
        source = {"azureFile": {"secretName": storage.secret_name or own_secret, "shareName": storage.azure_share}}
    return {"name": "nni-vol", **source}


def credential_keys(storage: ClusterStorage | None) -> list[str]:
    return _AZURE_KEYS if storage and storage.storage_type == "azureStorage" and not storage.secret_name else []


def credentials(storage: ClusterStorage | None) -> dict[str, str]:
    """As under NNI, an Azure share's key comes from Key Vault, through the login of the `az` command."""
    if not storage or not credential_keys(storage):
        return {}
    where = [f"--vault-name={storage.key_vault_name}", f"--name={storage.key_vault_key}"]
    fix = "Install the Azure CLI and log in, or give storage.secretName."
    try:
        command = ["az", "keyvault", "secret", "show", *where, "--query=value", "--output=tsv"]
        key = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout.strip()
    except subprocess.CalledProcessError as error:
        raise StartError(f"az could not read the share's key: {error.stderr.strip()[-500:]} {fix}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StartError(f"az could not read the share's key: {error}. {fix}") from None
    return dict(zip(_AZURE_KEYS, [str(storage.azure_account), key], strict=True))
