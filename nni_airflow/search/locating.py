"""Finds the parameters of an earlier run in today's search space, which may have been edited since."""

import math
from typing import Any

from nni_airflow.spec.dimensions import Integers, Reals
from nni_airflow.spec.space import Choice, Constant, Entry, Point, Space, identity


class OutsideError(ValueError):
    """The message names the parameter."""


def locate(space: Space, parameters: Any, *, rounds: bool = True) -> Point:
    """Parameters that the space has lost are ignored. Those that it has gained are missing from the point.

    A value between two steps is taken for the nearer one if it `rounds`, and otherwise lies outside.
    """
    if (values := space.take_apart(parameters)) is None:
        raise OutsideError("the whole of them")
    point: Point = {}
    for name, entry in space.entries.items():
        if name in values:
            if (found := _in_entry(entry, values[name], rounds)) is None:
                raise OutsideError(name)
            point |= found
    return point


def part_of_point(space: Space, parameters: Any, *, rounds: bool = True) -> Point | None:
    """As `locate`, with None for parameters that lie outside the space."""
    try:
        return locate(space, parameters, rounds=rounds)
    except OutsideError:
        return None


def point_of(space: Space, parameters: Any) -> Point | None:
    """Only if they give each of its parameters a value that it allows: no tuner suggests this point again."""
    point = part_of_point(space, parameters, rounds=False)
    return point if point is not None and point == completed(space, point) else None


def completed(space: Space, point: Point) -> Point:
    """With the first option, or the middle of the range, for what it lacks."""
    return space.point(lambda dimension: point.get(dimension.key, 0 if isinstance(dimension, Choice) else 0.5))


def exactly(located: Any, original: Any) -> Any:
    """The parameters at a located point, without the rounding that the way there and back has added."""
    if isinstance(located, dict) and isinstance(original, dict):
        return {name: exactly(value, original.get(name)) for name, value in located.items()}
    if isinstance(located, list) and isinstance(original, list) and len(located) == len(original):
        return list(map(exactly, located, original))
    if not isinstance(located, float) or not isinstance(original, float):
        return located
    is_a_step = located == float(f"{original:.10g}")
    return original if math.isclose(located, original, rel_tol=1e-7) and not is_a_step else located


def _in_entry(entry: Entry, value: Any, rounds: bool) -> Point | None:
    match entry:
        case Constant():
            return {}
        case Space():
            return None if entry.take_apart(value) is None else locate(entry, value, rounds=rounds)
        case Choice():
            return _in_choice(entry, value, rounds)
    return _in_range(entry, value, rounds)


def _in_choice(choice: Choice, value: Any, rounds: bool) -> Point | None:
    outside, wanted = None, identity(value)
    for index, option in enumerate(choice.options):
        if isinstance(option, Constant):
            if identity(option.value) == wanted:
                return {choice.key: index}
        elif option.could_give(value):
            try:
                return {choice.key: index, **locate(option, value, rounds=rounds)}
            except OutsideError as error:  # another option may differ from this one only in its ranges
                outside = error if option.form == "mapping" else outside
    if outside:
        raise outside
    return None


def _in_range(dimension: Integers | Reals, value: Any, rounds: bool) -> Point | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not dimension.at(0) <= value <= dimension.at(1):
        return None
    quantile = dimension.quantile_of(value)
    if dimension.step and not rounds and abs(dimension.at(quantile) - value) > dimension.step * 1e-6:
        return None
    return {dimension.key: quantile}
