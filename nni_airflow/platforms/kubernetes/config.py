"""The blocks of the platforms that are built on Kubernetes."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from nni_airflow.config.documents import read_document
from nni_airflow.config.fields import (
    AnyCase,
    Block,
    Count,
    LocalFolder,
    LocalPath,
    Megabytes,
    PositiveCount,
    Text,
    fold,
    lookup,
    note,
)
from nni_airflow.config.problems import describe
from nni_airflow.config.training_service import Role, TrialCommand
from nni_airflow.errors import InputError, brief
from nni_airflow.platforms.cluster_config import NNI_IMAGE, ClusterBlock, JobBlock, MountPoints
from nni_airflow.runner.secrecy import is_secret_variable, secrets_within

UNPRIVILEGED_USER = 65532  # the usual `nonroot`
PATCHABLE = {
    *("affinity", "imagePullSecrets", "nodeSelector", "schedulingGates"),
    *("securityContext", "serviceAccountName", "tolerations", "volumes"),
}
"""What a TrainJob can change in its runtime's Pods, beside their containers."""
_PRIVATE_MOUNT_POINT = "/tmp/mount"
_STORAGE_KEYS = {"nfs": ("server", "path"), "pvc": ("claimName",), "azureStorage": ("azureShare",)}
_BELONG_IN_A_ROLE = {
    fold(key): f"Give each role its {own}."
    for key, own in (("dockerImage", "dockerImage"), ("trialCpuNumber", "cpuNumber"), ("trialMemorySize", "memorySize"))
}


def _queue_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", name):
        raise InputError(f"{name!r} cannot be a LocalQueue's name. Write it in lower case, like gpu-queue.")
    return name


def _privileges_in(spec: dict[str, Any]) -> Iterator[str]:
    """The common ones. The API server names any other when it refuses the Pod."""
    yield from (key for key in ("hostNetwork", "hostPID", "hostIPC") if spec.get(key))
    yield from (f"a volume of {kind}" for one in spec.get("volumes", ()) for kind in ("hostPath", "nfs") if kind in one)
    for part in (spec, *spec.get("containers", ()), *spec.get("initContainers", ())):
        context = part.get("securityContext", {})
        yield from (key for key in ("privileged", "allowPrivilegeEscalation") if context.get(key))
        yield from ["runAsUser: 0"] * (context.get("runAsUser") == 0)


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Variable(_Part):
    name: str
    value: str | None = None


class _Resources(_Part):
    limits: dict[str, Any] = Field({})
    requests: dict[str, Any] = Field({})


class _Container(_Part):
    env: list[_Variable] = Field([])
    resources: _Resources = _Resources.model_construct()
    volume_mounts: list[dict[str, Any]] = Field([], alias="volumeMounts")


class _Spec(_Part):
    containers: list[_Container] = Field([])
    init_containers: list[_Container] = Field([], alias="initContainers")
    volumes: list[dict[str, Any]] = Field([])
    image_pull_secrets: list[dict[str, Any]] = Field([], alias="imagePullSecrets")


class _Metadata(_Part):
    labels: dict[str, str] = Field({})
    annotations: dict[str, str] = Field({})


class _Template(_Part):
    metadata: _Metadata = _Metadata.model_construct()
    spec: _Spec = _Spec.model_construct()


def check_pod_template(template: Any, *, is_stored: bool) -> None:
    try:
        spec = _Template.model_validate(template).spec
    except ValidationError as error:
        raise InputError("\n".join(describe(error, within=("podTemplate",)))) from None
    for key in template.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        raise InputError(f"podTemplate: unknown key {brief(key)}. It is a Pod: put that under spec or metadata.")
    for container in () if is_stored else (*spec.containers, *spec.init_containers):
        for variable in container.env:
            if is_secret_variable(variable.name, value := variable.value or "") or any(secrets_within(value)):
                raise InputError(
                    f"podTemplate: the value of {variable.name} would be in every manifest. "
                    "Move it to the sweep's env, or use valueFrom."
                )


def _cores(value: Any) -> Any:
    return int(value[:-1]) / 1000 if isinstance(value, str) and re.fullmatch(r"\d{1,9}m", value) else value


def _storage_type(written: Any) -> Any:
    return next((kind for kind in _STORAGE_KEYS if fold(kind) == fold(written)), written)


