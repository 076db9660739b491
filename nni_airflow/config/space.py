"""Search spaces: NNI's ten types, in groups and choices that are nested to any depth."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from nni_airflow.config.dimensions import ARGUMENTS, Integers, Reals, parse_numeric
from nni_airflow.errors import InputError, brief, suggest

MAX_PARAMETERS = 500
DECLARED = "declared"
"""Stands in the place of the search space of an Optuna objective, whose trials declare it."""
TYPES = ("choice", "constant", *ARGUMENTS)
_ARCHITECTURE_TYPES = ("layer_choice", "input_choice", "mutable_layer")
# Other tuners write one parameter as a mapping with these keys. Read as a group, it would be searched wrongly.
_KEYS_OF_OTHER_TUNERS = {"value", "values", "choices", "options", "range", "bounds", "grid_search", *TYPES}

Parameters = dict[str, Any]
Point = dict[str, float]
"""A place in a space: for each active dimension's key, a choice's index or a number's quantile."""
_Path = tuple[str | int, ...]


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
    """A whole search space, a group of parameters in one, or an option that has parameters of its own."""

    entries: dict[str, "Entry"]
    form: Literal["mapping", "list", "single"] = "mapping"
    """How a trial gets the entries' values. Those of a list, and a single one, are named by their positions."""

    @cached_property
    def dimensions(self) -> list[Dimension]:
        """The dimensions at this level and in its groups, without those nested in its choices."""
        varying = (entry for entry in self.entries.values() if not isinstance(entry, Constant))
        return [found for entry in varying for found in (entry.dimensions if isinstance(entry, Space) else [entry])]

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

    def parameters(self, point: Point) -> Any:
        """What a trial at `point` receives."""
        return self.assemble({name: _value(entry, point) for name, entry in self.entries.items()})

    def assemble(self, values: dict[str, Any]) -> Any:
        """The entries' values in this space's form."""
        return values if self.form == "mapping" else list(values.values()) if self.form == "list" else values["0"]

    def take_apart(self, value: Any) -> dict[str, Any] | None:
        """The reverse of `assemble`; None if `value` has another form."""
        if self.form == "mapping":
            return value if isinstance(value, dict) else None
        items = [value] if self.form == "single" else value
        is_fitting = isinstance(items, list) and len(items) == len(self.entries)
        return dict(zip(self.entries, items, strict=True)) if is_fitting else None

    def could_give(self, value: Any) -> bool:
        """Whether `value` stands for this option of a choice: by its `_name`, or else by its keys and fixed values."""
        if (parts := self.take_apart(value)) is None:
            return False
        if isinstance(name := self.entries.get("_name"), Constant):
            return is_same(parts.get("_name"), name.value)
        fixed = ((key, entry.value) for key, entry in self.entries.items() if isinstance(entry, Constant))
        return parts.keys() == self.entries.keys() and all(is_same(parts[key], constant) for key, constant in fixed)


Entry = Space | Dimension | Constant


def _value(entry: Entry, point: Point) -> Any:
    match entry:
        case Constant():
            return entry.value
        case Space():
            return entry.parameters(point)
        case Choice():
            return _value(entry.options[int(point[entry.key])], point)
    return entry.at(point[entry.key])


def identity(parameters: Any) -> str:
    """Equal for two parameter sets exactly when a trial cannot tell them apart."""
    return json.dumps(parameters, sort_keys=True)


