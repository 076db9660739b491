"""The key `trainingService`: what every platform's block has, and how a `platform` selects its own."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import distribution, entry_points
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from nni_airflow.config import references
from nni_airflow.config.fields import (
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
from nni_airflow.errors import InputError, brief, suggest

MAX_NODES = 1000
NO_CALLING_HOME = "workers never connect back to Airflow"
TrialCommand = Annotated[
    Text,
    AfterValidator(
        lambda text: references.check(text, ("parameters", "trial", "hydra", "argparse", *references.LINKS))
    ),
]
_PLATFORMS = "nni_airflow.platforms"


@dataclass(frozen=True)
class Role:
    """Some nodes that are alike."""

    name: str
    count: int = 1
    image: str | None = None
    cpu: float | None = None
    memory: float | None = None
    gpus: int = 0
    enough: int | None = 1
    """A trial has succeeded once this many of them have. None: their success decides nothing."""
    shared_memory: float | None = None
    infiniband: bool = False


def by_rank(roles: list[Role]) -> list[Role]:
    """Rank 0 speaks for the trial, so it is none of the servers that merely run until the others are done."""
    return sorted(roles, key=lambda role: (role.enough is None, role.name.lower().partition("_")[0] == "ps"))


ChannelKind = Annotated[Literal["file", "websocket"], AnyCase]


class MachineSettings(Block):
    """How one machine may be used."""

    trial_concurrency: PositiveCount | None = Field(None, description="The most trials at once on this machine.")
    use_active_gpu: bool = Field(False, description="Use GPUs that other programs are using.")
    max_trial_number_per_gpu: PositiveCount | None = Field(
        None, description="Trials that may share a GPU: 1, or as many as trialGpuMemory allows."
    )
    gpu_indices: GpuIndices | None = Field(None, description="The GPUs to use, as nvidia-smi numbers them.")


class ServiceBlock(Block):
    """The keys of one platform. A package registers its subclass as an entry point of `nni_airflow.platforms`."""

    service_class: ClassVar[str | None] = None
    """The `EnvironmentService` that runs it, as `module:Class`. It is not imported while a DAG is parsed."""
    obsolete: ClassVar[dict[str, str]] = {
        "nniManagerIp": NO_CALLING_HOME,
        "debug": "Airflow's logging settings apply",
    }

    platform: str
    reuse_mode: bool = Field(True, description="False gives each trial a fresh environment.")
    channel: ChannelKind = Field("file", description="How messages reach the runner.")
    trial_command: TrialCommand | None = Field(None, description="Replaces the sweep's on this service.")
    trial_code_directory: LocalFolder | None = Field(None, description="Replaces the sweep's on this service.")
    trial_gpu_number: Count | None = Field(None, description="Replaces the sweep's on this service.")

    @property
    def machines(self) -> list[MachineSettings]:
        """The machines whose GPUs we share out ourselves."""
        return []

    def commands(self, default: str | None, tuned: Collection[str]) -> dict[str, str | None]:
        """What a trial runs, by the role of its nodes. `tuned` names the parameters that the sweep gives."""
        return {"": default}


class UninstalledBlock(ServiceBlock):
    """A stored run's platform, where the package that provides it is missing. The results can still be read."""

    model_config = ConfigDict(extra="allow")


class SharedStorage(Block):
    storage_type: Literal["NFS", "AzureBlob"] = Field(description="The kind of share.")
    local_mount_point: LocalPath = Field(description="Where Airflow has it mounted.")
    remote_mount_point: Text = Field(description="Where the machines have it mounted.")
    local_mounted: Literal["usermount", "nnimount", "nomount"] = Field(
        description="NNI's setting. Nothing is mounted for you."
    )
    nfs_server: Text | None = Field(None, description="The NFS server's address.")
    exported_directory: Text | None = Field(None, description="The folder that the NFS server exports.")
    storage_account_name: Text | None = Field(None, description="The Azure storage account.")
    storage_account_key: Secret | None = Field(None, description="That account's key.")
    container_name: Text | None = Field(None, description="The container in that account.")


def all_blocks() -> dict[str, type[ServiceBlock]]:
    """By the name of the platform."""
    return {name: block for name in sorted(entry_points(group=_PLATFORMS).names) if (block := _block_of(name))}


def parse_service(block: Any, context: Any) -> BaseModel:
    """Validates `block` as the model that its `platform` selects. A stored one has no `context`."""
    written = lookup(block, "platform")
    if written is None:
        raise InputError("names no platform. Write it like {platform: local}.")
    platform = str(written).strip().lower()
    if not (model := _block_of(platform)) and context:
        known = sorted(entry_points(group=_PLATFORMS).names)
        raise InputError(f"platform {brief(written)} is not known. {suggest(platform, known)}")
    others = {key: value for key, value in block.items() if key.lower() != "platform"}
    return (model or UninstalledBlock).model_validate({"platform": platform, **others}, context=context)


@functools.cache
def _block_of(platform: str) -> type[ServiceBlock] | None:
    # Our own entry points are read first, because reading those of all packages would slow every DAG's parsing.
    ours = distribution("nni-airflow").entry_points.select(group=_PLATFORMS, name=platform)
    for entry_point in ours or entry_points(group=_PLATFORMS, name=platform):
        try:
            block: type[ServiceBlock] = entry_point.load()
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"platform {platform}: {entry_point.value} cannot be loaded ({error}). Reinstall it."
            ) from None
        if missing := sorted(block.__abstractmethods__):
            raise InputError(f"platform {platform}: {entry_point.value} lacks {', '.join(missing)}. Implement that.")
        return block
    return None
