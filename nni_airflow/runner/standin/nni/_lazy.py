"""Imports that libraries put off until their first use. One forked trial notes them, so that later ones have them."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import tempfile
import traceback

from ._source import own_file
from ._system import fork_hazard
from ._watching import RecordedOutput, variables_read


class LazyImports:
    def __init__(self) -> None:
        self._libraries = {_package(name) for name in sys.modules} - {"__main__", "nni"}
        self._notes = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._surroundings = _surroundings()

    def watch(self) -> None:
        """In the trial's process, just before it runs."""
        self._surroundings = _surroundings()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if self._is_a_librarys_own_doing(name) and _surroundings() == self._surroundings:
            with contextlib.suppress(OSError):  # the trial may have closed every file
                self._notes.write(f"{name}\n".encode())

    def import_ahead(self) -> None:
        """In the interpreter, after that trial. A rehearsal finds out whether trials would notice."""
        with self._notes as notes:
            notes.seek(0)
            noted = dict.fromkeys(notes.read().decode(errors="replace").split())
        names = [name for name in noted if not own_file(name) and not own_file(_package(name))]
        if not names:
            return
        if not (rehearsal := os.fork()):
            path, output = list(sys.path), RecordedOutput()
            with variables_read() as variables:
                _import(names)
            output.stop()
            is_for_one_trial = not output.is_empty or any(name.startswith("NNI_") for name in variables)
            os._exit(bool(sys.path != path or is_for_one_trial or fork_hazard()))
        if not os.waitpid(rehearsal, 0)[1]:
            _import(names)

    def _is_a_librarys_own_doing(self, name: str) -> bool:
        """Not the user's late import, nor a part of that or of another import."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
        if sum(frame.f_code.co_name == "_find_and_load" for frame in frames) != 1:
            return False
        callers = (_package(frame.f_globals.get("__name__") or "") for frame in frames[1:])
        asker = next((caller for caller in callers if "importlib" not in caller), "")
        is_late = _package(name) in sys.modules and _package(name) not in self._libraries
        return asker in self._libraries and not is_late


def _import(names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception, SystemExit):  # a library may only have tried whether it is there
            importlib.import_module(name)


def _surroundings() -> object:
    return dict(os.environ), list(sys.path)


def _package(module: str) -> str:
    return module.partition(".")[0]
