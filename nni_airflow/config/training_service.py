"""What every `trainingService` block has."""

from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from nni_airflow.config import references
from nni_airflow.config.fields import AnyCase, Block, Count, GpuIndices, LocalFolder, PositiveCount, Text, lookup
from nni_airflow.errors import InputError, brief, suggest
from nni_airflow.platforms.remote.config import LocalBlock, RemoteBlock

MAX_NODES = 1000
NO_CALLING_HOME = "workers never connect back to Airflow"
TrialCommand = Annotated[
    Text, AfterValidator(lambda text: references.check(text, ("parameters", "trial", "hydra", *references.LINKS)))
]
SERVICE_ENTRY_POINTS = "nni_airflow.platforms"


@dataclass(frozen=True)
class Role:
    """Some nodes that are alike."""

    name: str
    count: int
    image: str | None
    cpu: float | None
    memory: float | None
    gpus: int
    enough: int | None
    """A trial has succeeded once this many of them have. None: their success decides nothing."""
    shared_memory: float | None = None
    infiniband: bool = False


def by_rank(roles: list[Role]) -> list[Role]:
    """Rank 0 speaks for the trial, so it is none of the servers that merely run until the others are done."""
    return sorted(roles, key=lambda role: (role.enough is None, role.name.lower().partition("_")[0] == "ps"))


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


class PluginBlock(ServiceBlock):
    """A platform that another package provides. Its service checks the extra keys."""

    model_config = ConfigDict(extra="allow")


_MACHINE_BLOCKS: dict[str, type[ServiceBlock]] = {"local": LocalBlock, "remote": RemoteBlock}


def all_blocks() -> dict[str, type[ServiceBlock]]:
    # Merely defining these would slow every DAG's parsing.
    from nni_airflow.platforms.cluster_config import OpenpaiBlock
    from nni_airflow.platforms.kubernetes.config import FrameworkControllerBlock, KubeflowBlock, KubernetesBlock
    from nni_airflow.platforms.unsupported import AmlBlock, DlcBlock

    return _MACHINE_BLOCKS | {
        "kubernetes": KubernetesBlock,
        "kubeflow": KubeflowBlock,
        "frameworkcontroller": FrameworkControllerBlock,
        "openpai": OpenpaiBlock,
        "aml": AmlBlock,
        "dlc": DlcBlock,
    }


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
