"""The `trainingService` blocks, one for each platform, and `sharedStorage`."""

from importlib.metadata import entry_points
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from nni_airflow.errors import InputError, brief, suggest
from nni_airflow.spec import references
from nni_airflow.spec.fields import (
    AnyCase,
    Block,
    Count,
    GpuIndices,
    LocalFolder,
    LocalPath,
    Megabytes,
    PositiveCount,
    Secret,
    Text,
    lookup,
)

SERVICE_ENTRY_POINTS = "nni_airflow.environments"
NO_CALLING_HOME = "workers never connect back to Airflow"
_NNI_IMAGE = "msranni/nni:latest"

TrialCommand = Annotated[Text, AfterValidator(lambda text: references.check(text, ("parameters", "trial")))]


class MachineSettings(Block):
    """How one machine may be used."""

    trial_concurrency: PositiveCount | None = Field(None, description="The most trials at once on this machine.")
    use_active_gpu: bool = Field(False, description="Use cards that other programs are using.")
    max_trial_number_per_gpu: PositiveCount | None = Field(
        None, description="Trials that may share a card: 1, or as many as trialGpuMemory allows."
    )
    gpu_indices: GpuIndices | None = Field(None, description="The cards to use, as nvidia-smi numbers them.")


class ServiceBlock(Block):
    obsolete: ClassVar[dict[str, str]] = {
        "nniManagerIp": NO_CALLING_HOME,
        "debug": "Airflow's logging settings apply",
    }

    platform: str
    reuse_mode: bool = Field(True, description="False gives each trial a fresh environment.")
    channel: Annotated[Literal["file", "websocket"], AnyCase] = "file"
    trial_command: TrialCommand | None = None
    trial_code_directory: LocalFolder | None = None
    trial_gpu_number: Count | None = None

    @property
    def machines(self) -> list[MachineSettings]:
        """The machines whose cards we share out ourselves."""
        return []


class LocalBlock(MachineSettings, ServiceBlock):
    platform: Literal["local"]
    python_path: LocalPath | None = Field(None, description="A folder to put first on the trials' PATH.")

    @property
    def machines(self) -> list[MachineSettings]:
        return [self]


class Machine(MachineSettings):
    conn_id: Text | None = Field(None, description="An Airflow SSH connection. Keys beside it override its fields.")
    host: Text | None = None
    port: int | None = Field(None, ge=1, le=65535)
    user: Text | None = None
    password: Secret | None = None
    ssh_key_file: LocalPath | None = None
    ssh_passphrase: Secret | None = None
    python_path: Text | None = Field(None, description="The folder of the machine's Python. It goes first on PATH.")
    work_directory: Text | None = Field(None, description="Where our files go, instead of ~/.nni-airflow.")

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if not self.conn_id and not (self.host and self.user):
            raise InputError("names no machine. Give connId, or host and user.")
        return self


class RemoteBlock(ServiceBlock):
    platform: Literal["remote"]
    machine_list: list[Machine] = Field(min_length=1)

    @property
    def machines(self) -> list[MachineSettings]:
        return list(self.machine_list)


class OpenpaiBlock(ServiceBlock):
    platform: Literal["openpai"]
    host: Annotated[Text, AfterValidator(lambda host: host if "://" in host else f"https://{host}")]
    username: Text
    token: Secret
    trial_cpu_number: PositiveCount
    trial_memory_size: Megabytes
    storage_config_name: Text
    local_storage_mount_point: LocalPath
    container_storage_mount_point: Text
    virtual_cluster: Text | None = None
    docker_image: Text = _NNI_IMAGE
    openpai_config: dict[str, Any] | None = None
    openpai_config_file: LocalPath | None = None


class ClusterStorage(Block):
    storage_type: Literal["nfs", "azureStorage"]
    server: Text | None = None
    path: Text | None = None
    azure_account: Text | None = None
    azure_share: Text | None = None
    key_vault_name: Text | None = None
    key_vault_key: Text | None = None


class Role(Block):
    command: Text
    gpu_number: Count = 0
    cpu_number: PositiveCount
    memory_size: Megabytes
    docker_image: Text = _NNI_IMAGE


class KubeflowRole(Role):
    replicas: PositiveCount
    code_directory: LocalPath | None = None


class KubeflowBlock(ServiceBlock):
    platform: Literal["kubeflow"]
    operator: Literal["tf-operator", "pytorch-operator"]
    api_version: Text
    storage: ClusterStorage
    worker: KubeflowRole | None = None
    ps: KubeflowRole | None = None
    master: KubeflowRole | None = None
    namespace: Text = "default"


class CompletionPolicy(Block):
    min_failed_task_count: int
    min_succeed_task_count: int


class TaskRole(Role):
    name: Text
    task_number: PositiveCount
    framework_attempt_completion_policy: CompletionPolicy


class FrameworkControllerBlock(ServiceBlock):
    platform: Literal["frameworkcontroller"]
    storage: ClusterStorage
    task_roles: list[TaskRole] = Field(min_length=1)
    service_account_name: Text | None = None
    namespace: Text = "default"


class AmlBlock(ServiceBlock):
    platform: Literal["aml"]
    subscription_id: Text
    resource_group: Text
    workspace_name: Text
    compute_target: Text
    docker_image: Text = _NNI_IMAGE
    max_trial_number_per_gpu: PositiveCount = 1


class DlcBlock(ServiceBlock):
    platform: Literal["dlc"]
    type: Text = "Worker"
    job_type: Text = "TFJob"
    image: Text
    pod_count: PositiveCount
    ecs_spec: Text
    region: Text
    workspace_id: Text
    nas_data_source_id: Text
    oss_data_source_id: Text | None = None
    access_key_id: Text
    access_key_secret: Secret
    local_storage_mount_point: LocalPath
    container_storage_mount_point: Text


class PluginBlock(ServiceBlock):
    """A platform that another package provides. Its service checks the extra keys."""

    model_config = ConfigDict(extra="allow")


class SharedStorage(Block):
    storage_type: Literal["NFS", "AzureBlob"]
    local_mount_point: LocalPath
    remote_mount_point: Text
    local_mounted: Literal["usermount", "nnimount", "nomount"]
    nfs_server: Text | None = None
    exported_directory: Text | None = None
    storage_account_name: Text | None = None
    storage_account_key: Secret | None = None
    container_name: Text | None = None


BLOCKS: dict[str, type[ServiceBlock]] = {
    "local": LocalBlock,
    "remote": RemoteBlock,
    "openpai": OpenpaiBlock,
    "kubeflow": KubeflowBlock,
    "frameworkcontroller": FrameworkControllerBlock,
    "aml": AmlBlock,
    "dlc": DlcBlock,
}


def parse_service(block: Any, context: Any) -> BaseModel:
    """Validates `block` as the model that its `platform` selects."""
    written = lookup(block, "platform")
    if written is None:
        raise InputError("names no platform. Write it like {platform: local}.")
    platform = str(written).strip().lower()
    if platform not in BLOCKS and platform not in entry_points(group=SERVICE_ENTRY_POINTS).names:
        raise InputError(f"platform {brief(written)} is not known. {suggest(platform, BLOCKS)}")
    others = {key: value for key, value in block.items() if key.lower() != "platform"}
    return BLOCKS.get(platform, PluginBlock).model_validate({"platform": platform, **others}, context=context)