Cores = Annotated[float, Field(gt=0), BeforeValidator(_cores, json_schema_input_type=float | str)]


class ClusterStorage(Block):
    """A volume that every Pod mounts."""

    storage_type: Annotated[Literal["nfs", "pvc", "azureStorage"], BeforeValidator(_storage_type)] = Field(
        description="The kind of volume."
    )
    local_mount_point: LocalPath | None = Field(None, description="Where Airflow has it mounted, if it has.")
    container_mount_point: Text = Field("/tmp/mount", description="Where Pods have it.")
    claim_name: Text | None = Field(None, description="The PersistentVolumeClaim, which must be ReadWriteMany.")
    server: Text | None = Field(None, description="The NFS server's address.")
    path: Text | None = Field(None, description="The folder that the NFS server exports.")
    azure_account: Text | None = Field(None, description="The Azure storage account.")
    azure_share: Text | None = Field(None, description="The file share in that account.")
    secret_name: Text | None = Field(None, description="A Secret that holds the Azure account's name and key.")
    key_vault_name: Text | None = Field(None, description="The Azure Key Vault that holds the account's key.")
    key_vault_key: Text | None = Field(None, description="That key's name in the vault.")

    @model_validator(mode="before")
    @classmethod
    def _has_a_type(cls, block: Any) -> Any:
        if isinstance(block, dict) and not lookup(block, "storageType"):
            raise InputError(f"storageType: is missing. Use one of: {', '.join(_STORAGE_KEYS)}.")
        return block

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        given = self.model_dump(exclude_none=True)
        for kind, keys in _STORAGE_KEYS.items():
            for key in keys:
                if (kind == self.storage_type) != (key in given):
                    fix = f"needs {key}. Add it" if key not in given else f"has no {key}. Remove it"
                    raise InputError(f"storageType {self.storage_type} {fix}.")
        from_vault = self.azure_account and self.key_vault_name and self.key_vault_key
        if self.storage_type == "azureStorage" and not (self.secret_name or from_vault):
            raise InputError("has no key to the share. Give secretName, or azureAccount, keyVaultName and keyVaultKey.")
        return self


class PodsBlock(ClusterBlock):
    """The platforms that are built on Kubernetes."""

    namespace: str | None = Field(
        None, pattern=r"^[a-z0-9-]+$", description="The default is the connection's, else `default`."
    )
    service_account_name: Text | None = Field(None, description="The service account that the Pods run as.")
    queue_name: Annotated[Text, AfterValidator(_queue_name)] | None = Field(
        None, description="A Kueue LocalQueue of the namespace."
    )
    pod_security: Annotated[Literal["restricted"] | None, AnyCase] = Field(
        None, description="The Pod Security Standard that Pods are made to meet."
    )
    storage: ClusterStorage | None = Field(None, description="A volume that all Pods share.")
    pod_template: dict[str, Any] = Field({}, description="A Pod's metadata and spec, to build on.")
    pod_template_file: LocalPath | None = Field(None, description="The same, in a file.")

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> Any:
        keys = dump(self)
        unused = {key for key in ("queueName", "podSecurity") if not keys.get(key)}
        unused |= set() if keys.get("operator") == "trainer" else {"runtime", "runtimeKind"}
        return {key: value for key, value in keys.items() if key not in unused}

    @model_validator(mode="after")
    def _read_template(self, info: ValidationInfo) -> Self:
        if info.context and self.pod_template_file:
            if self.pod_template:
                raise InputError("podTemplate and podTemplateFile are both given. Remove one.")
            self.pod_template = read_document(Path(self.pod_template_file), info.context.notes)
        check_pod_template(self.pod_template, is_stored=not info.context)
        if self.pod_security and self.storage and self.storage.storage_type != "pvc":
            kind = self.storage.storage_type
            raise InputError(f"podSecurity: restricted allows no volume of {kind}. Use storageType: pvc, with a claim.")
        if self.pod_security and (found := next(_privileges_in(self.pod_template.get("spec", {})), None)):
            raise InputError(f"podSecurity: restricted does not allow {found}, which podTemplate has. Remove one.")
        return self

    @property
    def run_as_user(self) -> int | None:
        """The user id of trials, if that is not left to the image."""
        spec = self.pod_template.get("spec", {})
        contexts = (part.get("securityContext", {}) for part in (*spec.get("containers", ())[:1], spec))
        default = UNPRIVILEGED_USER if self.pod_security else None
        return next((context["runAsUser"] for context in contexts if "runAsUser" in context), default)

    @property
    def mount_points(self) -> MountPoints:
        if not self.storage:
            return MountPoints(_PRIVATE_MOUNT_POINT, None)
        return MountPoints(self.storage.container_mount_point, self.storage.local_mount_point)

    def _check_size(self) -> None:
        super()._check_size()
        if self.node_count > 1 and not self.storage:
            raise InputError(f"a trial's {self.node_count} nodes meet on a shared volume. Add storage.")


