"""`python -m nni._interpreter SOCKET MODE SCRIPT...` does a script's imports once, and then runs trial after trial.

With `imports` each is a fork, and with `process` it runs right here. Each request on the socket is a line of JSON, with
the descriptor of the trial's log.
"""

from __future__ import annotations

import array
import ast
import atexit
import contextlib
import ctypes
import gc
import io
import json
import os
import signal
import socket
import sys
import threading
import traceback
import types
from typing import Any, NoReturn

from . import trial
from ._script import Script

_PR_SET_CHILD_SUBREAPER = 36
_SAFE_THREADS = ("jemalloc_bg_thd",)  # it restarts itself after a fork
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD)
_LEAKED_BYTES, _LEAKED_FILES = 256 * 2**20, 100


class Interpreter:
    def __init__(self, link: socket.socket, script: Script) -> None:
        self._link, self._script = link, script
        self._own_module = sys.modules["__main__"]  # or it would be collected once a trial has taken its name
        self._nowhere = os.open(os.devnull, os.O_WRONLY)
        self._is_used = self._has_exit_handler = False
        self._first_footprint: tuple[int, int] | None = None

    def serve(self, forks: bool) -> None:
        self._print_to(self._nowhere)
        hazard = self._import_ahead(forks)
        self._say(hazard=hazard)
        self._watch_exit_handlers()
        gc.freeze()  # so that a fork shares these pages, and no collection walks them
        while not hazard:
            (self._fork if forks else self._run_here)(*self._next_request())

    def _import_ahead(self, forks: bool) -> str | None:
        """Returns what makes them unsafe to share, if anything does."""
        for statement in self._script.library_imports():
            with contextlib.suppress(Exception):  # the trial will show it
                exec(compile(ast.Module([statement], []), self._script.path, "exec"), {})
            if hazard := "reads the parameters" if trial._params else forks and _fork_hazard():
                return f"importing {getattr(statement, 'module', None) or statement.names[0].name} {hazard}"  # type: ignore[attr-defined]
        return None

    def _fork(self, request: dict[str, Any], log: int) -> None:
        if not (child := os.fork()):
            self._link.close()
            os.setsid()
            _leave(self._run(request, log))
        os.close(log)
        self._say(pid=child)
        status = os.waitpid(child, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        self._say(code=code, has_strays=_has_children())

    def _run_here(self, request: dict[str, Any], log: int) -> None:
        """A trial that fails or leaves something behind ends this process, as it would its own."""
        variables, folder, path, modules = dict(os.environ), os.getcwd(), list(sys.path), set(sys.modules)
        streams, handlers, loggers = (sys.stdout, sys.stderr), list(map(signal.getsignal, _SIGNALS)), _log_handlers()
        pid, code = os.getpid(), self._run(request, log)
        is_same = pid == os.getpid() and streams == (sys.stdout, sys.stderr)
        if code or not is_same or self._has_left_work() or _has_children() or self._has_leaked():
            _leave(code)
        self._script.forget_stale_modules(list(sys.modules.keys() - modules))
        for logger, handler in _log_handlers() - loggers:
            is_a_librarys = logger.name != "__main__" and logger.name.partition(".")[0] in sys.modules
            if not is_a_librarys or hasattr(handler, "baseFilename"):
                logger.removeHandler(handler)
                handler.close()
        _flush()
        vars(sys.modules["__main__"]).clear()  # which closes the files that it left open
        self._print_to(self._nowhere)
        signal.alarm(0)
        for number, handler in zip(_SIGNALS, handlers):
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(dict(variables.items() - os.environ.items()))
        os.chdir(folder)
        sys.path[:] = path
        self._is_used = True
        self._say(code=0, has_strays=False)

    def _run(self, request: dict[str, Any], log: int) -> int:
        self._print_to(log)
        os.close(log)
        os.environ.update(request["variables"])
        script = self._script
        sys.argv = [script.path, *request["arguments"]]
        trial._begin()
        _reseed()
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
            self._has_exit_handler |= self._script.is_own(sys._getframe(1).f_code.co_filename)
            return original(*arguments, **options)

        original, atexit.register = atexit.register, register

    def _has_left_work(self) -> bool:
        """A thread that Python would wait for, or a thread or an exit handler with the user's code."""
        others = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
        stacks = (sys._current_frames().get(thread.ident or 0) for thread in others)
        files = (frame.f_code.co_filename for top in stacks if top for frame, _ in traceback.walk_stack(top))
        return self._has_exit_handler or not all(t.daemon for t in others) or any(map(self._script.is_own, files))

    def _has_leaked(self) -> bool:
        """The first trial may fill its caches."""
        if sys.platform != "linux":
            return False
        with open("/proc/self/statm", "rb") as statistics:
            memory = int(statistics.read().split()[1]) * os.sysconf("SC_PAGESIZE")
        files = len(os.listdir("/proc/self/fd"))
        first = self._first_footprint = self._first_footprint or (memory, files)
        return memory > 2 * first[0] + _LEAKED_BYTES or files > first[1] + _LEAKED_FILES

    def _next_request(self) -> tuple[dict[str, Any], int]:
        data, attachments, *_ = self._link.recvmsg(2**16, socket.CMSG_LEN(4))
        while data and not data.endswith(b"\n") and (more := self._link.recv(2**20)):
            data += more
        if not data.endswith(b"\n"):
            os._exit(0)
        return json.loads(data), array.array("i", attachments[0][2])[0]

    @staticmethod
    def _print_to(descriptor: int) -> None:
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)

    def _say(self, **fields: Any) -> None:
        self._link.sendall(json.dumps(fields).encode() + b"\n")


def _fork_hazard() -> str | None:
    if not (child := os.fork()):  # OpenBLAS and its like put their threads away at a fork, which makes them safe
        os._exit(0)
    os.waitpid(child, 0)
    threads = [_read(f"/proc/self/task/{task}/comm") for task in _listing("/proc/self/task")]
    if threading.active_count() > 1 or sum(name not in (*_SAFE_THREADS, "") for name in threads) > 1:
        return "starts threads"
    has_a_card = any("/dev/nvidia" in os.path.realpath(f"/proc/self/fd/{n}") for n in _listing("/proc/self/fd"))
    cuda = sys.modules.get("torch.cuda")
    return "starts CUDA" if has_a_card or (cuda and cuda.is_initialized()) else None


def _listing(folder: str) -> list[str]:
    return os.listdir(folder) if sys.platform == "linux" else []


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read().strip()
    return ""


def _reseed() -> None:
    for name in ("random", "numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()


def _log_handlers() -> set[tuple[Any, Any]]:
    if not (logging := sys.modules.get("logging")):
        return set()
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    return {(logger, handler) for logger in loggers for handler in getattr(logger, "handlers", ())}


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _flush(*files: Any) -> None:
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            file.flush()


def _leave(code: int) -> NoReturn:
    """What Python does at its end, short of taking every module apart, which takes longer than a short trial."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    _flush(
        *(item for item in gc.get_objects() if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom))
    )
    vars(sys.modules["__main__"]).clear()
    os._exit(code)


if __name__ == "__main__":
    if sys.platform == "linux":  # so that whatever a trial leaves running becomes a child of this process
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(int(sys.argv[1]), False)
    Interpreter(socket.socket(fileno=int(sys.argv[1])), Script(sys.argv[3:])).serve(sys.argv[2] == "imports")
