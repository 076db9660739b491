"""A running command: its output and its end, which arrive from other threads, and what its processes show."""

from __future__ import annotations

import threading
import time
from typing import IO, Callable, Iterator, Mapping

from ..metrics.ranks import rank_of
from ..system.current import ProcessTree, widen_pipe

OnOutput = Callable[[bytes], None]

_BURST_BYTES, _WIDE_PIPE_BYTES, _REST_SECONDS = 2**16, 2**20, 0.005
_REST_PER_WORK = 100  # so that a large tree takes a hundredth of a core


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

    @property
    def exit_code(self) -> int | None:
        return self.tree.process.returncode

    def await_output(self, seconds: float) -> None:
        self._copier.join(seconds)

    def end(self, grace_period: float) -> int | None:
        """Returns its exit code, once nothing of it is left and all its output has been passed on."""
        self.tree.end(grace_period)
        self._waiter.join(1)
        self.await_output(5)  # only a process that escaped both its group and its mark can still hold the pipe
        return self.exit_code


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


class ProcessScan:
    def __init__(self, tree: ProcessTree, inherited: Mapping[str, str]) -> None:
        self._tree, self._inherited = tree, inherited
        self._next_count = 0.0
        self.handles_sigterm = False
        """Whether any has had a handler. Python removes its handlers as it exits."""
        self.ranks: set[tuple[int, ...]] = set()
        """Those other than 0 that any was started with."""

    def update(self, *, at_once: bool = False) -> None:
        if time.monotonic() < self._next_count and not at_once:
            return
        began = time.thread_time()
        for handles_sigterm, variables in self._tree.members():
            self.handles_sigterm |= handles_sigterm
            if any(rank := rank_of(variables, self._inherited)):
                self.ranks.add(rank)
        self._next_count = time.monotonic() + (time.thread_time() - began) * _REST_PER_WORK
