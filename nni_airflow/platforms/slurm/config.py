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
        raise InputError(f"{value} could be minutes or seconds. Write it like {value}m, 4h or '1-12:00:00'.")
    return (seconds_of(value) or value) if isinstance(value, str) else value


def _option(text: str) -> str:
    if not re.match(r"--[a-z][\w-]*(=|$)", text):
        raise InputError(f"{text!r} is not one long option. Write it like --mail-type=END or --exclusive.")
    if (name := text.partition("=")[0]) in _OURS:
        raise InputError(f"{name} decides how the job is run or found, so it cannot be changed. Remove it.")
    return text


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class SlurmBlock(ClusterBlock):
    service_class = "nni_airflow.platforms.slurm.service:SlurmService"
    advice: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("cpus", "cpuspertask"), _CPUS),
        **dict.fromkeys(("mem", "memory"), _MEMORY),
        **dict.fromkeys(("gpus", "gres", "gpuspernode"), _GPUS),
        "modules": "Write prologue: [module load NAME].",
    }

    platform: Literal["slurm"]
    conn_id: Text | None = Field(None, description="An Airflow SSH connection to a login node.")
    work_directory: Text | None = Field(None, description="A folder that all nodes see, for the run's files.")
    partition: Text | None = None
    account: Text | None = None
    qos: Text | None = None
    constraint: Text | None = Field(None, description="The features that its nodes must have.")
    time: Annotated[Seconds, BeforeValidator(_time, json_schema_input_type=str)] | None = Field(
        None, description="Each job's time limit."
    )
    nodes: PositiveCount = Field(1, description="Nodes that run one trial together.")
    trial_cpu_number: PositiveCount | None = Field(None, description="On each node.")
    trial_memory_size: Megabytes | None = Field(None, description="On each node.")
    gpu_type: Text | None = Field(None, description="As in --gres=gpu:TYPE:1.")
    prologue: Annotated[list[StoredText], BeforeValidator(_listed, json_schema_input_type=str | list[str])] = Field(
        [], description="Lines of bash that a job runs first, such as `module load`."
    )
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
        self._check_size()
        return self
