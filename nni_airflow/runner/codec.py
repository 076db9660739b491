"""Dataclasses as tagged JSON objects. Messages and the journal both travel this way."""

from __future__ import annotations

import json
from typing import Any, Generic, Iterable, TypeVar

T = TypeVar("T")

_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


class Codec(Generic[T]):
    """The tag is the class's name, so renaming a class or a field changes the format."""

    def __init__(self, classes: Iterable[type[T]]) -> None:
        self._classes = {cls.__name__: cls for cls in classes}

    @staticmethod
    def pack(item: T) -> dict[str, Any]:
        return {"type": type(item).__name__, **vars(item)}

    def unpack(self, fields: Any) -> T:
        try:
            return self._classes[fields.pop("type")](**fields)
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"not a known entry: {error!r}") from None


def to_line(value: Any) -> bytes:
    return _ENCODER.encode(value).encode() + b"\n"
