"""Our parameters as Optuna's distributions, under the user's own names."""

import json
import math
from contextlib import suppress
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nni_airflow.config.declared import Distribution
from nni_airflow.config.dimensions import Integers
from nni_airflow.config.space import Choice, Constant, Dimension, Space


def to_optuna(distribution: Distribution) -> BaseDistribution:
    if "choices" in distribution:
        return CategoricalDistribution([as_choice(choice) for choice in distribution["choices"]])
    low, high, step, log = (distribution[key] for key in ("low", "high", "step", "log"))
    if step and not math.isclose(steps := (high - low) / step, round(steps)):  # or Optuna would warn of it
        high = low + step * math.floor(steps)
    return (IntDistribution if distribution["type"] == "int" else FloatDistribution)(low, high, log, step)


def from_optuna(distribution: Any) -> Distribution:
    if isinstance(distribution, CategoricalDistribution):
        return {"type": "categorical", "choices": list(map(from_choice, distribution.choices))}
    kind = "int" if isinstance(distribution, IntDistribution) else "float"
    return {"type": kind, **{key: getattr(distribution, key) for key in ("low", "high", "step", "log")}}


def as_choice(value: Any) -> Any:
    """Optuna can store only plain values as choices."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def from_choice(choice: Any) -> Any:
    """The reverse of `as_choice`."""
    with suppress(ValueError):
        return json.loads(choice) if isinstance(choice, str) and choice.startswith(("[", "{")) else choice
    return choice


def distribution_for(dimension: Dimension) -> Distribution:
    """A normal one becomes the range of its values, and an option with parameters its name."""
    if isinstance(dimension, Choice):
        return {"type": "categorical", "choices": [_label(*entry) for entry in enumerate(dimension.options)]}
    low, high, step = dimension.at(0), dimension.at(1), dimension.step
    if isinstance(dimension, Integers):
        return {"type": "int", "low": low, "high": high, "step": step, "log": dimension.log}
    has_steps = step and not dimension.log and all(math.isclose(round(end / step) * step, end) for end in (low, high))
    return {
        "type": "float",
        "low": low,
        "high": high,
        "step": step if has_steps else None,
        "log": dimension.log and low > 0,
    }


def _label(position: int, option: Space | Constant) -> Any:
    if isinstance(option, Constant):
        return option.value
    name = option.entries.get("_name")
    return name.value if isinstance(name, Constant) else f"option {position}"


class Names:
    """Optuna refuses a name that comes back with other choices or another type. Here that gets a name of its own."""

    def __init__(self) -> None:
        self._kinds: dict[str, list[Any]] = {}

    def of(self, name: str, distribution: Distribution) -> str:
        kind = [distribution.get(key) for key in ("type", "log", "choices")]
        if kind not in (kinds := self._kinds.setdefault(name, [])):
            kinds.append(kind)
        return f"{name} ({kinds.index(kind) + 1})" if kinds.index(kind) else name
