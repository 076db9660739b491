"""Environments that are Pods, whoever creates those."""

import functools
import hashlib
import os
import socket
import threading
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from nni_airflow.config.fields import MASK
from nni_airflow.config.training_service import Role
from nni_airflow.platforms.base import ServiceContext, folder_of
from nni_airflow.platforms.booting import python_command
from nni_airflow.platforms.cluster import ClusterService
from nni_airflow.platforms.kubernetes import manifests
from nni_airflow.platforms.kubernetes.config import PodsBlock
from nni_airflow.platforms.kubernetes.container_folder import BOOTSTRAP, ContainerFolder, Pipe
from nni_airflow.platforms.kubernetes.diagnosis import diagnose, gates_of, is_running, latest_event
from nni_airflow.platforms.kubernetes.manifests import (
    EVENT,
    POD,
    SECRET,
    Kind,
    Manifest,
    PodPlan,
    build_pod,
    build_secret,
    claims_of,
    from_field,
    from_secret,
    registry_logins,
)
from nni_airflow.platforms.kubernetes.policies import let_sidecars_follow, put_in_queue, restrict
from nni_airflow.runner.messages import (
    ADDRESS_VARIABLE,
    ENCODED_VARIABLES,
    INDEX_VARIABLE,
    ROLE_VARIABLE,
    RUNNER,
    RunnerState,
    Status,
)
from nni_airflow.runner.signing import Signer
from nni_airflow.transport.storage import SharedFolder, Storage

if TYPE_CHECKING:
    from nni_airflow.platforms.kubernetes.api import Namespace

RUN_LABEL, ENVIRONMENT_LABEL = "nni-airflow/run", "nni-airflow/environment"
_INSTALLED = "installed"
_EXPLANATION_LIFETIME = 3.0
_SLACK = 10  # beyond the trials' grace period, for the runner's own end

Pods = dict[str, list[Manifest]]


