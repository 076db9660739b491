"""The keys of `platform: slurm`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from nni_airflow.platforms.sdk import (
    ClusterBlock,
    InputError,
    Megabytes,
    PositiveCount,
    Role,
    Seconds,
    StoredText,
    Text,
)

_OURS = {
    *("--job-name", "--output", "--error", "--chdir", "--export", "--export-file", "--get-user-env", "--nodes"),
    *("--requeue", "--array", "--wrap", "--wait", "--test-only", "--clusters"),
}
_FEWEST_MEGABYTES = 64
_CPUS, _MEMORY, _GPUS = (f"Write {key}." for key in ("trialCpuNumber", "trialMemorySize", "trialGpuNumber"))


def seconds_of(text: str) -> int | None:
    """Of a time with a colon or a hyphen, as Slurm reads it: `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    if (
        not (match := re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,7}(?::\d{1,7}){0,2})", text.strip()))
        or text.strip().isdigit()
    ):
        return None
    parts = [int(part) for part in match[2].split(":")]
    hours, minutes, seconds = [*parts, 0, 0][:3] if match[1] else [0, *parts][-3:]
    return ((int(match[1] or 0) * 24 + hours) * 60 + minutes) * 60 + seconds


def _time(value: Any, info: ValidationInfo) -> Any:
    if info.context and re.fullmatch(r"[\d.]+", str(value).strip()):
        raise InputError(
            f"{value} could be minutes or seconds, and YAML makes such a number of 4:00:00 too. "
            "Write it like 30m or 4h, or put Slurm's notation in quotes: '4:00:00'."
        )
    return (seconds_of(value) or value) if isinstance(value, str) else value


def _option(text: str) -> str:
    if not re.match(r"--[a-z][\w-]*(=|$)", text):
        raise InputError(
            f"{text!r} is not one long option. "
            "Write it like --mail-type=END or --exclusive, and in quotes if it has a comma."
        )
    name = text.partition("=")[0]
    if ours := next((one for one in sorted(_OURS) if one.startswith(name)), None):  # sbatch takes abbreviations
        raise InputError(f"{ours} decides how the job is run or found, so it cannot be changed. Remove {name}.")
    return text


def _prologue_line(text: str) -> str:
    if re.search(r"^\s*#SBATCH", text, re.M):
        raise InputError(f"{text!r} would have no effect there. Move it to options, like --exclusive.")
    return text


def _memory(value: Any, info: ValidationInfo) -> Any:
    """Slurm writes 4G for 4gb."""
    if info.context and isinstance(value, int | float) and value < _FEWEST_MEGABYTES:
        raise InputError(f"{value} would be megabytes. Write it like {value}gb.")
    return re.sub(r"(?i)(\d\s*[kmgt])$", r"\1b", value) if isinstance(value, str) else value


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class SlurmBlock(ClusterBlock):
    service_class = "nni_airflow.platforms.slurm.service:SlurmService"
    advice: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("cpus", "cpuspertask", "cpus-per-task"), _CPUS),
        **dict.fromkeys(("mem", "memory"), _MEMORY),
        **dict.fromkeys(("gpus", "gres", "gpuspernode"), _GPUS),
        "host": "Write connId, with an Airflow SSH connection to the login node.",
        "modules": "Write prologue: [module load NAME].",
    }

    platform: Literal["slurm"] = Field(description="Runs trials in jobs of Slurm.")
    conn_id: Text | None = Field(None, description="An Airflow SSH connection to a login node.")
    work_directory: Text | None = Field(None, description="A folder that all nodes see, for the run's files.")
    partition: Annotated[Text, BeforeValidator(_joined, json_schema_input_type=str | list[str])] | None = Field(
        None, description="The partition, or several."
    )
    account: Text | None = Field(None, description="The account that jobs are charged to.")
    qos: Text | None = Field(None, description="The jobs' quality of service.")
    constraint: Text | None = Field(None, description="The features that its nodes must have.")
    time: Annotated[Seconds, BeforeValidator(_time, json_schema_input_type=str)] | None = Field(
        None, description="Each job's time limit."
    )
    nodes: PositiveCount = Field(1, description="Nodes that run one trial together.")
    trial_cpu_number: PositiveCount | None = Field(None, description="On each node.")
    trial_memory_size: Annotated[Megabytes, BeforeValidator(_memory, json_schema_input_type=float | str)] | None = (
        Field(None, description="On each node.")
    )
    gpu_type: Text | None = Field(None, description="As in --gres=gpu:TYPE:1.")
    prologue: Annotated[
        list[Annotated[StoredText, AfterValidator(_prologue_line)]],
        BeforeValidator(_listed, json_schema_input_type=str | list[str]),
    ] = Field([], description="Lines of bash that a job runs first, such as `module load`.")
    options: Annotated[
        list[Annotated[StoredText, AfterValidator(_option)]],
        BeforeValidator(_listed, json_schema_input_type=str | list[str]),
    ] = Field([], description="Any other long options of sbatch.")
    poll_interval: Seconds = Field(30, description="How often squeue is called.")

    def roles(self, gpus: int) -> Iterator[Role]:
        yield Role("worker", self.nodes, gpus=gpus, enough=self.nodes)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.channel == "websocket":
            raise InputError("channel: Airflow cannot reach a compute node's ports. Remove the key.")
        if self.work_directory and not self.conn_id and not self.work_directory.startswith(("/", "~")):
            raise InputError(f"workDirectory: {self.work_directory!r} is not a full path. Start it with / or ~.")
        if self.trial_memory_size and (option := next((o for o in self.options if o.startswith("--mem-per")), None)):
            raise InputError(f"options: sbatch takes either {option} or trialMemorySize. Remove one.")
        self._check_size()
        return self
