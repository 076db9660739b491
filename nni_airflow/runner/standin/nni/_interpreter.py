"""`python -m nni._interpreter MODE SCRIPT...` does a script's imports once, and then runs trial after trial.

With `imports` each is a fork, and with `process` it runs right here. The other side is the runner's `interpreter.py`.
"""

from __future__ import annotations

import ast
import contextlib
import os
import signal
import sys
import weakref
from typing import Any

from . import trial
from ._ending import Ending
from ._json import dumps, loads
from ._lazy import LazyImports
from ._randomness import random_states, reseed, seeded_since, set_random_states
from ._script import Script
from ._system import adopt_orphans, flush, fork_hazard, has_children
from ._watching import RecordedOutput, variables_read

_software = __import__("_nni_software")


class Interpreter:
    def __init__(self, words: list[str]) -> None:
        self._own_module = sys.modules["__main__"]  # or it would be collected once a trial has taken its name
        # Copies that no trial knows of, and so none reads or closes.
        self._requests, self._output = open(os.dup(0), "rb"), os.dup(1)  # noqa: SIM115
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(self._nothing, 0)
        self._mark = self._next_request()
        self._preamble = RecordedOutput()
        self._script = Script(words)
        self._has_lazy_imports = False
        self._seeded: dict[str, bytes] = {}
        """The states of the generators to which an import has given a fixed seed."""
        self._ending = Ending()

    def serve_forks(self) -> None:
        self._get_ready(self._import_ahead(forks=True))
        while request := self._next_request():
            self._fork(request)
        os._exit(0)

    def serve_here(self) -> None:
        """A trial that fails, or leaves what cannot be put back, ends this process as it would its own."""
        from ._sharing import SharedProcess

        process = SharedProcess(self._script.function_module)
        if hazard := self._import_ahead(forks=False):
            self._say(hazard=hazard)
        else:
            process.start(self._ending)
            self._ending.note_imports()
            self._say(hazard=None)
        pid = os.getpid()
        while request := self._next_request():
            context = process.begin_trial(set(request["variables"]))
            code = context.run(self._run, request)
            if code or os.getpid() != pid:
                context.run(self._ending.leave, code)
            if cause := context.run(process.end_trial):
                self._say(remarks=process.remarks, replacement=cause)
                context.run(self._ending.leave, 0)
            for descriptor, copy in ((0, self._nothing), (1, self._output), (2, self._output)):
                os.dup2(copy, descriptor)
            self._say(code=0, is_idle=True, hazard=None, remarks=process.remarks)
        os._exit(0)

    def _next_request(self) -> Any:
        """None once the runner has closed this interpreter, as it does after a hazard."""
        line = self._requests.readline()
        return loads(line.decode()) if line.endswith(b"\n") else None

    def _get_ready(self, hazard: str | None) -> None:
        flush()
        # What a library has made for all trials, such as a temporary folder, must outlast the first.
        for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
            finalizer.atexit = False
        self._ending.note_imports()
        self._say(hazard=hazard)

    def _import_ahead(self, forks: bool) -> str | None:
        """Returns what makes them unsafe to share, if anything does."""
        if name := self._script.shadowed_module():
            return f"{name} has the name of one of Python's own modules"
        sys.argv, namespace = [self._script.name], {"__name__": "__main__"}
        states = random_states()
        for statement in self._script.library_imports():
            with variables_read() as variables, contextlib.suppress(Exception):  # the trial will show it
                exec(compile(ast.Module([statement], []), self._script.path, "exec"), namespace)
            hazard = next(
                (f"reads {name}" for name in sorted(variables) if name.startswith("NNI_") and name not in os.environ),
                None,
            )
            if hazard := "reads the parameters" if trial._params else hazard or (fork_hazard() if forks else None):
                return f"importing {getattr(statement, 'module', None) or statement.names[0].name} {hazard}"  # type: ignore[attr-defined]
        self._seeded = seeded_since(states)
        self._preamble.stop()
        return None

    def _fork(self, request: dict[str, Any]) -> None:
        lazy = None if self._has_lazy_imports else LazyImports()
        if lazy:
            self._ending.note_imports()  # so that the file for its notes is not taken for the trial's
        if not (child := os.fork()):
            self._requests.close()
            os.close(self._output)
            os.setsid()
            self._ending.leave(self._run(request, lazy))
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

    def _run(self, request: dict[str, Any], lazy: LazyImports | None = None) -> int:
        os.environ.update(request["variables"])
        script = self._script
        sys.argv = [script.name, *request["arguments"]]
        trial._begin()
        _software.write_down()
        reseed()
        set_random_states(self._seeded)
        self._preamble.replay()
        if lazy:
            lazy.watch()
        main = sys.modules["__main__"] = script.new_module()
        try:
            try:
                if script.spec and script.spec.parent:
                    __import__(script.spec.parent)
                exec(script.code, vars(main))
            finally:
                if not script.spec:  # Python does so after a file, before it prints an error
                    _flush_standard_streams()
        except SystemExit as end:
            if end.code is None or isinstance(end.code, int):
                return int(end.code or 0) % 256
            print(end.code, file=sys.stderr)
            return 1
        except BaseException as error:
            frames = error.__traceback__ and error.__traceback__.tb_next
            sys.excepthook(type(error), error.with_traceback(frames), frames)
            return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
        return 0

    def _say(self, **fields: Any) -> None:
        if sys.platform != "win32":
            os.set_blocking(self._output, True)  # a trial may have changed that, for all who share the pipe
        os.write(self._output, f"{self._mark}{dumps(fields)}\0".encode())


def _flush_standard_streams() -> None:
    for stream in (sys.stderr, sys.stdout):
        with contextlib.suppress(Exception):
            stream.flush()


if __name__ == "__main__":
    adopt_orphans()
    serve = Interpreter.serve_forks if sys.argv[1] == "imports" else Interpreter.serve_here
    serve(Interpreter(sys.argv[2:]))
