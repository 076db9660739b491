"""Processes and locks on Linux and other POSIX systems."""

from __future__ import annotations

import ctypes
import fcntl
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable, Collection, Iterator, Mapping

from ..messages import OWNER_VARIABLE
from .shell import SHELL

LOCK_FOLDER = "/tmp"  # not TMPDIR, which differs between the users and the jobs that share a host
_PR_SET_CHILD_SUBREAPER, _F_SETPIPE_SZ = 36, 1031
_FORWARDED_SIGTERM = signal.SIGUSR1  # so that a runner can tell it from one that all of a job's processes got
_all_have_sigterm = threading.Event()
"""Once it is set, trials get no SIGTERM from us. A second one would cut into the saving of a checkpoint."""
_strangers: set[int] = set()  # processes known to have no owner, so that a scan reads only new ones


class ProcessTree:
    """A shell command and all that it starts."""

    def __init__(
        self, command: str, folder: Path, variables: Mapping[str, str], owner: str, stdin: int = subprocess.DEVNULL
    ) -> None:
        self._owner = owner
        self.process = subprocess.Popen(
            [SHELL, "-c", command],
            cwd=folder,
            env={**variables, OWNER_VARIABLE: owner},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            bufsize=0,
        )

    def end(self, grace_period: float) -> None:
        """SIGTERM, and SIGKILL for whatever outlasts the grace period."""
        spared = self._go_betweens() if grace_period and self.process.poll() is None else set()
        _end(
            lambda number: self._signal(self.process.pid, number, spared if number == signal.SIGTERM else ()),
            grace_period,
        )

    def end_offspring(self, group: int, grace_period: float) -> None:
        """Likewise for all but its first process, which has started the process group `group`."""
        _end(lambda number: self._signal(group, number), grace_period)

    def members(self) -> Iterator[tuple[bool, dict[str, str]]]:
        """For each process, whether it handles SIGTERM, and the variables that it began with. Only Linux shows them."""
        for pid, handles_sigterm in self._descendants():
            entries = (entry.partition("=") for entry in os.fsdecode(_read_proc(pid, "environ")).split("\0"))
            yield handles_sigterm, {name: value for name, _, value in entries}

    def _descendants(self) -> Iterator[tuple[int, bool]]:
        pids = [self.process.pid]
        for pid in pids:
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    pids += map(int, _read_proc(pid, f"task/{thread}/children").split())
            if caught := re.search(rb"^SigCgt:\s*(\w+)", _read_proc(pid, "status"), re.M):
                yield pid, bool(int(caught[1], 16) >> signal.SIGTERM - 1 & 1)

    def _go_betweens(self) -> set[int]:
        """A program that handles SIGTERM needs its shell and its `tee` to pass on its last words and its status."""
        found = dict(self._descendants())
        unprepared = (pid for pid, handles_sigterm in found.items() if not handles_sigterm and any(found.values()))
        return {pid for pid in unprepared if _read_proc(pid, "comm").strip() in (b"bash", b"sh", b"dash", b"tee")}

    def _signal(self, group: int, number: int, spared: Collection[int] = ()) -> bool:
        self.process.poll()  # until it is reaped, a dead leader still takes signals
        if spared:
            for pid in {*owned_by(self._owner), *dict(self._descendants())}.difference(spared):
                with suppress(OSError):
                    os.kill(pid, number)
            return True
        found = False
        for pid in owned_by(self._owner):
            with suppress(OSError):
                if pid != self.process.pid and os.getpgid(pid) != group:
                    os.kill(pid, number)
                    found = True
        with suppress(OSError):
            os.killpg(group, number)
            found = True
        return found


def _end(send: Callable[[int], bool], grace_period: float) -> None:
    """`send` returns whether anything was there to take the signal."""
    if not send(0 if _all_have_sigterm.is_set() else signal.SIGTERM):
        return
    deadline = time.monotonic() + grace_period
    while send(0) and time.monotonic() < deadline:
        time.sleep(0.02)
    deadline = time.monotonic() + 5  # a process in uninterruptible I/O must not hold the slot
    while send(signal.SIGKILL) and time.monotonic() < deadline:
        time.sleep(0.02)


def describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed by SIGKILL, as happens when memory runs out"
    if code < 0 and -code in signal.Signals.__members__.values():
        return f"was killed by {signal.Signals(-code).name}"
    return f"exited with code {code}"


def owned_by(owner: str) -> list[int]:
    """The processes of a job, or of a whole environment. Empty where there is no /proc."""
    marker = f"\0{OWNER_VARIABLE}=".encode()
    pids = set(_pids())
    _strangers.intersection_update(pids)
    owned = []
    for pid in pids - _strangers:
        variables = b"\0" + _read_proc(pid, "environ")
        theirs = variables.partition(marker)[2].partition(b"\0")[0].decode(errors="replace")
        if theirs == owner or theirs.startswith(owner + "/"):
            owned.append(pid)
        elif not theirs and pid < os.getpid():  # a newer one may be ours, in the middle of its exec
            _strangers.add(pid)
    return owned


def kill_owned(owner: str) -> None:
    deadline = time.monotonic() + 5
    while (pids := owned_by(owner)) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def widen_pipe(descriptor: int, size: int) -> bool:
    """Only Linux can, and only while the user's pipes are within their quota."""
    with suppress(OSError):
        return sys.platform == "linux" and fcntl.fcntl(descriptor, _F_SETPIPE_SZ, size) >= size
    return False


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """The lock lasts until the descriptor is closed, or the process dies."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def hand_off(given: bytes, folder: Path) -> bool:
    """No second launch is needed where `guard` can fork."""
    return False


def guard(work: Callable[[], None], afterwards: Callable[[int], object], log: Path) -> None:
    """Returns at once, leaving `work` supervised in a session of its own. `afterwards` gets its exit code."""
    if os.fork():
        return
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
    afterwards(supervise(work))


def on_sigterm(end: Callable[[], None], *, is_a_node: bool) -> None:
    """Slurm signals every process of a job, except when it only warns the first of the time limit."""

    def handle(number: int, _: object) -> None:
        if is_a_node and "SLURM_JOB_ID" in os.environ:
            if number == signal.SIGTERM:
                _all_have_sigterm.set()
            elif not _all_have_sigterm.is_set():
                time.sleep(0.5)  # Slurm's own may be on its way
        end()

    for number in (signal.SIGTERM, _FORWARDED_SIGTERM):
        signal.signal(number, handle)


def supervise(work: Callable[[], None]) -> int:
    """Does `work` in a child, and inherits every orphan. However that ends, even by SIGKILL, nothing is left."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    worker = os.fork()
    if not worker:
        work()
        sys.exit()
    signal.signal(signal.SIGTERM, lambda *_: os.kill(worker, _FORWARDED_SIGTERM))
    pid = status = 0
    while pid != worker:
        pid, status = os.wait()
    _kill_children()
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _kill_children() -> None:
    """Each death hands us that process's children, so repeat until none is left."""
    me = str(os.getpid()).encode()
    while children := [p for p in _pids() if _read_proc(p, "stat").rpartition(b")")[2].split()[1:2] == [me]]:
        for pid in children:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        os.wait()


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()] if sys.platform == "linux" else []


def _read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""
