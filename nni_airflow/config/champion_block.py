"""The blocks of a sweep that recurs. They are defined apart, so that other sweeps do not pay for them."""

from pydantic import Field

from nni_airflow.config.fields import Block, PositiveCount, Text


class ChampionBlock(Block):
    repeats: int = Field(5, ge=2, le=100, description="Runs of each contender, on the same fresh seeds.")
    confidence: float = Field(0.95, ge=0.5, lt=1, description="That a promoted challenger is really better.")
    candidates: PositiveCount = Field(3, le=20, description="How many of the best trials contend.")
    refresh: bool = Field(True, description="While the settings stand, each run's model becomes the next version.")
    model_stages: list[Text] | None = Field(None, min_length=1, description="The stages whose outputs are the model.")
    asset: Text | None = Field(None, max_length=200, description="The Asset of new versions; EXPERIMENT.champion.")
