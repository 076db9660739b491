"""Dataclasses as tagged JSON objects. Messages and the journal both travel this way."""

from __future__ import annotations

import json
from typing import Any, Generic, Mapping, TypeVar

T = TypeVar("T")

_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


class Codec(Generic[T]):
    """`classes` has each under its tag. The tags and the fields are the format, and a class may be renamed freely."""

    def __init__(self, classes: Mapping[str, type[T]]) -> None:
        self.classes = classes
        self._tags = {cls: tag for tag, cls in classes.items()}

    def pack(self, item: T) -> dict[str, Any]:
        return {"type": self._tags[type(item)], **vars(item)}

    def unpack(self, fields: Any) -> T:
        try:
            return self.classes[fields.pop("type")](**fields)
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"not a known entry: {error!r}") from None


def to_line(value: Any) -> bytes:
    return _ENCODER.encode(value).encode() + b"\n"
