"""The keys of `platform: openpai`."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nni_airflow.config.fields import AnyCase, LocalPath, Megabytes, PositiveCount, Secret, Text
from nni_airflow.config.training_service import Role
from nni_airflow.errors import InputError
from nni_airflow.platforms.cluster_config import NNI_IMAGE, JobBlock, MountPoints


class OpenpaiBlock(JobBlock):
    service_class = "nni_airflow.platforms.openpai.service:OpenpaiService"

    platform: Literal["openpai"] = Field(description="Runs trials in jobs of OpenPAI.")
    channel: Annotated[Literal["file"], AnyCase] = Field("file", description="How messages reach the runner.")
    host: Annotated[Text, AfterValidator(lambda host: host if "://" in host else f"https://{host}")] | None = Field(
        None, description="The cluster's address, if there is no connId."
    )
    username: Text | None = Field(None, description="The user's name, if there is no connId.")
    token: Secret | None = Field(None, description="The user's token, if there is no connId.")
    trial_cpu_number: PositiveCount | None = Field(None, description="Cores for each job.")
    trial_memory_size: Megabytes | None = Field(None, description="Memory for each job.")
    storage_config_name: Text = Field(description="The cluster's storage that carries the run's files.")
    local_storage_mount_point: LocalPath = Field(description="Where Airflow has that storage mounted.")
    container_storage_mount_point: Text = Field(description="Where containers have it mounted.")
    virtual_cluster: Text | None = Field(None, description="The virtual cluster that jobs are queued in.")
    docker_image: Text = Field(NNI_IMAGE, description="The image that trials run in.")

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
