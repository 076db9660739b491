"""Search spaces: NNI's ten types, with choices nested to any depth."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nni_airflow.errors import InputError, brief, suggest
from nni_airflow.spec.dimensions import ARGUMENTS, Integers, Reals, parse_numeric

MAX_PARAMETERS = 500
_ARCHITECTURE_TYPES = ("layer_choice", "input_choice", "mutable_layer")

Parameters = dict[str, Any]
Point = dict[str, float]
"""A place in a space: for each active dimension's key, a choice's index or a number's quantile."""


@dataclass(frozen=True)
class Constant:
    value: Any


@dataclass(frozen=True)
class Choice:
    key: str
    options: tuple["Space | Constant", ...]

    @property
    def size(self) -> float:
        return sum(option.size if isinstance(option, Space) else 1 for option in self.options)


Dimension = Choice | Integers | Reals


@dataclass(frozen=True)
class Space:
    entries: dict[str, Dimension | Constant]

    @cached_property
    def dimensions(self) -> list[Dimension]:
        """The dimensions at this level, without those nested in its choices."""
        return [entry for entry in self.entries.values() if not isinstance(entry, Constant)]

    @cached_property
    def size(self) -> float:
        """How many parameter sets there are; infinite if that is beyond counting."""
        size = math.prod(float(min(dimension.size, 1e18)) for dimension in self.dimensions)
        return size if size < 1e15 else math.inf

    def walk(self) -> Iterator[Dimension]:
        """All dimensions, nested ones included."""
        for dimension in self.dimensions:
            yield dimension
            for option in dimension.options if isinstance(dimension, Choice) else ():
                if isinstance(option, Space):
                    yield from option.walk()

    def point(self, pick: Callable[[Dimension], float]) -> Point:
        """The point that `pick` leads to. It is asked only about branches that it has chosen."""
        point: Point = {}
        for dimension in self.dimensions:
            point[dimension.key] = picked = pick(dimension)
            if isinstance(dimension, Choice) and isinstance(option := dimension.options[int(picked)], Space):
                point |= option.point(pick)
        return point

    def parameters(self, point: Point) -> Parameters:
        """What a trial at `point` receives."""
        return {name: _value(entry, point) for name, entry in self.entries.items()}


def _value(entry: Space | Dimension | Constant, point: Point) -> Any:
    match entry:
        case Constant():
            return entry.value
        case Space():
            return entry.parameters(point)
        case Choice():
            return _value(entry.options[int(point[entry.key])], point)
    return entry.at(point[entry.key])


def identity(parameters: Parameters) -> str:
    """Equal for two parameter sets exactly when a trial cannot tell them apart."""
    return json.dumps(parameters, sort_keys=True)


def parse_space(document: Any) -> Space:
    if not isinstance(document, dict) or not document:
        raise InputError(
            f"{brief(document)} names no parameters. Write it like lr: {{_type: uniform, _value: [0, 1]}}."
        )
    space = Space({name: _parse_dimension(spec, (name,)) for name, spec in document.items()})
    if (count := sum(1 for _ in space.walk())) > MAX_PARAMETERS:
        raise InputError(f"has {count} parameters, above the limit of {MAX_PARAMETERS}. Tune fewer at once.")
    return space


def as_before(edited: Any, original: Any) -> Any:
    """A browser turns 1.0 into 1, so the entries that were left alone in it are taken from the original."""
    if not isinstance(edited, dict) or not isinstance(original, dict):
        return edited
    return edited | {name: entry for name, entry in original.items() if name in edited and edited[name] == entry}


def is_architecture_search(document: Any) -> bool:
    specs = document.values() if isinstance(document, dict) else ()
    return any(isinstance(spec, dict) and spec.get("_type") in _ARCHITECTURE_TYPES for spec in specs)


def _parse_dimension(spec: Any, path: tuple[str | int, ...]) -> Dimension:
    key = json.dumps(path)  # unambiguous, whatever the names contain
    try:
        kind, values = _type_and_value(spec)
        if kind != "choice":
            return parse_numeric(key, kind, values)
        if not isinstance(values, list) or not values:
            raise InputError(f"choice {brief(values)} has no options. Write _value: [first, second].")
    except InputError as error:
        raise InputError(f"parameter {'.'.join(map(str, path))!r}: {error}") from None
    return Choice(key, tuple(_parse_option(option, (*path, index)) for index, option in enumerate(values)))


def _type_and_value(spec: Any) -> tuple[str, Any]:
    if isinstance(spec, list):
        return "choice", spec
    keys = {key.lower(): value for key, value in spec.items()} if isinstance(spec, dict) else {}
    if "_type" not in keys or "_value" not in keys:
        raise InputError(
            f"{brief(spec)} needs the keys _type and _value. Write it like {{_type: choice, _value: [1, 2]}}; "
            "a fixed value belongs in `inputs`."
        )
    kind = str(keys["_type"]).strip().lower()
    if kind != "choice" and kind not in ARGUMENTS:
        raise InputError(f"unknown _type {brief(keys['_type'])}. {suggest(kind, ['choice', *ARGUMENTS])}")
    return kind, keys["_value"]


def _parse_option(option: Any, path: tuple[str | int, ...]) -> Space | Constant:
    if not isinstance(option, dict) or "_name" not in option:
        return Constant(option)
    return Space(
        {
            name: _parse_dimension(spec, (*path, name)) if _is_dimension(spec) else Constant(spec)
            for name, spec in option.items()
        }
    )


def _is_dimension(spec: Any) -> bool:
    return isinstance(spec, dict) and any(key.lower() in ("_type", "_value") for key in spec)
