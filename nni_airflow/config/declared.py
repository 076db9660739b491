"""A search space that an Optuna objective declares as it runs: a distribution for each name that it has asked for."""

import math
from collections.abc import Mapping
from typing import Any

from nni_airflow.config.dimensions import without_noise
from nni_airflow.config.space import identity

Distribution = dict[str, Any]
"""Its `type` is `categorical`, with `choices`, or else `float` or `int`, with `low`, `high`, `step` and `log`."""
Declaration = dict[str, Any]
"""A distribution, with the `value` that a trial has for it."""


def distribution_of(declaration: Declaration) -> Distribution:
    return {key: item for key, item in declaration.items() if key != "value"}


def values_of(declarations: Mapping[str, Declaration]) -> dict[str, Any]:
    return {name: declaration["value"] for name, declaration in declarations.items()}


def categorical(choices: list[Any]) -> Distribution:
    """Without repeats."""
    return {"type": "categorical", "choices": list({identity(choice): choice for choice in choices}.values())}


def contains(distribution: Distribution, value: Any) -> bool:
    if "choices" in distribution:
        return value in distribution["choices"]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    steps = (value - distribution["low"]) / distribution["step"] if distribution["step"] else 0
    return bool(distribution["low"] <= value <= distribution["high"] and abs(steps - round(steps)) < 1e-8)


def middle(distribution: Distribution) -> Any:
    """The first choice, or the middle of the range."""
    if "choices" in distribution:
        return distribution["choices"][0]
    low, high, step = distribution["low"], distribution["high"], distribution["step"]
    value = math.sqrt(low) * math.sqrt(high) if distribution["log"] else low / 2 + high / 2
    value = low + step * int((value - low) / step) if step else value
    return value if distribution["type"] == "int" else min(max(without_noise(value), low), high)


def widened(known: Distribution | None, new: Distribution) -> Distribution:
    """One that holds both, since a range may depend on other parameters. Of two kinds, it is the new one."""
    if not known or known == new or (known["type"], known.get("log")) != (new["type"], new.get("log")):
        return new
    if "choices" in new:
        return categorical([*known["choices"], *new["choices"]])
    step = new["step"] if known["step"] == new["step"] and known["low"] == new["low"] else None
    bounds = {"low": min(known["low"], new["low"]), "high": max(known["high"], new["high"])}
    return new | bounds | {"step": step or (1 if new["type"] == "int" else None)}


def as_search_space(distributions: Mapping[str, Distribution]) -> dict[str, Any]:
    """In NNI's format, where all parameters stand side by side, though a trial may have only some."""
    return {name: dict(zip(("_type", "_value"), _typed(one), strict=True)) for name, one in distributions.items()}


def _typed(distribution: Distribution) -> tuple[str, list[Any]]:
    if "choices" in distribution:
        return "choice", distribution["choices"]
    low, high, step, log = (distribution[key] for key in ("low", "high", "step", "log"))
    if distribution["type"] == "int":
        return ("qrandint", [low, high + 1, step]) if step > 1 else ("log" * log + "randint", [low, high + 1])
    if step and math.isclose(round(low / step) * step, low):  # NNI's steps count from 0
        return "quniform", [low, high, step]
    return "log" * log + "uniform", [low, high]
