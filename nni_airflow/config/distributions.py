"""Search spaces as Python code writes them: with Optuna's distributions, lists and ranges."""

import math
from decimal import Decimal
from typing import Any

from nni_airflow.config.dimensions import without_noise
from nni_airflow.errors import InputError, brief

_MOST_STEPS = 10_000


def in_nni_format(space: Any) -> Any:
    """Anything that it does not know stays as it is. Optuna is not imported, since that would slow DAG parsing."""
    if not isinstance(space, dict):
        return space
    return {name: _dimension(name, entry) for name, entry in space.items()}


def _dimension(name: str, entry: Any) -> Any:
    kinds = {kind.__name__ for kind in type(entry).__mro__}
    if isinstance(entry, list) or "CategoricalDistribution" in kinds:
        options = getattr(entry, "choices", entry)
        for option in (option for option in options if isinstance(option, dict)):
            if not all(isinstance(key, str) for key in option):
                raise InputError(f"parameter {name!r}: {brief(option)} would arrive with text as keys. Use a list.")
        return _typed("choice", *(_within_option(name, option) for option in options))
    if isinstance(entry, tuple):
        raise InputError(
            f"parameter {name!r}: {brief(entry)} could be a range or a choice. "
            "Write a list for a choice, and FloatDistribution(low, high) for a range."
        )
    if isinstance(entry, range):
        rising = entry if entry.step > 0 else entry[::-1]
        return _integers(rising.start, rising.stop, rising.step)
    if "IntDistribution" in kinds:
        return (
            _typed("lograndint", entry.low, entry.high + 1)
            if entry.log
            else _integers(entry.low, entry.high + 1, entry.step)
        )
    if "FloatDistribution" in kinds:
        return (
            _stepped(name, entry)
            if entry.step
            else _typed("loguniform" if entry.log else "uniform", entry.low, entry.high)
        )
    if not isinstance(entry, dict):
        return entry
    if entry.get("_type") == "choice" and isinstance(options := entry.get("_value"), list):
        return entry | {"_value": [_within_option(name, option) for option in options]}
    return entry if "_type" in entry else in_nni_format(entry)


def _within_option(name: str, entry: Any) -> Any:
    """Here a list is a fixed value."""
    if isinstance(entry, list | tuple):
        return [_within_option(name, item) for item in entry]
    if isinstance(entry, dict) and "_type" not in entry:
        return {key: _within_option(key, child) for key, child in entry.items()}
    return _dimension(name, entry)


def _integers(low: int, end: int, step: int) -> dict[str, Any]:
    return _typed("randint", low, end) if step == 1 else _typed("qrandint", low, end, step)


def _stepped(name: str, entry: Any) -> dict[str, Any]:
    """Optuna steps from `low`, and NNI's quniform from 0."""
    if math.isclose(round(entry.low / entry.step) * entry.step, entry.low):
        return _typed("quniform", entry.low, entry.high, entry.step)
    if (count := round((entry.high - entry.low) / entry.step) + 1) > _MOST_STEPS:
        raise InputError(f"parameter {name!r}: has over {_MOST_STEPS:,} steps. Make low a multiple of step.")
    low, step = Decimal(repr(entry.low)), Decimal(repr(entry.step))
    return _typed("choice", *(without_noise(float(low + index * step)) for index in range(count)))


def _typed(kind: str, *values: Any) -> dict[str, Any]:
    return {"_type": kind, "_value": list(values)}
