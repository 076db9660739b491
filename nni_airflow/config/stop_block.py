"""The `stop` block: when a search has done enough, or has spent enough."""

from typing import Annotated, Self

from annotated_types import Gt
from pydantic import Field, model_validator

from nni_airflow.config.fields import Block, PositiveCount, Text
from nni_airflow.errors import InputError


class StopBlock(Block):
    target: float | None = Field(None, description="A score that is good enough.")
    patience: PositiveCount | None = Field(None, description="So many results in a row bring no improvement.")
    total: dict[Text, Annotated[float, Gt(0)]] = Field({}, description="A budget in reported metrics, like {cost: 50}.")

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if self.target is None and not self.patience and not self.total:
            raise InputError("has no rule. Give target, patience or total.")
        return self
