"""What every `trainingService` block has."""

from collections.abc import Collection
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from nni_airflow.spec import references
from nni_airflow.spec.fields import AnyCase, Block, Count, GpuIndices, LocalFolder, PositiveCount, Text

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
