"""Processes and locks on Windows. A process tree is a Job Object, which ends when its last handle closes."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import time
from ctypes import wintypes
from pathlib import Path
from typing import Callable, Iterator, Mapping

from ..messages import OWNER_VARIABLE, RUNNER_LOG, STATUS
from .windows_shell import find_program

assert sys.platform == "win32"
import msvcrt  # noqa: E402

LOCK_FOLDER = os.environ.get("PUBLIC", "C:\\Users\\Public")

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenJobObjectW.restype = wintypes.HANDLE
_CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE = 0x2000
_JOB_OBJECT_TERMINATE = 0x8
_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_LOCK_NOW, _LOCK_EXCLUSIVE = 1, 2
_DETACHED = "--detached"


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with only the flags named."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("process_count", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("priorities", wintypes.DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_size_t * 2), ("offset", wintypes.DWORD * 2), ("event", wintypes.HANDLE))


def _new_job(process: int, name: str | None = None) -> wintypes.HANDLE:
    job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, name))
    limits = _Limits(flags=_KILL_ON_JOB_CLOSE)
    if not (
        _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
        and _kernel.AssignProcessToJobObject(job, wintypes.HANDLE(process))
    ):
        raise ctypes.WinError(ctypes.get_last_error())
    return job


class ProcessTree:
    """A command line and all that it starts."""

    def __init__(
        self, command: str, folder: Path, variables: Mapping[str, str], owner: str, stdin: int = subprocess.DEVNULL
    ) -> None:
        self.process = subprocess.Popen(
            command,
            executable=find_program(command, folder, variables),
            cwd=folder,
            env={**variables, OWNER_VARIABLE: owner},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED,  # until it is in the job
            bufsize=0,
        )
        handle = int(self.process._handle)
        try:
            self._job = _new_job(handle)
        except OSError:
            self.process.kill()
            raise
        ctypes.WinDLL("ntdll").NtResumeProcess(wintypes.HANDLE(handle))

    def end(self, grace_period: float) -> None:
        """Ctrl-Break, and termination for whatever outlasts the grace period."""
        # Where the event cannot be sent, os.kill raises SystemError.
        if self.process.poll() is None and _kernel.GenerateConsoleCtrlEvent(signal.CTRL_BREAK_EVENT, self.process.pid):
            self._await_empty(grace_period)
        _kernel.TerminateJobObject(self._job, 1)
        self._await_empty(5)
        _kernel.CloseHandle(self._job)

    def members(self) -> Iterator[tuple[bool, dict[str, str]]]:
        """Windows has no SIGTERM, and does not show another process's variables."""
        return iter(())

    def process_count(self) -> int:
        counters = (wintypes.DWORD * 12)()
        _kernel.QueryInformationJobObject(self._job, _ACCOUNTING, counters, ctypes.sizeof(counters), None)
        return int(counters[10])  # ActiveProcesses

    def _await_empty(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.process_count():
            time.sleep(0.01)


def describe_exit(code: int) -> str:
    code = ctypes.c_int32(code).value  # Python gives -1 as 4294967295
    return f"exited with code {code}" + (f" (0x{code & 0xFFFFFFFF:08X})" if code < -0xFFFF else "")


def owned_by(owner: str) -> list[int]:
    """Not known here, so a GPU with one of our trials on it lists that as foreign, which placement ignores."""
    return []


def kill_owned(owner: str) -> None:
    if job := _kernel.OpenJobObjectW(_JOB_OBJECT_TERMINATE, False, f"nni-airflow-{owner}"):
        _kernel.TerminateJobObject(wintypes.HANDLE(job), 1)


def widen_pipe(descriptor: int, size: int) -> bool:
    return False


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    flags = _LOCK_NOW | (0 if shared else _LOCK_EXCLUSIVE)
    return bool(_kernel.LockFileEx(_handle_of(descriptor), flags, 0, 1, 0, _beyond_the_content()))


def unlock(descriptor: int) -> None:
    _kernel.UnlockFileEx(_handle_of(descriptor), 0, 1, 0, _beyond_the_content())


def _handle_of(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))


def _beyond_the_content() -> object:
    """Windows enforces its locks on reads and writes, so lock a byte that is never used."""
    return ctypes.byref(_Overlapped(offset=(2**20, 0)))


def hand_off(given: bytes, folder: Path) -> bool:
    """There is no fork, so the first process starts a second that outlives the SSH session. True in the first."""
    if _DETACHED in sys.argv:
        _kernel.SetConsoleOutputCP(65001)  # trials share this hidden console, so they too print UTF-8
        _new_job(-1, f"nni-airflow-{folder.name}")  # -1 is this process
        return False
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    with (folder / RUNNER_LOG).open("ab") as log:

        def spawn(more_flags: int) -> subprocess.Popen[bytes]:
            command = [sys.executable, "-I", "-S", sys.argv[0], _DETACHED]
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, creationflags=flags | more_flags
            )

        try:
            child = spawn(subprocess.CREATE_BREAKAWAY_FROM_JOB)  # sshd ends its session's job on hang-up
        except PermissionError:
            child = spawn(0)
    assert child.stdin
    with child.stdin:
        child.stdin.write(given)
    while not (folder / STATUS).exists():
        if child.poll():
            sys.exit((folder / RUNNER_LOG).read_text(errors="replace"))
        time.sleep(0.02)
    return True


def guard(work: Callable[[], None], afterwards: Callable[[int], object], log: Path) -> None:
    """No supervisor is needed: however this process ends, its jobs close, and that ends their processes."""
    try:
        work()
    finally:
        afterwards(1)


def on_sigterm(end: Callable[[], None], *, is_a_node: bool) -> None:
    """Windows has no SIGTERM."""
