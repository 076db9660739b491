"""NNI's base class for assessors, for where the real package is not installed."""

from __future__ import annotations

from enum import Enum
from typing import Any


class AssessResult(Enum):
    Good = True
    Bad = False


class Assessor:
    def assess_trial(self, trial_job_id: str, trial_history: list[Any]) -> AssessResult:
        raise NotImplementedError("An assessor must define assess_trial.")

    def trial_end(self, trial_job_id: str, success: bool) -> None:
        pass
