"""What someone may ask of a run while it is going."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from nni_airflow.config.documents import plain
from nni_airflow.config.fields import Block, Count, PositiveCount, PositiveSeconds, Text
from nni_airflow.config.problems import describe
from nni_airflow.config.sweep import MAX_CONCURRENCY
from nni_airflow.errors import InputError

MAX_IMPORTED = 10_000


class _Request(Block):
    stage: str | None = Field(None, description="The default is the only stage that it can be meant for.")
    item: Text | None = Field(None, description="With forEach. Without it, an update is for every item.")


class StopTrial(_Request):
    action: Literal["stopTrial"]
    number: Count


class AddTrial(_Request):
    action: Literal["addTrial"]
    parameters: dict[str, Any]
    like: Count | None = Field(None, description="A trial whose upstream variant it takes; by default the best's.")


class Update(_Request):
    action: Literal["update"]
    max_trial_number: PositiveCount | None = Field(None, le=10**9)
    max_experiment_duration: PositiveSeconds | None = None
    trial_concurrency: PositiveCount | None = Field(None, le=MAX_CONCURRENCY)
    search_space: Any = None
    unset: list[Literal["maxTrialNumber", "maxExperimentDuration"]] | None = Field(
        None, description="Limits to remove."
    )


class Import(_Request):
    action: Literal["import"]
    trials: list[tuple[dict[str, Any], Any]] = Field(min_length=1, max_length=MAX_IMPORTED)


class Finish(_Request):
    action: Literal["finish"]


class Cancel(_Request):
    action: Literal["cancel"]


Request = StopTrial | AddTrial | Update | Import | Finish | Cancel
_REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="action")])


def parse_request(document: Any) -> Request:
    try:
        return _REQUESTS.validate_python(plain(document))
    except ValidationError as error:
        action = document.get("action") if isinstance(document, dict) else None
        raise InputError("\n".join(line.removeprefix(f"{action}.") for line in describe(error))) from None
