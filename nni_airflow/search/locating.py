"""Finds the parameters of an earlier run in today's search space, which may have been edited since."""

import math
from typing import Any

from nni_airflow.spec.dimensions import Integers, Reals
from nni_airflow.spec.space import Choice, Constant, Point, Space, identity


class OutsideError(ValueError):
    """The message names the parameter."""


def locate(space: Space, parameters: Any) -> Point:
    """Parameters that the space has lost are ignored. Those that it has gained are missing from the point."""
    if not isinstance(parameters, dict):
        raise OutsideError("the whole of them")
    point: Point = {}
    for name, entry in space.entries.items():
        if name in parameters and not isinstance(entry, Constant):
            found = (
                _in_choice(entry, parameters[name]) if isinstance(entry, Choice) else _in_range(entry, parameters[name])
            )
            if found is None:
                raise OutsideError(name)
            point |= found
    return point


def point_of(space: Space, parameters: Any) -> Point | None:
    """Only if they give each of its parameters a value that it allows."""
    try:
        point = locate(space, parameters)
    except OutsideError:
        return None
    return point if point == completed(space, point) else None


def completed(space: Space, point: Point) -> Point:
    """With the first option, or the middle of the range, for what it lacks."""
    return space.point(lambda dimension: point.get(dimension.key, 0 if isinstance(dimension, Choice) else 0.5))


def exactly(located: Any, original: Any) -> Any:
    """The parameters at a located point, without the rounding that the way there and back has added."""
    if isinstance(located, dict) and isinstance(original, dict):
        return {name: exactly(value, original.get(name)) for name, value in located.items()}
    is_rounding = (
        isinstance(located, float) and isinstance(original, float) and math.isclose(located, original, rel_tol=1e-7)
    )
    return original if is_rounding else located


def _in_choice(choice: Choice, value: Any) -> Point | None:
    for index, option in enumerate(choice.options):
        if isinstance(option, Constant):
            if identity(option.value) == identity(value):
                return {choice.key: index}
        elif isinstance(value, dict) and option.entries["_name"] == Constant(value.get("_name")):
            return {choice.key: index, **locate(option, value)}
    return None


def _in_range(dimension: Integers | Reals, value: Any) -> Point | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not dimension.at(0) <= value <= dimension.at(1):
        return None
    return {dimension.key: dimension.quantile_of(value)}
