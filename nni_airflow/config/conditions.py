"""A comparison of a metric with a number, as `constraints` and `failIf` have them. It is never evaluated as code."""

import functools
import math
import operator
import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from nni_airflow.config.fields import OneOrMany
from nni_airflow.errors import InputError, brief

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_FORM = re.compile(r"\s*([^\W\d][\w./@ -]*?)\s*(<=|>=|==|!=|<|>)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_SMALLEST_EXCESS = 1e-12


class Condition(NamedTuple):
    metric: str
    comparison: str
    limit: float

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {self.limit:.15g}"

    def holds_for(self, value: float) -> bool:
        return bool(_COMPARISONS[self.comparison](value, self.limit))

    def excess(self, value: float) -> float:
        """How far `value` is from the limit, as a share of that. It is above 0 exactly if the condition is broken."""
        distance = min(abs(value - self.limit) / (abs(self.limit) or 1), 1e12)
        return -distance if self.holds_for(value) else max(distance, _SMALLEST_EXCESS)


@functools.cache
def parse_condition(text: str) -> Condition:
    found = _FORM.fullmatch(text.replace("≤", "<=").replace("≥", ">=")) if len(text) < 500 else None
    if not found or not math.isfinite(float(found[3])):
        raise InputError(
            f"{brief(text)} is not a metric's name, one of {' '.join(_COMPARISONS)}, and a plain number. "
            "Write it like latency < 10, and give each comparison an entry of its own."
        )
    return Condition(found[1], found[2], float(found[3]))


Conditions = Annotated[list[Annotated[str, AfterValidator(lambda text: str(parse_condition(text)))]], OneOrMany]
