"""`trialReuse: process`: puts the interpreter back as a trial found it, or says why that cannot be known."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import gc
import itertools
import os
import re
import sys
import threading
import time
import warnings
import weakref
from typing import Any

from ._caches import Caches
from ._containers import Watched
from ._ending import Ending
from ._exit_handlers import ExitHandlers
from ._late_imports import LateImports
from ._settings import ProcessSettings
from ._snapshot import Snapshot
from ._source import is_own_module
from ._system import footprint, has_children, has_started_cuda, open_files

_LEAKED_BYTES, _LEAKED_FILES = 256 * 2**20, 100
_LAST_STEPS = 0.5  # seconds for the threads of a trial that has run exit handlers
# What their exit handlers would do for a trial, `end_trial` does.
_ENDED_HERE = {"logging", "weakref", "multiprocessing.util", "concurrent.futures.thread"}


class SharedProcess:
    """Made before the imports that are done ahead, and started after them."""

    def __init__(self, entry: str) -> None:
        self._exit_handlers, self._caches = ExitHandlers(), Caches(entry)
        self._changes: list[Watched] = []
        self._first_footprint: tuple[int, int] | None = None
        weakref.finalize(self, int)  # so that its exit handler is not taken for a trial's

    @property
    def remarks(self) -> list[str]:
        return sorted(self._caches.remarks)

    def start(self, ending: Ending) -> None:
        self._ending, self._settings = ending, ProcessSettings()
        self._imports = LateImports(self._settings, self._exit_handlers)
        atexit.register(self._exit_handlers.run)
        # The settings put the variables back, since the system must hear of that. Compiled patterns only save time.
        patterns = (value for name, value in vars(re).items() if name in ("_cache", "_cache2"))
        self._snapshot = self._imports.snapshot = Snapshot(ignored=[vars(os.environ)["_data"], *patterns])
        self._caches.consult(self._settings, self._snapshot)
        self._exit_handlers.are_a_trials = True

    def begin_trial(self, variables: set[str]) -> contextvars.Context:
        self._imports.trials_variables = variables
        _restart_numbering()
        return self._settings.new_context()

    def end_trial(self) -> str | None:
        """Returns what the trial does that keeps another from running here, if anything."""
        if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread()):
            return "leaves a thread running"
        seconds = _LAST_STEPS if self._exit_handlers.are_waiting else 0
        self._run_exit_handlers()
        return self._imports.problem or self._left_running(seconds) or self._lasting_change() or self._put_back()

    def _run_exit_handlers(self) -> None:
        self._exit_handlers.run()
        finalizers: Any = weakref.finalize._registry  # type: ignore[attr-defined]
        for finalizer in reversed(self._snapshot.additions(finalizers)):
            if finalizer.atexit:
                try:
                    finalizer()
                except Exception:
                    sys.excepthook(*sys.exc_info())
        if (processes := sys.modules.get("multiprocessing.util")) and not has_children():
            keys = self._snapshot.additions(registry := processes._finalizer_registry)
            for key in sorted((key for key in keys if key[0] is not None), reverse=True):
                registry.get(key, int)()
        if logging := sys.modules.get("logging"):
            logging.shutdown(self._snapshot.additions(logging._handlerList))

    def _left_running(self, seconds: float) -> str | None:
        deadline = time.monotonic() + seconds
        for thread in threading.enumerate():
            if thread.ident not in self._imports.threads:  # an exit handler may have told it to end, as tqdm's does
                with contextlib.suppress(RuntimeError, AssertionError):  # `threading` did not start it
                    thread.join(max(deadline - time.monotonic(), 0))
        if sys._current_frames().keys() - self._imports.threads:
            return "leaves a thread running"
        return "leaves a process running" if has_children() else None

    def _lasting_change(self) -> str | None:
        self._changes = self._snapshot.changes()
        for change in self._changes:
            if change.live is sys.modules:
                for module in change.additions():
                    if getattr(module, "__spec__", None) and not is_own_module(module):
                        return f"loads {module.__spec__.name} without an import"
            elif change.module in self._exit_handlers.libraries - _ENDED_HERE and change.additions():
                return f"leaves work for the exit handler of {change.module}"
            elif kind := self._snapshot.find_native(change):
                return f"leaves a {kind} in {change.module}"
        return None

    def _put_back(self) -> str | None:
        def restore_libraries() -> None:
            self._snapshot.restore(self._changes)
            warnings._filters_mutated()  # type: ignore[attr-defined]

        self._ending.drop_own_objects(restore_libraries)
        if any(_is_closed(stream) for stream in (sys.__stdout__, sys.__stderr__)):
            return "closes its standard output"
        self._ending.flush()
        if setting := self._settings.restore():
            return f"changes {setting}"
        if _is_closed(sys.stdin):  # as `exit()` does
            with self._snapshot.accepting("sys"):
                sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
        gc.freeze()  # so that no later collection walks what is left
        return self._changed_files() or self._leak()

    def _changed_files(self) -> str | None:
        files = open_files()
        if self._imports.files - files:
            return "closes a file that a library had opened"
        new = files - self._imports.files
        if new and not (all(is_socket for _, _, is_socket in new) and has_started_cuda()):  # CUDA keeps a socket
            return "leaves a file or a socket open"
        self._imports.files = files
        return None

    def _leak(self) -> str | None:
        """The first trial may fill its caches."""
        memory, files = footprint()
        first = self._first_footprint = self._first_footprint or (memory, files)
        if memory > 2 * first[0] + _LEAKED_BYTES:
            return "leaks memory"
        return "leaks descriptors" if files > first[1] + _LEAKED_FILES else None


def _restart_numbering() -> None:
    """Logs show the names of threads and processes, whose counters cannot be wound back."""
    threading._counter = itertools.count(1).__next__  # type: ignore[attr-defined]
    if pools := sys.modules.get("concurrent.futures.thread"):
        pools.ThreadPoolExecutor._counter = itertools.count().__next__
    if processes := sys.modules.get("multiprocessing.process"):
        vars(processes)["_process_counter"] = itertools.count(1)


def _is_closed(stream: Any) -> bool:
    try:
        return bool(stream.closed)
    except ValueError:  # it was detached
        return True
