"""The `trainingService` blocks of machines, and `sharedStorage`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from nni_airflow.config.fields import Block, LocalPath, Secret, Text
from nni_airflow.config.training_service import MachineSettings, ServiceBlock
from nni_airflow.errors import InputError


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
