"""`trialReuse`: Python processes that outlive a trial. The other side is `standin/nni/_interpreter.py`."""

from __future__ import annotations

import array
import itertools
import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple, Sequence

from .messages import OWNER_VARIABLE
from .system import ProcessTree, kill_owned, owned_by

_NEEDS_A_SHELL = re.compile(r"[$`;&|<>*?~(){}\[\]#\n]")
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
_MOST_IDLE_KINDS = 4
_FORK_SECONDS = 0.008  # what is left of a trial's start with `imports`
_ADVISE_AFTER, _LONGEST_ADVISED, _LARGE_SHARE = 10, 120.0, 0.25


class Kind(NamedTuple):
    """What an interpreter is good for."""

    mode: str
    python: tuple[str, ...]
    script: tuple[str, ...]
    gpus: tuple[tuple[str, str], ...]


class UnfitError(Exception):
    """The message says why a command's trials cannot share an interpreter."""


def split_command(pieces: Sequence[str], values: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Python with its flags, the script, and the script's arguments."""
    if sys.platform == "win32":
        raise UnfitError("Windows cannot fork, or hand a log to a running process")
    command = "\0".join(pieces).replace("\\\n", "").strip()
    words = [] if _NEEDS_A_SHELL.search(command) else shlex.split(command)
    python = [*words[:1], *itertools.takewhile(re.compile(r"-[uBO]+").fullmatch, words[1:])]
    rest = words[len(python) :]
    script = rest[: 1 if rest[:1] != ["-m"] else 3 if rest[1:2] == ["nni._function"] else 2]
    is_script = len(script) > 1 or (script and script[0].endswith(".py"))
    if not is_script or not re.fullmatch(r"(.*/)?python[\d.]*", python[0]) or "\0" in "".join(python + script):
        raise UnfitError("the command is more than `python SCRIPT.py ARGUMENTS` or `python -m MODULE ARGUMENTS`")
    remaining = iter(values)
    return python, script, [re.sub("\0", lambda _: next(remaining), word) for word in rest[min(len(script), 2) :]]


class Interpreter:
    def __init__(self, kind: Kind, folder: Path, variables: Mapping[str, str], owner: str) -> None:
        self.kind, self.owner, self.idle_since = kind, owner, 0.0
        self._link, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [*kind.python, "-m", "nni._interpreter", str(theirs.fileno()), kind.mode, *kind.script],
                cwd=folder,
                env={**variables, **dict(kind.gpus), OWNER_VARIABLE: owner},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # Python looks only once at what kind of file this is, and each log is a pipe
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def await_imports(self, is_abandoned: Callable[[], bool]) -> bool:
        while not select.select([self._link], [], [], 0.1)[0]:
            if is_abandoned():
                self.close()
                return False
        if hazard := (self.answer() or {"hazard": "Python ended before the script's first line"})["hazard"]:
            self.close()
            raise UnfitError(hazard)
        return True

    def request(self, arguments: list[str], variables: Mapping[str, str], log: int) -> None:
        data = json.dumps({"arguments": arguments, "variables": variables}).encode() + b"\n"
        self._link.sendmsg([data[:1]], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [log]))])
        self._link.sendall(data[1:])

    def answer(self) -> Any:
        """None once it has ended. A process that it forked may still hold the link, so that is no sign."""
        while not select.select([self._link], [], [], 0.05)[0]:
            if self.process.poll() is not None:
                return None
        with suppress(OSError, ValueError):
            return json.loads(self._read_line())
        return None

    def close(self) -> None:
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        kill_owned(self.owner)
        self._link.close()

    def _read_line(self) -> bytes:
        """No further, so that `select` sees the next."""
        return self._link.recv(self._link.recv(4096, socket.MSG_PEEK).find(b"\n") + 1)


class HostedTrial(ProcessTree):
    """A trial in an interpreter. It stands in for its own `process` too."""

    def __init__(
        self,
        interpreter: Interpreter,
        arguments: list[str],
        variables: Mapping[str, str],
        give_back: Callable[[], None],
    ) -> None:
        self.process: Any = self
        self.returncode: int | None = None
        self._interpreter, self._give_back = interpreter, give_back
        self._has_strays = True
        reader, writer = os.pipe()
        self.stdout = open(reader, "rb", buffering=0)  # noqa: SIM115
        try:
            interpreter.request(arguments, variables, writer)
        finally:
            os.close(writer)
        self._forks = interpreter.kind.mode == "imports"
        self._group = ((self._forks and interpreter.answer()) or {"pid": interpreter.process.pid})["pid"]

    def wait(self) -> None:
        if end := self._interpreter.answer():
            self._has_strays = end["has_strays"]
        self.returncode = end["code"] if end else self._interpreter.process.wait()

    def end(self, grace_period: float) -> None:
        was_stopped = self.returncode is None
        super().end(grace_period)
        if self._interpreter.process.poll() is None and (self._forks or not was_stopped):
            self._interpreter.idle_since = time.monotonic()
            self._give_back()
        else:
            self._interpreter.close()

    def _signal(self, number: int) -> bool:
        is_running = self.returncode is None
        if not is_running and not self._has_strays:
            return False
        strays = set(owned_by(self._interpreter.owner)) - {self._interpreter.process.pid}
        for pid in strays:
            with suppress(OSError):
                if os.getpgid(pid) != self._group:
                    os.kill(pid, number)
        with suppress(OSError):
            os.killpg(self._group, number)
        return is_running or bool(strays)


