"""NNI's blocks for two clouds. We read them, so that their files validate, and do not run them."""

from typing import Literal

from nni_airflow.config.fields import LocalPath, PositiveCount, Secret, Text
from nni_airflow.config.training_service import ServiceBlock
from nni_airflow.platforms.cluster_config import NNI_IMAGE


class AmlBlock(ServiceBlock):
    platform: Literal["aml"]
    subscription_id: Text
    resource_group: Text
    workspace_name: Text
    compute_target: Text
    docker_image: Text = NNI_IMAGE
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
