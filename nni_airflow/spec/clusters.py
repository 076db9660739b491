"""The `trainingService` blocks of clusters and clouds."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from nni_airflow.spec.fields import Block, Count, LocalPath, Megabytes, PositiveCount, Secret, Text
from nni_airflow.spec.platforms import ServiceBlock

_NNI_IMAGE = "msranni/nni:latest"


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


BLOCKS: dict[str, type[ServiceBlock]] = {
    "openpai": OpenpaiBlock,
    "kubeflow": KubeflowBlock,
    "frameworkcontroller": FrameworkControllerBlock,
    "aml": AmlBlock,
    "dlc": DlcBlock,
}
