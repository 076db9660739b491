"""Carries what a `functools.cache` holds from one trial to the next, though the user's modules run anew for each.

A value is kept as a pickle, so each trial gets a copy as the function returned it, whatever other trials did to theirs.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import sys
import time
from types import FunctionType
from typing import Any, Callable, NamedTuple

from ._fingerprint import Copier, UnkeptError, fingerprint
from ._randomness import random_states, set_random_states
from ._settings import ProcessSettings
from ._snapshot import Snapshot
from ._source import is_own
from ._watching import variables_read

_lru_cache = functools.lru_cache
_CALLS_TO_JUDGE_BY = 100
# A call depends only on the variables that it reads, and these others differ without changing a value.
_NO_INPUT = ("the variables", "a signal's handler", "an interval timer")


class _Value(NamedTuple):
    data: bytes
    variables: dict[str, str | None]
    files: dict[str, object]
    draws: dict[str, tuple[bytes, bytes]]
    """For each generator of random numbers that the call used, its state before and after."""


class _Cache:
    """One function's."""

    def __init__(self, name: str, size: int | None) -> None:
        self.name, self.size = name, size
        self.values: dict[bytes, _Value] = {}
        self.calls, self.seconds, self.overhead = 0, 0.0, 0.0

    @property
    def is_worthwhile(self) -> bool:
        """Not if its calls are many, and quicker than keeping their values."""
        return self.calls < _CALLS_TO_JUDGE_BY or self.seconds > self.overhead

    def add(self, key: bytes, value: _Value) -> None:
        self.values.pop(key, None)
        self.values[key] = value
        if self.size is not None and len(self.values) > self.size:
            del self.values[next(iter(self.values))]


class Caches:
    def __init__(self, entry: str) -> None:
        """`entry` is the module of a `trialFunction`, which starts afresh like a script."""
        self.remarks: set[str] = set()
        self._entry = entry
        self._caches: dict[tuple[str, str], _Cache] = {}
        self._opened: dict[object, set[str]] = {}
        """The files that each call under way has read."""
        self._is_auditing = False
        self._settings: ProcessSettings
        self._snapshot: Snapshot

        @functools.wraps(_lru_cache)
        def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
            if callable(maxsize):
                return self._decorate(128, typed, maxsize)
            _lru_cache(maxsize, typed)  # which checks them
            return lambda function: self._decorate(maxsize, typed, function)

        functools.lru_cache = lru_cache

    def consult(self, settings: ProcessSettings, snapshot: Snapshot) -> None:
        self._settings, self._snapshot = settings, snapshot

    def _decorate(self, size: int | None, typed: bool, function: Any) -> Any:
        decorate = _lru_cache(size, typed)
        path = getattr(sys.modules.get(function.__module__), "__file__", "") if type(function) is FunctionType else ""
        if not is_own(path or "") or "." in function.__qualname__ or function.__module__ == "__main__" or size == 0:
            return decorate(function)
        name = f"{function.__module__}.{function.__name__}"
        cache = self._caches.setdefault((path, name), _Cache(name, size))
        asked: set[bytes] = set()
        if function.__module__ == self._entry:
            self._remark(cache, "the module of a trialFunction starts afresh. Move it to another")
            return decorate(function)

        @functools.wraps(function)
        def on_miss(*arguments: Any, **options: Any) -> Any:
            if not cache.is_worthwhile:
                return function(*arguments, **options)
            return self._find_or_call(cache, asked, functools.partial(function, *arguments, **options))

        cached = decorate(on_miss)
        cached.__wrapped__ = function
        return cached

    def _find_or_call(self, cache: _Cache, asked: set[bytes], call: Callable[[], Any]) -> Any:
        began, key = time.perf_counter(), None
        try:
            key = self._key(call)
        except UnkeptError as error:
            self._remark(cache, str(error))
        if key is None:
            cache.calls += 1
            cache.overhead += time.perf_counter() - began
            return call()
        value = None if key in asked else cache.values.get(key)  # a trial that asks twice has cleared its cache
        asked.add(key)
        if value and self._still_holds(cache, value):
            with contextlib.suppress(Exception):  # the function can still be called
                result = pickle.loads(value.data)
                set_random_states({name: after for name, (_, after) in value.draws.items()})
                cache.add(key, value)
                for files in self._opened.values():
                    files.update(value.files)
                return result
        result, seconds = self._call_and_keep(cache, key, call)
        cache.calls, cache.seconds = cache.calls + 1, cache.seconds + seconds
        cache.overhead += time.perf_counter() - began - seconds
        return result

    def _key(self, call: Callable[[], Any]) -> bytes:
        settings = [item for item in self._settings.changes().items() if item[0] not in _NO_INPUT]
        return fingerprint(call, repr(settings))

    def _still_holds(self, cache: _Cache, value: _Value) -> bool:
        states = random_states() if value.draws else {}
        if any(states.get(name) != before for name, (before, _) in value.draws.items()):
            self._remark(cache, "it draws random numbers. Set a fixed seed before it is called")
            return False
        has_its_variables = all(os.environ.get(name) == text for name, text in value.variables.items())
        return has_its_variables and all(_version(path) == version for path, version in value.files.items())

    def _call_and_keep(self, cache: _Cache, key: bytes, call: Callable[[], Any]) -> tuple[Any, float]:
        if not self._is_auditing:
            self._is_auditing = True
            sys.addaudithook(self._audit)
        before, variables = random_states(), self._settings.changed_variables()
        token = object()
        files = self._opened[token] = set()
        try:
            with self._snapshot.noting_effects() as libraries, variables_read() as names:
                began = time.perf_counter()
                result = call()
                seconds = time.perf_counter() - began
        finally:
            del self._opened[token]
        try:
            if libraries:
                raise UnkeptError(f"it changes something in {libraries[0]}, which later trials would miss")
            if self._key(call) != key or self._settings.changed_variables() != variables:
                raise UnkeptError("it changes a global, an argument or a setting, which later trials would miss")
            data = _pickled(result)
        except UnkeptError as error:
            self._remark(cache, str(error))
            return result, seconds
        after = random_states()
        if before.keys() == after.keys():  # of a generator that the call imported, nothing can be told yet
            draws = {name: (state, after[name]) for name, state in before.items() if state != after[name]}
            read = {name: os.environ.get(name) for name in names}
            cache.add(key, _Value(data, read, {path: _version(path) for path in files}, draws))
        return result, seconds

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._opened or event not in ("open", "os.listdir", "os.scandir"):
            return
        is_read = event != "open" or not arguments[2] & os.O_WRONLY
        if is_read and isinstance(arguments[0], (str, os.PathLike)):
            for files in list(self._opened.values()):
                files.add(os.path.abspath(arguments[0]))

    def _remark(self, cache: _Cache, cause: str) -> None:
        self.remarks.add(f"the cache of {cache.name} lasts for one trial, since {cause}")


def _pickled(value: Any) -> bytes:
    try:
        Copier(buffer := io.BytesIO(), protocol=5).dump(value)
    except Exception as error:
        raise UnkeptError(f"its value cannot be pickled ({error})") from None
    return buffer.getvalue()


def _version(path: str) -> object:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size
