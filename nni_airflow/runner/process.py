"""A running command as its starter hears of it: by calls from other threads."""

from __future__ import annotations

import threading
import time
from typing import IO, Callable, Iterator

from .system import ProcessTree, widen_pipe

OnOutput = Callable[[bytes], None]

_BURST_BYTES, _WIDE_PIPE_BYTES, _REST_SECONDS = 2**16, 2**20, 0.005


class Process:
    def __init__(
        self,
        tree: ProcessTree,
        on_output: OnOutput,
        on_exit: Callable[[], None],
        on_silence: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_silence` is called when its output has ended, which may be long after its exit."""

        def await_exit() -> None:
            tree.process.wait()
            on_exit()

        def copy_output() -> None:
            assert tree.process.stdout
            with tree.process.stdout as pipe:
                for chunk in _paced(pipe):
                    on_output(chunk)
            on_silence()

        self.tree = tree
        self._waiter = threading.Thread(target=await_exit, daemon=True)
        self._copier = threading.Thread(target=copy_output, daemon=True)
        self._copier.start()
        self._waiter.start()

    def await_output(self, seconds: float) -> None:
        self._copier.join(seconds)

    def end(self, grace_period: float) -> int | None:
        """Returns its exit code, once nothing of it is left and all its output has been passed on."""
        self.tree.end(grace_period)
        self._waiter.join(1)
        self.await_output(5)  # only a process that escaped both its group and its mark can still hold the pipe
        return self.tree.process.returncode


def _paced(pipe: IO[bytes]) -> Iterator[bytes]:
    """Lets a flood gather in the pipe between reads. Waking for each line would hold up the other trials' threads."""
    size, since_rest = _BURST_BYTES, 0
    while chunk := pipe.read(size):
        yield chunk
        since_rest += len(chunk)
        if since_rest >= _BURST_BYTES:
            since_rest = 0
            if size == _WIDE_PIPE_BYTES or widen_pipe(pipe.fileno(), _WIDE_PIPE_BYTES):
                size = _WIDE_PIPE_BYTES
                time.sleep(_REST_SECONDS)
