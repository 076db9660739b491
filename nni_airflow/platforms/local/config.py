"""The keys of `platform: local`."""

from typing import Literal

from pydantic import Field

from nni_airflow.config.fields import LocalPath
from nni_airflow.config.training_service import MachineSettings, ServiceBlock


class LocalBlock(MachineSettings, ServiceBlock):
    service_class = "nni_airflow.platforms.local.service:LocalService"

    platform: Literal["local"] = Field(description="Runs trials on the machine of the dispatch task.")
    python_path: LocalPath | None = Field(None, description="A folder to put first on the trials' PATH.")

    @property
    def machines(self) -> list[MachineSettings]:
        return [self]
