"""What a shared interpreter asks the operating system about itself."""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import sys
import threading
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
_FIRST_DESCRIPTORS = 64  # where they cannot be listed. A new file gets the lowest that is free
_C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_SAFE_THREADS = ("jemalloc_bg_thd",)  # it restarts itself after a fork


def adopt_orphans() -> None:
    """So that whatever a trial leaves running becomes a child of this process."""
    if sys.platform == "linux":
        _C_LIBRARY.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def has_children() -> bool:
    """On Windows, only the runner can tell."""
    with contextlib.suppress(ChildProcessError):
        while sys.platform != "win32":
            if not os.waitpid(-1, os.WNOHANG)[0]:
                return True
    return False


def flush(*files: Any) -> None:
    """These, then Python's standard streams, and then all that compiled code has written through C's."""
    for file in (*files, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:  # noqa: SIM105
            file.flush()  # type: ignore[union-attr]
        except Exception:  # it is closed, or the user's own class
            pass
    _C_LIBRARY.fflush(None)


def open_files() -> set[tuple[int, int, bool]]:
    """The descriptor of each open file and socket, with its inode, and whether it is a socket."""
    found = set()
    for number in map(int, _listing("/proc/self/fd")) if sys.platform == "linux" else range(_FIRST_DESCRIPTORS):
        try:
            status = os.fstat(number)
        except OSError:
            continue
        if number > 2 and ((is_socket := stat.S_ISSOCK(status.st_mode)) or stat.S_ISREG(status.st_mode)):
            found.add((number, status.st_ino, is_socket))
    return found


def has_started_cuda() -> bool:
    cuda = sys.modules.get("torch.cuda")
    devices = (os.path.realpath(f"/proc/self/fd/{number}") for number in _listing("/proc/self/fd"))
    return bool(cuda and cuda.is_initialized()) or any("/dev/nvidia" in device for device in devices)


def footprint() -> tuple[int, int]:
    """Its bytes of memory, and its open files."""
    if sys.platform == "win32":
        kernel, own, counters, handles = ctypes.windll.kernel32, ctypes.c_void_p(-1), _Memory(), ctypes.c_uint32()
        kernel.K32GetProcessMemoryInfo(own, ctypes.byref(counters), ctypes.sizeof(counters))
        kernel.GetProcessHandleCount(own, ctypes.byref(handles))
        return counters.sizes[1], handles.value
    pages = int((_read("/proc/self/statm") or "0 0").split()[1])
    return pages * os.sysconf("SC_PAGESIZE"), len(_listing("/proc/self/fd"))


def fork_hazard() -> str | None:
    """What would make a fork of this process unsafe."""
    if not (child := os.fork()):  # OpenBLAS and its like put their threads away at a fork, which makes them safe
        os._exit(0)
    os.waitpid(child, 0)
    threads = [_read(f"/proc/self/task/{task}/comm") for task in _listing("/proc/self/task")]
    if threading.active_count() > 1 or sum(name not in (*_SAFE_THREADS, "") for name in threads) > 1:
        return "starts threads"
    return "starts CUDA" if has_started_cuda() else None


class _Memory(ctypes.Structure):
    """Windows's PROCESS_MEMORY_COUNTERS. The second size is the working set's."""

    _fields_ = (("header", ctypes.c_uint32 * 2), ("sizes", ctypes.c_size_t * 8))


def _listing(folder: str) -> list[str]:
    return os.listdir(folder) if sys.platform == "linux" else []


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace").strip()
    return ""
