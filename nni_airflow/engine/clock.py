"""Time, waiting and background work: all that makes a dispatcher's behaviour depend on luck."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class Clock:
    def __init__(self) -> None:
        self._wakings: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe to use in a signal handler

    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Returns early if `wake` has been called since the last sleep."""
        with suppress(queue.Empty):
            self._wakings.get(timeout=seconds)
            while True:
                self._wakings.get_nowait()

    def wake(self) -> None:
        self._wakings.put(None)

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        """Wakes the sleeper when `work` is done. A call that hangs does not keep the process from exiting."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            self.wake()

        threading.Thread(target=run, daemon=True).start()
        return future
