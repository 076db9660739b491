"""A running command as its starter hears of it: by calls from other threads."""

from __future__ import annotations

import threading
from typing import Callable

from .system import ProcessTree

OnOutput = Callable[[bytes], None]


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
                while chunk := pipe.read(2**16):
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
