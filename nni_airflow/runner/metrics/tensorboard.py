"""The scalars of a TensorBoard event file. The runner installs nothing, so it reads the few fields that it needs.

A file is a series of records: a length, a checksum, an `Event` as a protocol buffer, and a checksum. The numbers of the
fields are those of TensorFlow's event.proto, summary.proto and tensor.proto.
"""

from __future__ import annotations

import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator, NamedTuple

_HEAD = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_LARGEST_EVENT = 2**24  # a larger one holds a graph or a video
_EVENT_STEP, _EVENT_SUMMARY, _SUMMARY_VALUE = 2, 5, 1
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT = 1, 4
_DTYPES = {1: ("<f", 5), 2: ("<d", 6)}  # float and double, each with the field that holds it unless `_CONTENT` does


class Scalar(NamedTuple):
    tag: str
    step: int
    value: float


class EventFile:
    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path, self._offset = path, offset

    def read(self) -> Iterator[Scalar]:
        """Those that have been written whole since the last call."""
        with self._path.open("rb") as file:
            size = file.seek(0, 2)
            while self._offset + _HEAD.size <= size:
                file.seek(self._offset)
                length = _HEAD.unpack(file.read(_HEAD.size))[0]
                if (end := self._offset + _HEAD.size + length + _CHECKSUM_BYTES) > size:
                    return
                self._offset = end
                with suppress(IndexError, TypeError, struct.error):  # it is of a kind that we do not know
                    yield from _scalars(file.read(length)) if length <= _LARGEST_EVENT else ()


def _scalars(data: bytes) -> Iterator[Scalar]:
    event = dict(_fields(data))
    for number, content in _fields(event.get(_EVENT_SUMMARY, b"")):
        fields = dict(_fields(content)) if number == _SUMMARY_VALUE else {}
        if (value := _value_of(fields)) is not None:
            yield Scalar(fields.get(_TAG, b"").decode(errors="replace"), event.get(_EVENT_STEP, 0), value)


def _value_of(fields: dict[int, Any]) -> float | None:
    """PyTorch writes a simple value, and TensorFlow 2 a tensor of one number."""
    if _SIMPLE_VALUE in fields:
        return _unpacked("<f", fields[_SIMPLE_VALUE])
    tensor = dict(_fields(fields.get(_TENSOR, b"")))
    if tensor.get(_DTYPE) not in _DTYPES:
        return None
    layout, field = _DTYPES[tensor[_DTYPE]]
    data = tensor.get(_CONTENT) or tensor.get(field, b"")
    return _unpacked(layout, data) if len(data) == struct.calcsize(layout) else None


def _unpacked(layout: str, data: bytes) -> float:
    """The shortest number that is stored as these bytes: 0.1, and not 0.10000000149."""
    value: float = struct.unpack(layout, data)[0]
    for digits in range(1, 10):
        with suppress(OverflowError):
            if struct.pack(layout, short := float(f"{value:.{digits}g}")) == data:
                return short
    return value


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its integer or its bytes."""
    position = 0
    while position < len(data):
        key, position = _varint(data, position)
        if key & 7 == 0:
            value, position = _varint(data, position)
            yield key >> 3, value
            continue
        length, position = _varint(data, position) if key & 7 == 2 else (8 if key & 7 == 1 else 4, position)
        yield key >> 3, data[position : position + length]
        position += length


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, shift in enumerate(range(0, 70, 7), position):
        value |= (data[index] & 0x7F) << shift
        if data[index] < 0x80:
            break
    return value - (value >> 63 << 64), index + 1
