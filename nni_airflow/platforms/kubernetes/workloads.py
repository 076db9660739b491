"""The ways to come by Pods: to create them, or to have an operator do it."""

from typing import Any

from nni_airflow.config.training_service import Role
from nni_airflow.platforms.base import ServiceContext
from nni_airflow.platforms.kubernetes import pai_variables
from nni_airflow.platforms.kubernetes.config import PATCHABLE, KubeflowBlock, framework_name
from nni_airflow.platforms.kubernetes.diagnosis import from_account
from nni_airflow.platforms.kubernetes.manifests import (
    FRAMEWORK,
    POD,
    Kind,
    Manifest,
    framework_role,
    from_field,
    retry_policy,
)
from nni_airflow.platforms.kubernetes.policies import QUEUE_LABEL
from nni_airflow.platforms.kubernetes.service import PodsService
from nni_airflow.runner.messages import RunnerState, Status

_FIRST_FRAMEWORK_PORT = 4000  # NNI's
_KEPT_WHEN_FINISHED = 3600
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


class KubernetesService(PodsService):
    kind, container = POD, "trial"

    def workloads(self, environment: str) -> list[Manifest]:
        pods = []
        for index in range(len(self.nodes)):
            pod = self.pod(environment, self.roles[0], str(index))
            name = {"name": f"{self.name_of(environment)}-{index}"}
            pods.append(POD.make(self.metadata(environment) | name | pod["metadata"], spec=pod["spec"]))
        return pods

    def first_pod(self, environment: str) -> str:
        return f"{self.name_of(environment)}-0"

    def explain_missing(self, environment: str, pods: list[Manifest]) -> Status:
        present = {pod["metadata"]["name"] for pod in pods}
        names = (f"{self.name_of(environment)}-{index}" for index in range(len(self.nodes)))
        gone = next(name for name in names if name not in present)
        return Status(RunnerState.LOST, f"the Pod {gone} was deleted{self.warning_about(gone)}")


class _OperatedService(PodsService):
    """The platform's retries are turned off: the dispatcher reruns a trial itself, as a new attempt."""

    def conclusion(self, workload: Manifest) -> str | None:
        """The operator's account of its end, or of a Pod's, if there has been one."""
        for condition in workload.get("status", {}).get("conditions", ()):
            if condition["type"] in ("Succeeded", "Complete", "Failed") and condition["status"] == "True":
                return f"{condition.get('reason')}: {condition.get('message')}"
        return None

    def explain_missing(self, environment: str, pods: list[Manifest]) -> Status:
        name = self.name_of(environment)
        for workload in self.find(self.kind, environment):
            if account := self.conclusion(workload):
                return from_account(account, f"the {self.kind.name} {name}")
            if workload["spec"].get("runPolicy", workload["spec"]).get("suspend"):
                return self.queued(f"the {self.kind.name} {name} is suspended")
            why = self.warning_about(name) or self._refusal(environment)
            return Status(RunnerState.STARTING, f"waiting for the operator to make the Pods of {name}{why}")
        return Status(RunnerState.LOST, f"the {self.kind.name} {name} was deleted")

    def job_metadata(self, environment: str) -> Manifest:
        metadata, queue = self.metadata(environment), self.block.queue_name
        return metadata | {"labels": metadata["labels"] | {QUEUE_LABEL: queue}} if queue else metadata

    def _refusal(self, environment: str) -> str:
        """FrameworkController keeps it to itself when a Pod is refused, so ask as it does."""
        pod = self.pod(environment, self.roles[0], "0")
        try:
            self.api.create(POD, POD.make(self.metadata(environment) | pod["metadata"], spec=pod["spec"]), dryRun="All")
        except (PermissionError, ConnectionError):
            pass
        except OSError as error:
            return f" ({error})"
        return ""


class KubeflowService(_OperatedService):
    block: KubeflowBlock
    is_queued_as_a_job = True

    @classmethod
    def for_block(cls, context: ServiceContext) -> list[Any]:
        assert isinstance(context.block, KubeflowBlock)
        return [(TrainerService if context.block.operator == "trainer" else cls)(context)]

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context)
        if self.block.operator == "pytorch-operator":
            self.kind, self.container = Kind("kubeflow.org/v1", "PyTorchJob"), "pytorch"
            self._replicas, self._types = "pytorchReplicaSpecs", {"master": "Master", "worker": "Worker"}
        else:
            self.kind, self.container = Kind("kubeflow.org/v1", "TFJob"), "tensorflow"
            self._replicas, self._types = "tfReplicaSpecs", {"master": "Chief", "worker": "Worker", "ps": "PS"}

    def workloads(self, environment: str) -> list[Manifest]:
        index = from_field("metadata.labels['training.kubeflow.org/replica-index']")
        replicas = {
            self._types[role.name]: {
                "replicas": role.count,
                # The operator gives these an init container that fails if the master takes minutes to start.
                "restartPolicy": "OnFailure" if (self.container, role.name) == ("pytorch", "worker") else "Never",
                "template": self.pod(environment, role, index),
            }
            for role in self.roles
        }
        policy = {"cleanPodPolicy": "None", "ttlSecondsAfterFinished": _KEPT_WHEN_FINISHED}
        return [self.kind.make(self.job_metadata(environment), spec={"runPolicy": policy, self._replicas: replicas})]

    def first_pod(self, environment: str) -> str:
        return f"{self.name_of(environment)}-{self._types[self.roles[0].name].lower()}-0"


