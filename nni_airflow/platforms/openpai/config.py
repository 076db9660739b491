"""The keys of `platform: openpai`."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from nni_airflow.config.fields import AnyCase, LocalPath, Megabytes, PositiveCount, Secret, Text
from nni_airflow.config.training_service import Role
from nni_airflow.errors import InputError
from nni_airflow.platforms.cluster_config import NNI_IMAGE, JobBlock, MountPoints


class OpenpaiBlock(JobBlock):
    service_class = "nni_airflow.platforms.openpai.service:OpenpaiService"

    platform: Literal["openpai"]
    channel: Annotated[Literal["file"], AnyCase] = "file"
    host: Annotated[Text, AfterValidator(lambda host: host if "://" in host else f"https://{host}")] | None = None
    username: Text | None = None
    token: Secret | None = None
    trial_cpu_number: PositiveCount | None = None
    trial_memory_size: Megabytes | None = None
    storage_config_name: Text
    local_storage_mount_point: LocalPath
    container_storage_mount_point: Text
    virtual_cluster: Text | None = None
    docker_image: Text = NNI_IMAGE

    @property
    def mount_points(self) -> MountPoints:
        return MountPoints(self.container_storage_mount_point, self.local_storage_mount_point)

    def roles(self, gpus: int) -> Iterator[Role]:
        if self.job:
            yield from self.job.roles()
        else:
            yield Role("taskrole", 1, self.docker_image, self.trial_cpu_number, self.trial_memory_size, gpus, 1)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.conn_id and not (self.host and self.username and self.token):
            raise InputError("names no cluster. Give connId, or host, username and token.")
        if not self.job and not (self.trial_cpu_number and self.trial_memory_size):
            raise InputError("gives no size for a trial. Give trialCpuNumber and trialMemorySize, or openpaiConfig.")
        self._check_size()
        return self