class KubernetesBlock(PodsBlock):
    service_class = "nni_airflow.platforms.kubernetes.workloads:KubernetesService"

    platform: Literal["kubernetes"] = Field(description="Runs trials in Pods.")
    docker_image: Text | None = Field(None, description="Any image with Python 3.8 or later.")
    trial_cpu_number: Cores | None = Field(None, description="For each Pod.")
    trial_memory_size: Megabytes | None = Field(None, description="For each Pod.")
    nodes: PositiveCount = Field(1, description="Pods that run one trial together.")

    def roles(self, gpus: int) -> Iterator[Role]:
        sizes = self.trial_cpu_number, self.trial_memory_size, gpus
        yield Role("worker", self.nodes, self.docker_image, *sizes, self.nodes)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        containers = self.pod_template.get("spec", {}).get("containers")
        if not self.docker_image and not (containers and containers[0].get("image")):
            raise InputError("dockerImage: is missing. Name an image with Python, like python:3.11-slim.")
        self._check_size()
        return self


class RoleBlock(Block):
    command: TrialCommand | None = Field(None, description="The default is trialCommand.")
    gpu_number: Count | None = Field(None, description="The default is trialGpuNumber.")
    cpu_number: Cores | None = Field(None, description="Cores for each Pod of the role.")
    memory_size: Megabytes | None = Field(None, description="Memory for each Pod of the role.")
    docker_image: Text | None = Field(None, description="The default is NNI's, or for a TrainJob its runtime's.")

    def as_role(self, name: str, count: int, gpus: int, enough: int | None, image: str | None = NNI_IMAGE) -> Role:
        gpus = gpus if self.gpu_number is None else self.gpu_number
        return Role(name, count, self.docker_image or image, self.cpu_number, self.memory_size, gpus, enough)


class KubeflowRole(RoleBlock):
    replicas: PositiveCount = Field(1, description="How many Pods the role has.")
    code_directory: LocalFolder | None = Field(None, description="NNI's name for the folder of the code.")


