"""`python -m nni._interpreter MODE SCRIPT...` does a script's imports once, and then runs trial after trial.

With `imports` each is a fork, and with `process` it runs right here. The other side is the runner's `interpreter.py`.
"""

from __future__ import annotations

import ast
import atexit
import contextlib
import gc
import io
import json
import os
import sys
import threading
import time
import traceback
import types
from typing import Any, NoReturn

from . import trial
from ._lazy import LazyImports
from ._modules import OwnModules
from ._script import Script
from ._settings import ProcessSettings
from ._source import is_own
from ._system import adopt_orphans, footprint, fork_hazard, has_children

_LEAKED_BYTES, _LEAKED_FILES = 256 * 2**20, 100
_WORTH_COLLECTING = 0.5  # seconds of a trial


class Interpreter:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._modules = OwnModules(script.function_module)
        self._own_module = sys.modules["__main__"]  # or it would be collected once a trial has taken its name
        # Copies that no trial knows of, and so none reads or closes.
        self._requests, self._output = open(os.dup(0), "rb"), os.dup(1)  # noqa: SIM115
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self._mark = json.loads(self._requests.readline())
        self._is_used = self._has_exit_handler = self._has_lazy_imports = False
        self._settings: ProcessSettings
        self._files_at_first: int
        self._first_footprint: tuple[int, int] | None = None

    def serve(self, forks: bool) -> None:
        hazard = self._import_ahead(forks)
        self._watch_exit_handlers()
        self._settings, self._files_at_first = ProcessSettings(), footprint()[1]
        self._get_ready(hazard)
        while not hazard and (request := self._requests.readline()).endswith(b"\n"):
            (self._fork if forks else self._run_here)(json.loads(request))
        os._exit(0)

    def _get_ready(self, hazard: str | None) -> None:
        _flush()
        gc.freeze()  # so that a fork shares these pages, and no collection walks them
        self._say(hazard=hazard)

    def _import_ahead(self, forks: bool) -> str | None:
        """Returns what makes them unsafe to share, if anything does."""
        for statement in self._script.library_imports():
            with contextlib.suppress(Exception):  # the trial will show it
                exec(compile(ast.Module([statement], []), self._script.path, "exec"), {})
            if hazard := "reads the parameters" if trial._params else forks and fork_hazard():
                return f"importing {getattr(statement, 'module', None) or statement.names[0].name} {hazard}"  # type: ignore[attr-defined]
        return None

    def _fork(self, request: dict[str, Any]) -> None:
        lazy = None if self._has_lazy_imports else LazyImports()
        if not (child := os.fork()):
            self._requests.close()
            os.close(self._output)
            os.setsid()
            _leave(self._run(request, lazy))
        self._say(pid=child)
        status = os.waitpid(child, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if has_children():  # the runner ends them, and what they print until then is still this trial's
            self._say(code=code)
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()
        if not lazy or code:
            self._say(code=code, is_idle=True, hazard=None)
            return
        self._say(code=code, is_idle=True)
        lazy.import_ahead()
        self._has_lazy_imports = True
        self._get_ready(hazard=None)

    def _run_here(self, request: dict[str, Any]) -> None:
        """A trial that fails or leaves something behind ends this process, as it would its own."""
        modules, began = set(sys.modules), time.monotonic()
        code = self._run(request)
        if code or not self._settings.can_be_restored() or self._has_left_work() or has_children():
            _leave(code)
        remarks = self._modules.forget_all_but_caches(sys.modules.keys() - modules)
        vars(sys.modules["__main__"]).clear()  # which closes the files that it left open
        memory, files = footprint()
        if files > self._files_at_first or time.monotonic() - began > _WORTH_COLLECTING:
            _flush(*_open_files())
            gc.collect()  # a file or a model may be held in a cycle
            memory, files = footprint()
        if self._has_leaked(memory, files):
            _leave(0)
        self._settings.restore()
        _flush()
        os.dup2(self._output, 1)
        os.dup2(self._output, 2)
        self._is_used = True
        self._say(code=0, is_idle=True, hazard=None, remarks=remarks)

    def _run(self, request: dict[str, Any], lazy: LazyImports | None = None) -> int:
        os.environ.update(request["variables"])
        script = self._script
        sys.argv = [script.path, *request["arguments"]]
        trial._begin()
        _reseed()
        if lazy:
            lazy.watch()
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__file__=script.path, __spec__=script.spec, __package__=script.spec and script.spec.parent)
        try:
            if script.spec and script.spec.parent:
                __import__(script.spec.parent)
            exec(script.code, vars(main))
        except SystemExit as end:
            if isinstance(end.code or 0, int):
                return int(end.code or 0) % 256
            print(end.code, file=sys.stderr)
            return 1
        except BaseException as error:
            if self._is_used:
                print("This interpreter ran other trials first. If that is the cause, use trialReuse: imports.")
            frames = error.__traceback__ and error.__traceback__.tb_next
            sys.excepthook(type(error), error.with_traceback(frames), frames)
            return 1
        return 0

    def _watch_exit_handlers(self) -> None:
        def register(*arguments: Any, **options: Any) -> Any:
            self._has_exit_handler |= is_own(sys._getframe(1).f_code.co_filename)
            return original(*arguments, **options)

        original, atexit.register = atexit.register, register

    def _has_left_work(self) -> bool:
        """A thread that Python would wait for, or a thread or an exit handler with the user's code."""
        others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
        stacks = (sys._current_frames().get(thread.ident or 0) for thread in others)
        files = (frame.f_code.co_filename for top in stacks if top for frame, _ in traceback.walk_stack(top))
        return self._has_exit_handler or not all(t.daemon for t in others) or any(map(is_own, files))

    def _has_leaked(self, memory: int, files: int) -> bool:
        """The first trial may fill its caches."""
        first = self._first_footprint = self._first_footprint or (memory, files)
        return memory > 2 * first[0] + _LEAKED_BYTES or files > first[1] + _LEAKED_FILES

    def _say(self, **fields: Any) -> None:
        if sys.platform != "win32":
            os.set_blocking(self._output, True)  # a trial may have changed that, for all who share the pipe
        os.write(self._output, f"{self._mark}{json.dumps(fields)}\0".encode())


def _reseed() -> None:
    for name in ("random", "numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()


def _open_files() -> list[Any]:
    return [item for item in gc.get_objects() if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)]


def _flush(*files: Any) -> None:
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            file.flush()


def _leave(code: int) -> NoReturn:
    """What Python does at its end, short of taking every module apart, which takes longer than a short trial."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _flush(*_open_files())
    vars(sys.modules["__main__"]).clear()
    os._exit(code)


if __name__ == "__main__":
    adopt_orphans()
    Interpreter(Script(sys.argv[2:])).serve(forks=sys.argv[1] == "imports")
