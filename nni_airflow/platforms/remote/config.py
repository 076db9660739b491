"""The keys of `platform: remote`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from nni_airflow.config.fields import Block, LocalPath, Secret, Text
from nni_airflow.config.training_service import ChannelKind, MachineSettings, ServiceBlock
from nni_airflow.errors import InputError


class Login(Block):
    conn_id: Text | None = Field(None, description="An Airflow SSH connection. Keys beside it override its fields.")
    host: Text | None = Field(None, description="A name or an address, or a Host of ~/.ssh/config.")
    port: int | None = Field(None, ge=1, le=65535, description="The port of its sshd.")
    user: Text | None = Field(None, description="The user to log in as.")
    password: Secret | None = Field(None, description="That user's password. Prefer connId.")
    ssh_key_file: LocalPath | None = Field(None, description="The private key to log in with.")
    ssh_passphrase: Secret | None = Field(None, description="That key's passphrase. Prefer connId.")


class Machine(Login, MachineSettings):
    python_path: Text | None = Field(None, description="The folder of the machine's Python. It goes first on PATH.")
    work_directory: Text | None = Field(None, description="Where our files go, instead of ~/.nni-airflow.")

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if not self.conn_id and not self.host:
            raise InputError("names no machine. Give connId, or host.")
        return self


class RemoteBlock(ServiceBlock):
    service_class = "nni_airflow.platforms.remote.service:RemoteService"

    platform: Literal["remote"] = Field(description="Runs trials on machines that SSH reaches.")
    channel: ChannelKind = Field("websocket", description="How messages reach the runner.")
    machine_list: list[Machine] = Field(min_length=1, description="The machines.")

    @property
    def machines(self) -> list[MachineSettings]:
        return list(self.machine_list)