class Interpreters:
    """One for each trial that runs at once. `say` tells the user something."""

    def __init__(self, environment: str, say: Callable[[str], None]) -> None:
        self._owners = (f"{environment}/python-{number}" for number in itertools.count())
        self._say = say
        self._idle: list[Interpreter] = []
        self._unfit: set[tuple[str, ...]] = set()
        self._durations: dict[tuple[str, ...], list[float]] = {}
        self._mutex = threading.Lock()

    def launch(self, call: Call, is_abandoned: Callable[[], bool]) -> ProcessTree | None:
        """None if the trial needs a process of its own."""
        if call.mode == "environment" or call.pieces in self._unfit:
            return None
        try:
            kind, arguments = call.kind_and_arguments(call.mode)
            if not (interpreter := self._take(kind)):
                interpreter = self._start(kind, call)
                if not interpreter.await_imports(is_abandoned):
                    return None
        except UnfitError as error:
            with self._mutex:
                if call.pieces not in self._unfit:
                    self._unfit.add(call.pieces)
                    self._say(f"trialReuse: {call.mode} cannot apply, since {error}. Each trial gets a new process.")
            return None
        return HostedTrial(interpreter, arguments, call.own_variables, lambda: self._idle.append(interpreter))

    def release_cards(self) -> None:
        """An idle interpreter keeps its memory on a card, and might so keep away the very trial that it waits for."""
        with self._mutex:
            for idle in list(self._idle):
                if idle.kind.mode == "process" and idle.kind.gpus and time.monotonic() - idle.idle_since > 1:
                    self._idle.remove(idle)
                    idle.close()

    def note_duration(self, call: Call, seconds: float) -> None:
        """After some trials with a process each, it times their imports, once."""
        durations = self._durations.setdefault(call.pieces, [])
        if call.mode == "environment" and len(durations) < _ADVISE_AFTER:
            durations.append(seconds)
            if (
                len(durations) == _ADVISE_AFTER
                and (typical := sorted(durations)[len(durations) // 2]) < _LONGEST_ADVISED
            ):
                threading.Thread(target=self._advise, args=(call, typical), daemon=True).start()

    def _advise(self, call: Call, typical: float) -> None:
        with suppress(UnfitError, OSError):
            kind, began = call.kind_and_arguments("process")[0], time.monotonic()
            interpreter = self._start(kind, call)
            interpreter.await_imports(lambda: time.monotonic() - began > typical)
            start_up = min(time.monotonic() - began, 0.95 * typical)
            interpreter.close()
            if start_up > _LARGE_SHARE * typical:
                share = f"Python and its imports take about {start_up:.2g} s of a trial's {typical:.2g} s"
                gain = typical / (typical - start_up + _FORK_SECONDS)
                self._say(f"{share}. With trialReuse: imports, trials would be about {gain:.2g} times as fast.")

    def _take(self, kind: Kind) -> Interpreter | None:
        with self._mutex:
            for idle in list(self._idle):
                is_dead = idle.process.poll() is not None
                if idle.kind == kind and not is_dead:
                    self._idle.remove(idle)
                    return idle
            kinds = {idle.kind for idle in self._idle}
            # One that has run trials may hold memory on a card that is now another's.
            for idle in [i for i in self._idle if i.kind == kind or i.kind.gpus or len(kinds) >= _MOST_IDLE_KINDS]:
                self._idle.remove(idle)
                idle.close()
        return None

    def _start(self, kind: Kind, call: Call) -> Interpreter:
        with self._mutex:
            owner = next(self._owners)
        return Interpreter(kind, call.folder, call.common_variables, owner)


class Call(NamedTuple):
    """A trial's command, before it is put together."""

    mode: str
    pieces: tuple[str, ...]
    values: list[str]
    folder: Path
    common_variables: Mapping[str, str]
    own_variables: Mapping[str, str]

    def kind_and_arguments(self, mode: str) -> tuple[Kind, list[str]]:
        python, script, arguments = split_command(self.pieces, self.values)
        gpus = tuple((name, self.own_variables[name]) for name in _GPU_VARIABLES if name in self.own_variables)
        return Kind(mode, tuple(python), tuple(script), gpus), arguments
