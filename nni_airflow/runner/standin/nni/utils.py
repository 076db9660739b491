"""The parts of `nni.utils` that trials and custom algorithms commonly use."""

from __future__ import annotations

from enum import Enum

from . import _handover

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class OptimizeMode(Enum):
    Minimize = "minimize"
    Maximize = "maximize"


def merge_parameter(base_params: Any, override_params: dict[str, Any] | None) -> Any:
    """Updates a dict or a namespace in place, refusing unknown keys and changes of type."""
    is_dict = isinstance(base_params, dict)
    for key, value in (override_params or {}).items():
        if not (key in base_params if is_dict else hasattr(base_params, key)):
            raise ValueError(f"The parameter {key!r} is not among the base parameters. Add it there.")
        old = base_params[key] if is_dict else getattr(base_params, key)
        if isinstance(old, float) and isinstance(value, int):
            value = float(value)
        if old is not None and not isinstance(value, type(old)):
            raise ValueError(f"The parameter {key!r} is {value!r}, but its base value has type {type(old).__name__}.")
        if is_dict:
            base_params[key] = value
        else:
            setattr(base_params, key, value)
    return base_params


def extract_scalar_reward(value: Any, scalar_key: str = "default") -> Any:
    reward = value.get(scalar_key) if isinstance(value, dict) else value
    if not isinstance(reward, (int, float)):
        raise RuntimeError(f"The metric {value!r} is neither a number nor a dict with one under {scalar_key!r}.")
    return reward


def extract_scalar_history(trial_history: list[Any], scalar_key: str = "default") -> list[Any]:
    return [extract_scalar_reward(value, scalar_key) for value in trial_history]


def __getattr__(name: str) -> object:
    return _handover.attribute("nni.utils", name)
