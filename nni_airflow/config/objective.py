"""The objective: which metric ranks the trials, and in which direction."""

import re

from pydantic import Field, ValidationInfo, field_validator

from nni_airflow.config.algorithms import Mode
from nni_airflow.config.fields import Block, Text
from nni_airflow.errors import InputError, brief


class Objective(Block):
    metric: Text = Field("default", description="The key to read when a trial reports a mapping.")
    mode: Mode | None = None
    pattern: Text | None = Field(None, description="Finds the metric in printed lines, as its first group.")
    score_last_intermediate: bool = Field(False, description="Score trials that give no final metric.")

    _is_nnis_default: bool = False

    @property
    def has_nnis_default(self) -> bool:
        """Whether the file that has just been read states no direction. A stored plan always has one."""
        return self._is_nnis_default

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str, info: ValidationInfo) -> str:
        if info.context and "\b" in pattern:  # it can never match, but a stored run that has one must still open
            raise InputError(
                f"{brief(pattern)} holds a backspace, which is what \\b means in double quotes. "
                "Put the pattern in single quotes, or write \\\\b in JSON and Python."
            )
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(
                f"{brief(pattern)} is not a regular expression ({error}). Write it like 'loss=(\\S+)'."
            ) from None
        return pattern