class TrainerService(_OperatedService):
    """Kubeflow Trainer makes a JobSet from the runtime, and the Pods are those of its Job `node`."""

    block: KubeflowBlock
    kind, container = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob"), "node"
    is_queued_as_a_job = True

    def workloads(self, environment: str) -> list[Manifest]:
        pod = self.pod(environment, self.roles[0], from_field(f"metadata.annotations['{_JOB_INDEX}']"))
        (own,) = pod["spec"]["containers"]
        trainer = {"numNodes": len(self.nodes), "resourcesPerNode": own["resources"]}
        trainer |= {key: own[key] for key in ("image", "command", "env")}
        if not own["resources"].get("limits"):  # the runtime may ask for GPUs
            trainer["env"] = [one for one in own["env"] if one != {"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}]
        container = {key: own[key] for key in ("name", "securityContext", "volumeMounts") if key in own}
        spec = {key: value for key, value in pod["spec"].items() if key in PATCHABLE} | {"containers": [container]}
        job = {"name": "node", "template": {"spec": {"template": pod | {"spec": spec}}}}
        patch = {
            "manager": "nni-airflow/sweep",
            "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}},
        }
        content = {
            "runtimeRef": {"name": self.block.runtime, "kind": self.block.runtime_kind},
            "trainer": {key: value for key, value in trainer.items() if value},
            "runtimePatches": [patch],
        }
        return [self.kind.make(self.job_metadata(environment), spec=content)]

    def first_pod(self, environment: str) -> str:
        """A Job gives its Pods' names a random ending."""
        pods = (pod["metadata"] for pod in self._listing()[1].get(environment, ()))
        names = (pod["name"] for pod in pods if pod["annotations"].get(_JOB_INDEX) == "0")
        return str(next(names, f"{self.name_of(environment)}-node-0-0"))

    def _refusal(self, environment: str) -> str:
        """Its Job reports a Pod that is refused."""
        return self.warning_about(f"{self.name_of(environment)}-node-0")


class FrameworkControllerService(_OperatedService):
    kind, container = FRAMEWORK, "framework"

    def name_of(self, environment: str) -> str:
        return framework_name(super().name_of(environment))

    def workloads(self, environment: str) -> list[Manifest]:
        roles = [
            framework_role(role, 1, -1, {"retryPolicy": retry_policy(None), "pod": self._role_pod(environment, role)})
            for role in self.roles
        ]
        spec = {"executionType": "Start", "retryPolicy": retry_policy(None), "taskRoles": roles}
        return [FRAMEWORK.make(self.metadata(environment), spec=spec)]

    def first_pod(self, environment: str) -> str:
        return f"{self.name_of(environment)}-{framework_name(self.roles[0].name)}-0"

    def conclusion(self, workload: Manifest) -> str | None:
        attempt = (workload.get("status") or {}).get("attemptStatus", {})
        tasks = (task for role in attempt.get("taskRoleStatuses") or () for task in role.get("taskStatuses") or ())
        # It deletes a Pod that has ended, and keeps here what that Pod's status said.
        ends = [
            end
            for part in (attempt, *(task["attemptStatus"] for task in tasks))
            if (end := part.get("completionStatus"))
        ]
        if not ends:
            return None
        containers = [container for end in ends for container in (end.get("pod") or {}).get("containers") or ()]
        words = [container.get(key) for container in containers for key in ("reason", "message")]
        return "\n".join(filter(None, [ends[0].get("phrase"), *(words or [ends[0].get("diagnostics")])]))

    def node_variables(self) -> dict[str, str]:
        """Also what frameworkbarrier would give. The runners have met already, so it is not needed."""
        variables = super().node_variables()
        for port, role in enumerate(self.roles, _FIRST_FRAMEWORK_PORT):
            addresses = [f"@{rank}@" for rank, node in enumerate(self.nodes) if node.role == role.name]
            prefix = f"FB_{framework_name(role.name).upper()}"
            variables[f"{prefix}_IPS"], variables[f"{prefix}_PORT"] = ",".join(addresses), str(port)
            variables[f"{prefix}_ADDRESSES"] = ",".join(f"{address}:{port}" for address in addresses)
        return variables

    def preamble(self) -> str:
        return pai_variables.preamble(self.job) if self.job else ""

    def _role_pod(self, environment: str, role: Role) -> Manifest:
        variables = pai_variables.of_role(self.job, role.name, pai_variables.DEFAULT_USER) if self.job else {}
        return self.pod(environment, role, pai_variables.TASK_INDEX, **variables)
