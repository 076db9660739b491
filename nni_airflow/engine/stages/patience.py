"""Calls into code that is not ours, without hanging if it does."""

import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class NoAnswerError(Exception):
    pass


class Patience:
    """All calls run on one other thread, since an algorithm may keep things that belong to a thread."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._calls: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def call(self, work: Callable[[], T]) -> T:
        self._calls.put(work)
        try:
            answer, error = self._answers.get(timeout=self._seconds)
        except queue.Empty:
            raise NoAnswerError from None
        if error:
            raise error
        result: T = answer
        return result

    def run_out(self) -> None:
        """Ends the call in progress, or else the next. Safe in a signal handler."""
        self._answers.put((None, NoAnswerError()))
        self._calls.put(None)

    def _serve(self) -> None:
        while work := self._calls.get():
            try:
                self._answers.put((work(), None))
            except BaseException as error:
                self._answers.put((None, error))
