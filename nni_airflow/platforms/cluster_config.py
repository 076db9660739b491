"""The keys that all clusters have, and those of clusters that can run an OpenPAI job."""

from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_serializer, model_validator

from nni_airflow.config import openpai_job, references
from nni_airflow.config.fields import MASK, LocalPath, PositiveCount, Text
from nni_airflow.config.training_service import MAX_NODES, Role, ServiceBlock, by_rank
from nni_airflow.errors import InputError
from nni_airflow.runner.secrecy import secrets_within

NNI_IMAGE = "msranni/nni:latest"
_AS_OPENPAI_RUNS_IT = 'set -eu\n[ -z "${BASH-}" ] || set -o pipefail\n'


def _without_secrets(text: str, info: ValidationInfo) -> str:
    if info.context and any(secrets_within(text)):
        raise InputError("holds a secret, which would be stored with the run. Move it to the sweep's env.")
    return text


StoredText = Annotated[Text, AfterValidator(_without_secrets)]
"""Text such as a shell line, in which a user might write a secret."""


class MountPoints(NamedTuple):
    """One shared folder, under its two names."""

    on_nodes: str
    on_airflow: str | None
    """None if Airflow does not mount it. The service's `site_of` must then reach each environment's files."""


class ClusterBlock(ServiceBlock):
    """An environment is one or more containers, and runs one trial at a time."""

    conn_id: Text | None = Field(None, description="The Airflow connection to the cluster.")
    trial_concurrency: PositiveCount | None = Field(None, description="The most environments on this cluster.")

    @property
    def job(self) -> openpai_job.Job | None:
        """The OpenPAI job that gives it its roles, if one does."""
        return None

    def roles_by_rank(self, gpus: int) -> list[Role]:
        """In the order of their ranks. `gpus` is the sweep's `trialGpuNumber`."""
        return by_rank(list(self.roles(gpus)))

    def commands(self, default: str | None, tuned: Collection[str]) -> dict[str, str | None]:
        return {role.name: default for role in self.roles_by_rank(0)}

    def roles(self, gpus: int) -> Iterator[Role]:
        """The kinds of node in one environment. By default it is one node."""
        yield Role("trial", gpus=gpus)

    @property
    def mount_points(self) -> MountPoints:
        """Where the folder is that runners and Airflow exchange files in, unless its service has its own `share`."""
        raise InputError(f"trainingService.platform: the block of {self.platform} lacks mount_points. Implement that.")

    @property
    def node_count(self) -> int:
        return sum(role.count for role in self.roles_by_rank(0))

    def _check_size(self) -> None:
        if self.node_count > MAX_NODES:
            raise InputError(f"a trial has {self.node_count} nodes, above the limit of {MAX_NODES}. Use fewer.")


class JobBlock(ClusterBlock):
    """A cluster that can take its roles from an OpenPAI job."""

    openpai_config: dict[str, Any] | None = Field(None, description="An OpenPAI job, whose parameters are tuned.")
    openpai_config_file: LocalPath | None = Field(None, description="The same, in a file.")

    @cached_property
    def job(self) -> openpai_job.Job | None:
        return openpai_job.parse_job(self.openpai_config) if self.openpai_config else None

    def commands(self, default: str | None, tuned: Collection[str]) -> dict[str, str | None]:
        if not self.job:
            return super().commands(default, tuned)
        return {
            role.name: _AS_OPENPAI_RUNS_IT + self.job.entrypoint(role.name, tuned) for role in self.roles_by_rank(0)
        }

    @model_validator(mode="after")
    def _read_job(self, info: ValidationInfo) -> Self:
        if info.context and self.openpai_config_file:
            if self.openpai_config:
                raise InputError("openpaiConfig and openpaiConfigFile are both given. Remove one.")
            self.openpai_config = openpai_job.read_job_document(Path(self.openpai_config_file))
        try:
            if job := self.job:
                for role in job.task_roles:
                    entrypoint = references.check(job.entrypoint(role), ("parameters", "trial", "secrets"))
                    for reference in references.split(entrypoint)[1]:
                        if reference[0] == "secrets":
                            job.secret(reference)
        except InputError as error:
            raise InputError("\n".join(f"openpaiConfig: {line}" for line in str(error).splitlines())) from None
        return self

    @field_serializer("openpai_config")
    def _mask_job(self, job: dict[str, Any] | None) -> dict[str, Any] | None:
        return job and masked_job(job)


def masked_job(job: dict[str, Any]) -> dict[str, Any]:
    def mask(value: Any, is_secret: bool) -> Any:
        if isinstance(value, dict):
            return {key: mask(item, is_secret or key in ("secrets", "password")) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item, is_secret) for item in value]
        return MASK if is_secret and "$secrets" not in str(value) else value

    return job | {key: mask(job[key], key == "secrets") for key in ("secrets", "prerequisites", "extras") if key in job}
