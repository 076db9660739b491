"""What Python does at its end, for a trial's own objects. Taking the libraries apart too outlasts a short trial."""

from __future__ import annotations

import atexit
import gc
import io
import itertools
import os
import signal
import sys
import threading
import weakref
from typing import Any, Callable, NoReturn

from ._source import is_own_module
from ._system import flush, open_files

_CONTROL_C_EXIT = 0xC000013A - 2**32
_BUFFERS = (io.BufferedWriter, io.BufferedRandom)
_FILES = frozenset((io.TextIOWrapper, io.FileIO, *_BUFFERS))


class Ending:
    def __init__(self) -> None:
        self._files: weakref.WeakSet[Any] = weakref.WeakSet()
        self._descriptors: set[tuple[int, int, bool]] = set()

    def note_imports(self) -> None:
        """Whatever exists by now is not a trial's."""
        self._descriptors = open_files()
        self._files.update(item for item in gc.get_objects() if type(item) in _FILES)
        _new_modules()
        gc.freeze()  # so that a fork shares these pages, and no collection walks them

    def flush(self) -> None:
        flush(*self._files)

    def drop_own_objects(self, release: Callable[[], None] = lambda: None) -> None:
        """Unloads the user's modules. `release` makes the libraries let go of the trial's objects."""
        # The collector closes a cycle's files in any order, so one that wraps another would lose its last bytes.
        files = [item for item in gc.get_objects() if type(item) in _FILES and _is_open(item)]
        flush(*files, *self._files)
        new = {"__main__", *_new_modules()}
        namespaces = {id(vars(sys.modules[name])): name for name in new if is_own_module(sys.modules.get(name))}
        for name in namespaces.values():
            _unload(name)
        gc.collect()
        release()
        if _namespaces_among(namespaces):
            gc.collect()
            for namespace in _namespaces_among(namespaces):  # a library's cache may hold one of their classes
                for key in reversed(list(namespace)):
                    namespace.pop(key, None)
        for keeps in (_is_on_disk, lambda _: False):
            if files:
                files = list(filter(keeps, files))
                gc.collect()

    def leave(self, code: int) -> NoReturn:
        """Ends the process. A negative `code` is a signal. Python itself takes over if anything is left to finalize."""
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        is_done = len(sys._current_frames()) == 1
        if is_done and self._has_leftovers():
            self.drop_own_objects()
            is_done = not self._has_leftovers()
        self.flush()
        if code < 0 and sys.platform == "win32":
            code = _CONTROL_C_EXIT
        elif code < 0:
            signal.signal(-code, signal.SIG_DFL)
            signal.raise_signal(-code)
        if is_done:
            os._exit(code)
        gc.unfreeze()
        sys.exit(code)

    def _has_leftovers(self) -> bool:
        """Whether anything of the trial's would notice that it is destroyed."""
        objects = gc.get_objects()
        kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
        found = (item for item in objects if type(item) in kinds) if kinds else ()
        has_objects = any(not isinstance(item, io.IOBase) or _is_open(item) for item in found)
        return has_objects or not open_files() <= self._descriptors


def _new_modules() -> list[str]:
    """Since the last call, which moved this one to the end. In a fork, touching every name would copy many pages."""
    names = list(itertools.takewhile(__name__.__ne__, reversed(sys.modules)))
    sys.modules[__name__] = sys.modules.pop(__name__)
    return names


def _unload(name: str) -> None:
    module, (parent, _, child) = sys.modules.pop(name), name.rpartition(".")
    if (siblings := getattr(sys.modules.get(parent), "__dict__", {})).get(child) is module:
        del siblings[child]  # or `from parent import child` would still find it


def _namespaces_among(names: dict[int, str]) -> list[dict[str, Any]]:
    """Those that still exist. An id may be another object's by now."""
    found = (item for item in gc.get_objects() if type(item) is dict and id(item) in names)
    return [item for item in found if "__spec__" in item and item.get("__name__") == names[id(item)]]


def _is_open(file: Any) -> bool:
    try:
        return not file.closed
    except ValueError:  # it was detached
        return False


def _is_on_disk(file: Any) -> bool:
    return type(file) is io.FileIO or (type(file) in _BUFFERS and _is_open(file) and type(file.raw) is io.FileIO)