class KubeflowBlock(PodsBlock):
    advice: ClassVar[dict[str, str]] = _BELONG_IN_A_ROLE

    service_class = "nni_airflow.platforms.kubernetes.workloads:KubeflowService"

    platform: Literal["kubeflow"] = Field(description="Runs trials in Kubeflow's training jobs.")
    operator: Annotated[Literal["trainer", "tf-operator", "pytorch-operator"], AnyCase] = Field(
        description="The operator that runs the jobs."
    )
    runtime: Text = Field("torch-distributed", description="For `trainer`: a ClusterTrainingRuntime.")
    runtime_kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"] = Field(
        "ClusterTrainingRuntime", description="The kind of Trainer's runtime."
    )
    api_version: Text = Field("v1", description="The version of the operator's API.")
    master: KubeflowRole | None = Field(None, description="The role that leads a PyTorch job.")
    worker: KubeflowRole | None = Field(None, description="The role of the workers.")
    ps: KubeflowRole | None = Field(None, description="The role of TensorFlow's parameter servers.")

    @property
    def _given(self) -> dict[str, KubeflowRole]:
        return {name: role for name in ("master", "worker", "ps") if (role := getattr(self, name))}

    def commands(self, default: str | None, tuned: Collection[str]) -> dict[str, str | None]:
        return {name: role.command or default for name, role in self._given.items()}

    def roles(self, gpus: int) -> Iterator[Role]:
        # As under the operators: the master's success is the job's, and without a master, the workers'.
        for name, role in self._given.items():
            decides = name == ("master" if self.master else "worker")
            image = None if self.operator == "trainer" else NNI_IMAGE
            yield role.as_role(name, role.replicas, gpus, role.replicas if decides else None, image)

    @model_validator(mode="after")
    def _is_whole(self, info: ValidationInfo) -> Self:
        if not self.master and not self.worker:
            raise InputError("has no role that trains. Add worker, or master.")
        if self.master and self.master.replicas > 1:
            raise InputError(f"master.replicas: is {self.master.replicas}, but a job has one master. Add workers.")
        if self.operator == "trainer":
            self._check_train_job()
        if self.ps and self.operator == "pytorch-operator":
            raise InputError("ps: a PyTorchJob has no parameter servers. Use master, or operator: tf-operator.")
        folders = {role.code_directory for role in self._given.values() if role.code_directory}
        if len(folders) > 1:
            raise InputError(f"its roles have the codeDirectory {sorted(folders)}. Give all of them one folder.")
        self.trial_code_directory = self.trial_code_directory or next(iter(folders), None)
        if self.operator != "trainer" and self.api_version.removeprefix("kubeflow.org/") != "v1":
            note(info, f"apiVersion {self.api_version} is no longer served by Kubeflow, so v1 is used.")
        self._check_size()
        return self

    def _check_train_job(self) -> None:
        if self.master or self.ps or not self.worker:
            raise InputError("a TrainJob's nodes are all alike. Give only worker, with replicas.")
        spec = self.pod_template.get("spec", {})
        first, *others = spec.get("containers") or [{}]
        fixed = [*spec.keys() - {"containers", *PATCHABLE}, *["a second container"] * bool(others)]
        fixed += first.keys() - {"name", "image", "env", "resources", "securityContext", "volumeMounts"}
        if fixed:
            raise InputError(f"podTemplate: a TrainJob cannot set {min(fixed)}. Put that into the runtime.")


class CompletionPolicy(Block):
    min_failed_task_count: int = Field(1, description="In a trial, the first failure counts whatever this says.")
    min_succeed_task_count: int = Field(description="-1 for a role whose success does not end the trial.")


class FrameworkRole(RoleBlock):
    name: Text = Field(description="The role's name.")
    task_number: PositiveCount = Field(1, description="How many Pods the role has.")
    framework_attempt_completion_policy: CompletionPolicy | None = Field(
        None, description="How many of its Pods must succeed or fail to end a trial."
    )


class FrameworkControllerBlock(JobBlock, PodsBlock):
    advice: ClassVar[dict[str, str]] = _BELONG_IN_A_ROLE

    service_class = "nni_airflow.platforms.kubernetes.workloads:FrameworkControllerService"

    platform: Literal["frameworkcontroller"] = Field(description="Runs trials in Frameworks of FrameworkController.")
    task_roles: list[FrameworkRole] = Field([], description="The roles that run each trial together.")

    def commands(self, default: str | None, tuned: Collection[str]) -> dict[str, str | None]:
        return {role.name: role.command or default for role in self.task_roles} or super().commands(default, tuned)

    def roles(self, gpus: int) -> Iterator[Role]:
        if self.job:
            yield from self.job.roles()
        for role in self.task_roles:
            policy = role.framework_attempt_completion_policy
            enough = policy.min_succeed_task_count if policy else role.task_number
            yield role.as_role(role.name, role.task_number, gpus, enough if enough > 0 else None)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.task_roles) == bool(self.job):
            raise InputError("needs either taskRoles, or an OpenPAI job in openpaiConfigFile. Give one of the two.")
        check_framework_names([role.name for role in self.roles_by_rank(0)])
        self._check_size()
        return self


def framework_name(role: str) -> str:
    """FrameworkController allows only lower-case letters and digits."""
    return re.sub(r"[^a-z0-9]", "", role.lower())


def check_framework_names(roles: list[str]) -> None:
    seen: dict[str, str] = {}
    for role in roles:
        if not 0 < len(name := framework_name(role)) <= 63:
            raise InputError(f"taskRoles: {brief(role)} must have from 1 to 63 letters and digits. Rename it.")
        if name in seen:
            raise InputError(f"taskRoles: {seen[name]!r} and {role!r} are both {name!r} on the cluster. Rename one.")
        seen[name] = role