def is_same(one: Any, other: Any) -> bool:
    """Equality as a browser has it: 1 is 1.0, but unlike in Python, 0 is not false."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def as_before(edited: Any, original: Any) -> Any:
    """A browser turns 1.0 into 1, so whatever was left alone in it is taken from the original."""
    if is_same(edited, original):
        return original
    if isinstance(edited, dict) and isinstance(original, dict):
        return {name: as_before(entry, original.get(name)) for name, entry in edited.items()}
    if isinstance(edited, list) and isinstance(original, list):
        floats = {item: item for item in original if type(item) is float}
        old = [*original, *[None] * len(edited)]
        return [
            floats.get(item, item) if type(item) is int else as_before(item, was)
            for item, was in zip(edited, old, strict=False)
        ]
    return edited


def name_of(dimension: Dimension) -> str:
    """As a reference names it, like `optimizer.lr`."""
    return ".".join(part for part in json.loads(dimension.key) if isinstance(part, str))


def parse_space(document: Any) -> Space:
    if document == DECLARED:
        return Space({})
    if not isinstance(document, dict) or not document:
        raise InputError(
            f"{brief(document)} names no parameters. Write it like lr: {{_type: uniform, _value: [0, 1]}}."
        )
    space = Space({name: _parse_parameter(spec, (name,)) for name, spec in document.items()})
    if (count := sum(1 for _ in space.walk())) > MAX_PARAMETERS:
        raise InputError(f"has {count} parameters, above the limit of {MAX_PARAMETERS}. Tune fewer at once.")
    return space


def is_architecture_search(document: Any) -> bool:
    specs = document.values() if isinstance(document, dict) else ()
    return any(isinstance(spec, dict) and spec.get("_type") in _ARCHITECTURE_TYPES for spec in specs)


def typed_parameters(value: Any) -> Iterator[dict[str, Any]]:
    """The mappings in `value` that are written like a parameter, with a `_type` or a `_value`."""
    if _is_typed(value):
        yield value
        return
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(child, dict | list):
            yield from typed_parameters(child)


def refuse_space_as_value(value: Any) -> None:
    """For values that reach a trial as they are."""
    for spec in typed_parameters(value):
        if str(spec.get("_type")).lower() in TYPES and "_value" in spec:
            raise InputError(f"{brief(spec)} would reach trials as it is, and not be sampled. Move it to searchSpace.")


def _parse_parameter(spec: Any, path: _Path) -> Entry:
    """Outside any choice, where a bare list is a choice."""
    if not isinstance(spec, dict) or not _is_group(spec):
        return _parse_dimension(spec, path)
    return Space(
        {
            name: _parse_parameter(child, (*path, name)) if _varies(child) else Constant(child)
            for name, child in spec.items()
        }
    )


def _varies(spec: Any) -> bool:
    return isinstance(spec, list) or _is_typed(spec) or (isinstance(spec, dict) and any(map(_varies, spec.values())))


def _is_group(spec: dict[str, Any]) -> bool:
    lists = {name.lower() for name, child in spec.items() if isinstance(child, list)}
    return _varies(spec) and not _is_typed(spec) and not lists & _KEYS_OF_OTHER_TUNERS


def _parse_dimension(spec: Any, path: _Path) -> Dimension | Constant:
    key = json.dumps(path)  # unambiguous, whatever the names contain
    try:
        kind, values = _type_and_value(spec)
        if kind == "constant":
            return Constant(values)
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
            "a fixed value belongs in `inputs`, or in {_type: constant, _value: VALUE}."
        )
    kind = str(keys["_type"]).strip().lower()
    if kind not in TYPES:
        raise InputError(f"unknown _type {brief(keys['_type'])}. {suggest(kind, TYPES)}")
    return kind, keys["_value"]


def _parse_option(option: Any, path: _Path) -> Space | Constant:
    entry = _parse_within_option(option, path)
    return entry if isinstance(entry, Space | Constant) else Space({"0": entry}, "single")


def _parse_within_option(spec: Any, path: _Path) -> Entry:
    """Here a bare list is a fixed value."""
    if _is_typed(spec):
        return _parse_dimension(spec, path)
    if isinstance(spec, list) and any(typed_parameters(spec)):
        return Space({str(n): _parse_within_option(item, (*path, str(n))) for n, item in enumerate(spec)}, "list")
    if isinstance(spec, dict) and ("_name" in spec or any(typed_parameters(spec))):
        return Space({name: _parse_within_option(child, (*path, name)) for name, child in spec.items()})
    return Constant(spec)


def _is_typed(spec: Any) -> bool:
    return isinstance(spec, dict) and any(key.lower() in ("_type", "_value") for key in spec)
