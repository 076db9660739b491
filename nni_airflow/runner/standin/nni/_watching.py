"""Notes what a stretch of someone else's code reads and prints."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from typing import Any, Iterator

from ._system import flush

_Variables = type(os.environ)
_get_variable = _Variables.__getitem__
_readers: dict[object, set[str]] = {}


def _note_variable(variables: Any, name: Any) -> Any:
    for names in list(_readers.values()):
        names.add(os.fsdecode(name))
    return _get_variable(variables, name)


@contextlib.contextmanager
def variables_read() -> Iterator[set[str]]:
    """Only those that Python code asks for."""
    key = object()
    names = _readers[key] = set()
    _Variables.__getitem__ = _note_variable  # type: ignore[method-assign]
    try:
        yield names
    finally:
        del _readers[key]
        if not _readers:
            _Variables.__getitem__ = _get_variable  # type: ignore[method-assign]


@contextlib.contextmanager
def text_printed() -> Iterator[list[str]]:
    """It is printed all the same."""
    texts: list[str] = []
    streams: list[Any] = [stream for stream in (sys.__stdout__, sys.__stderr__) if "write" not in vars(stream)]
    for stream in streams:
        stream.write = lambda text, write=stream.write: texts.append(text) or write(text)  # type: ignore[func-returns-value]
    try:
        yield texts
    finally:
        for stream in streams:
            vars(stream).pop("write", None)


class RecordedOutput:
    """What this process prints until `stop`, so that each trial can print it as if it had done the imports itself."""

    def __init__(self) -> None:
        self._file, self._pipe = tempfile.TemporaryFile(buffering=0), os.dup(1)  # noqa: SIM115
        self._written = self._buffered = b""
        self._redirect(self._file.fileno())

    def stop(self) -> None:
        self._written = self._content()
        flush()
        self._buffered = self._content()[len(self._written) :]
        self._redirect(self._pipe)
        os.close(self._pipe)
        self._file.close()

    @property
    def is_empty(self) -> bool:
        return not (self._written or self._buffered)

    def replay(self) -> None:
        """What was still in a buffer goes there again, and so keeps its place among the trial's own lines."""
        if self._written:
            with open(1, "wb", closefd=False) as pipe:
                pipe.write(self._written)
        if self._buffered:
            sys.stdout.buffer.write(self._buffered)

    def _content(self) -> bytes:
        self._file.seek(0)
        return self._file.read()

    @staticmethod
    def _redirect(descriptor: int) -> None:
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