class PodsService(ClusterService[Pods]):
    """Without a share that Airflow has mounted, each environment's site is in its first Pod."""

    block: PodsBlock
    kind: Kind
    container: str
    is_queued_as_a_job = False
    """Whether Kueue knows its kind. If not, Kueue holds back its Pods."""

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context)
        self.checkpoints = f"{self.root_on_nodes}-checkpoints" if self.block.storage else None
        self._api: Namespace | None = None
        self._sites: dict[str, ContainerFolder] = {}
        self._explanations: dict[str, tuple[float, Status]] = {}
        self._mutex = threading.Lock()

    @abstractmethod
    def workloads(self, environment: str) -> list[Manifest]:
        """The objects of `kind` that bring the environment's Pods about."""

    @abstractmethod
    def first_pod(self, environment: str) -> str:
        """The name of rank 0's Pod."""

    @abstractmethod
    def explain_missing(self, environment: str, pods: list[Manifest]) -> Status:
        """Why it has fewer Pods than nodes."""

    @property
    def api(self) -> "Namespace":
        from nni_airflow.platforms.kubernetes.api import Namespace  # it imports Airflow, which takes seconds

        with self._mutex:
            self._api = self._api or Namespace(self.block.conn_id, self.block.namespace)
        return self._api

    def name_of(self, environment: str) -> str:
        return f"nni-{self.context.experiment_id}-{hashlib.sha256(environment.encode()).hexdigest()[:8]}"

    def metadata(self, environment: str) -> Manifest:
        namespace = {"namespace": self.block.namespace} if self.block.namespace else {}
        return {"name": self.name_of(environment), **namespace, "labels": self._labels(environment)}

    def queued(self, how: str) -> Status:
        queue = f"in the Kueue queue {self.block.queue_name}" if self.block.queue_name else "to be admitted"
        return Status(RunnerState.STARTING, f"waiting {queue} ({how})", is_queued=True)

    def pod(self, environment: str, role: Role, index: str | Manifest, **variables: str | Manifest) -> Manifest:
        secret = self.name_of(environment)
        env = {**variables, ROLE_VARIABLE: role.name, INDEX_VARIABLE: index}
        env[ADDRESS_VARIABLE] = from_field("status.podIP")
        if ENCODED_VARIABLES in self._secret_keys:
            env[ENCODED_VARIABLES] = from_secret(secret, ENCODED_VARIABLES)
        plan = PodPlan(
            role,
            self.container,
            ["sh", "-c", self.boot(environment)],
            env,
            mounts=claims_of(self.job)
            | {self.block.mount_points.on_nodes: manifests.volume(self.block.storage, secret)},
            labels=self._labels(environment),
            pull_secret=secret if ".dockerconfigjson" in self._secret_keys else None,
            grace_period=self.context.sweep.stop_grace_period + _SLACK,
        )
        template = self.block.pod_template
        if account := self.block.service_account_name:
            template = template | {"spec": template.get("spec", {}) | {"serviceAccountName": account}}
        pod = build_pod(plan, template)
        let_sidecars_follow(pod)
        if self.block.pod_security:
            restrict(pod)
        if self.block.queue_name and not self.is_queued_as_a_job:
            put_in_queue(pod, self.block.queue_name, self.name_of(environment), len(self.nodes))
        return pod

    def node_variables(self) -> dict[str, str]:
        return super().node_variables() | self.torch_variables()

    def manifests(self, environment: str) -> list[Manifest]:
        secret = build_secret(self.metadata(environment), dict.fromkeys(self._secret_keys, MASK))
        return [*self.workloads(environment), *([secret] if self._secret_keys else [])]

    def submit(self, environment: str, encoded_variables: str) -> None:
        content = {ENCODED_VARIABLES: encoded_variables} | manifests.credentials(self.block.storage)
        if ".dockerconfigjson" in self._secret_keys:
            content |= registry_logins(self.block_with_secrets().job)
        for workload in self.workloads(environment):
            self.api.create(self.kind, workload)
        if self._secret_keys:
            # It comes last so that it has owners from the start. The cluster removes it with them, whatever we do.
            owners = [
                {"apiVersion": self.kind.api_version, "kind": self.kind.name}
                | {key: owner["metadata"][key] for key in ("name", "uid")}
                for owner in self.find(self.kind, environment)
            ]
            if owners:
                self.api.create(SECRET, build_secret(self.metadata(environment) | {"ownerReferences": owners}, content))

    def list_workloads(self) -> Pods:
        pods = defaultdict(list)
        for pod in self.api.find(POD, labelSelector=f"{RUN_LABEL}={self.context.experiment_id}"):
            pods[pod["metadata"]["labels"].get(ENVIRONMENT_LABEL)].append(pod)
        return dict(pods)

    def workload_status(self, environment: str, listing: Pods) -> Status:
        pods = listing.get(environment, [])
        status = diagnose(pods, self.container)
        if not status.has_ended and (gates := [gate["name"] for pod in pods for gate in gates_of(pod)]):
            return self.queued(f"gated by {gates[0]}")
        if status.reason or (status.state == RunnerState.READY and len(pods) >= len(self.nodes)):
            return status
        asked, explanation = self._explanations.get(environment, (None, status))
        if asked is None or time.monotonic() - asked > _EXPLANATION_LIFETIME or environment in self._has_run:
            if len(pods) < len(self.nodes):
                explanation = self.explain_missing(environment, pods)
            else:
                late = next(pod for pod in pods if not is_running(pod, self.container))
                explanation = Status(
                    RunnerState.STARTING, f"waiting for its Pod to start{self.warning_about(late['metadata']['name'])}"
                )
            self._explanations[environment] = time.monotonic(), explanation
        return explanation

    def cancel(self, environment: str) -> None:
        for workload in self.workloads(environment):
            self.api.delete(self.kind, workload["metadata"]["name"])
        # On a node that has died, a Pod stays until the cluster gives the node up.
        deadline, pause = time.monotonic() + self.context.sweep.stop_grace_period + 2 * _SLACK, 0.05
        with suppress(PermissionError):
            while self._listing()[1].get(environment) and time.monotonic() < deadline:
                time.sleep(pause := min(pause * 1.5, 1))
        if site := self._sites.pop(environment, None):
            site.close()

    def find(self, kind: Kind, environment: str) -> list[Manifest]:
        labels = ",".join(f"{name}={value}" for name, value in self._labels(environment).items())
        return self.api.find(kind, labelSelector=labels)

    def warning_about(self, name: str) -> str:
        """What the cluster's events say against an object, in brackets."""
        try:
            return latest_event(self.api.find(EVENT, fieldSelector=f"involvedObject.name={name}"))
        except OSError as error:
            return f" (its events cannot be read: {error})"

    def site_of(self, environment: str) -> Storage:
        return self.site or self._pod_folder(environment)

    @property
    def _has_one_user(self) -> bool:
        """Whether one user does all the reading and writing, so that the run's folder can be closed to others."""
        user = self.block.run_as_user
        return user == os.geteuid() if self.site else user is not None or len({role.image for role in self.roles}) == 1

    def install(self, environment: str) -> None:
        if isinstance(self.site, SharedFolder) and self._has_one_user:
            self.site.make_private()
        super().install(environment)

    def disconnect(self) -> None:
        for site in list(self._sites.values()):
            site.close()
        if self._api:
            self._api.close()

    def dial(self, environment: str, port: int) -> socket.socket:
        return self._pod_folder(environment).dial(port)

    def _runner_status(self, environment: str, seen: Status) -> Status | None:
        if self.site:
            return super()._runner_status(environment, seen)
        if seen.state != RunnerState.READY:
            return None
        try:
            return super()._runner_status(environment, seen) or self._install_if_new(environment)
        except PermissionError as error:
            if error.errno:  # it is about a file, and not the cluster's own refusal
                raise
            return Status(RunnerState.FAILED, str(error))
        except FileNotFoundError:  # it has just ended, and the next listing will say how
            return None

    def _install_if_new(self, environment: str) -> Status | None:
        """Whoever first sees the Pod running gives it its files."""
        was_installed = self._read_marker(environment, _INSTALLED) is not None
        if self.site_of(environment).read(f"{folder_of(environment)}/{RUNNER}") is None:
            if was_installed:
                return Status(RunnerState.LOST, "its Pod was replaced") if self._is_reachable(environment) else None
            self.install(environment)
            self._write_marker(environment, _INSTALLED)
        return None

    def _pod_folder(self, environment: str) -> ContainerFolder:
        with self._mutex:
            connect = functools.partial(self._reach, environment)
            return self._sites.setdefault(
                environment, ContainerFolder(connect, self.root_on_nodes, is_private=self._has_one_user)
            )

    def _reach(self, environment: str) -> Pipe:
        if not self._is_reachable(environment):
            raise FileNotFoundError(f"the Pod {self.first_pod(environment)} is not running")
        return self.api.execute(self.first_pod(environment), self.container, python_command(BOOTSTRAP))

    def _is_reachable(self, environment: str) -> bool:
        pods: Sequence[Manifest] = self._listing()[1].get(environment, ())
        first = self.first_pod(environment)
        return any(pod["metadata"]["name"] == first and is_running(pod, self.container) for pod in pods)

    def _check_access(self) -> None:
        """Nor anything that could not be removed."""
        super()._check_access()
        self.api.delete(self.kind, f"nni{self.context.experiment_id}", dryRun="All")

    def _signed(self, environment: str, name: str, data: bytes) -> bytes:
        """Without a share or variables, a Pod gets no Secret, and so no key."""
        has_a_key = ENCODED_VARIABLES in self._secret_keys
        return super()._signed(environment, name, data) if has_a_key else Signer("", environment).sign(name, data)

    def _labels(self, environment: str) -> dict[str, str]:
        own = {RUN_LABEL: self.context.experiment_id, ENVIRONMENT_LABEL: environment}
        return {"app.kubernetes.io/managed-by": "nni-airflow", **own}

    @functools.cached_property
    def _secret_keys(self) -> list[str]:
        has_variables = self.block.storage or self.context.sweep.env or (self.job and self.job.secrets)
        return [
            *([ENCODED_VARIABLES] if has_variables else []),
            *manifests.credential_keys(self.block.storage),
            *(registry_logins(self.job) if self.job else ()),
        ]
