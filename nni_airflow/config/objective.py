"""The objective: which metric ranks the trials, and in which direction."""

import posixpath
import re
from typing import Any, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from nni_airflow.config.algorithms import Mode
from nni_airflow.config.fields import Block, Text
from nni_airflow.errors import InputError, brief


class Objective(Block):
    metric: Text = Field("default", description="The key to read when a trial reports a mapping.")
    mode: Mode | None = Field(None, description="Whether a higher or a lower score is better.")
    pattern: Text | None = Field(None, description="Finds the metric in printed lines, as its first group.")
    file: Text | None = Field(None, description="The CSV, JSON or JSON lines file in which trials log the metric.")
    tensorboard: Text | None = Field(None, description="The folder in which trials log the metric for TensorBoard.")
    score_last_intermediate: bool = Field(False, description="Score trials that give no final metric.")

    _is_nnis_default: bool = False

    @property
    def has_nnis_default(self) -> bool:
        """Whether the file that has just been read states no direction. A stored plan always has one."""
        return self._is_nnis_default

    @property
    def logged_in(self) -> tuple[str, str] | None:
        """The key that says where trials log the metric, with its path."""
        return ("file", self.file) if self.file else ("tensorboard", self.tensorboard) if self.tensorboard else None

    @model_serializer(mode="wrap")
    def _without_empty_keys(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {key: value for key, value in dump(self).items() if value or key not in ("file", "tensorboard")}

    @field_validator("file", "tensorboard")
    @classmethod
    def _is_the_trials_own(cls, written: str) -> str:
        path = posixpath.normpath(written.strip().replace("\\", "/"))
        if path.partition("/")[0] in ("", "..", "~") or re.search(r"^\w:|<%|^\$", path):
            raise InputError(
                f"{brief(written)} is not a path within a trial's working folder or its output, so all trials would "
                "share it. Write it like logs/metrics.csv, with * for what varies."
            )
        return path

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(given := [key for key in ("pattern", "file", "tensorboard") if getattr(self, key)]) > 1:
            raise InputError(f"{' and '.join(given)} both say where the metric is. Remove one.")
        if self.logged_in and "metric" not in self.model_fields_set:
            raise InputError(f"{given[0]}: needs the name of a metric in it. Add one, like metric: val_loss.")
        return self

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
