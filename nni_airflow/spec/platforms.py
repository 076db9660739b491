"""The `trainingService` blocks of machines, and `sharedStorage`."""

from collections.abc import Collection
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
    PositiveCount,
    Secret,
    Text,
    lookup,
)

SERVICE_ENTRY_POINTS = "nni_airflow.environments"
NO_CALLING_HOME = "workers never connect back to Airflow"

TrialCommand = Annotated[
    Text, AfterValidator(lambda text: references.check(text, ("parameters", "trial", "hydra", *references.LINKS)))
]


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

    def commands(self, default: str | None, tuned: Collection[str]) -> dict[str, str | None]:
        """What a trial runs, by the role of its nodes. `tuned` names the parameters that the sweep gives."""
        return {"": default}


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


_MACHINE_BLOCKS: dict[str, type[ServiceBlock]] = {"local": LocalBlock, "remote": RemoteBlock}


def all_blocks() -> dict[str, type[ServiceBlock]]:
    from nni_airflow.spec import clouds, clusters  # merely defining them would slow every DAG's parsing

    return _MACHINE_BLOCKS | clusters.BLOCKS | clouds.BLOCKS


def parse_service(block: Any, context: Any) -> BaseModel:
    """Validates `block` as the model that its `platform` selects."""
    written = lookup(block, "platform")
    if written is None:
        raise InputError("names no platform. Write it like {platform: local}.")
    platform = str(written).strip().lower()
    blocks = _MACHINE_BLOCKS if platform in _MACHINE_BLOCKS else all_blocks()
    if platform not in blocks and platform not in entry_points(group=SERVICE_ENTRY_POINTS).names:
        raise InputError(f"platform {brief(written)} is not known. {suggest(platform, blocks)}")
    others = {key: value for key, value in block.items() if key.lower() != "platform"}
    return blocks.get(platform, PluginBlock).model_validate({"platform": platform, **others}, context=context)
