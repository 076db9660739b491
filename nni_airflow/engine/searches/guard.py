"""Keeps an algorithm's exceptions and its slowness away from the dispatcher's loop."""

import math
import queue
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from nni_airflow.config.fields import format_duration
from nni_airflow.engine.clock import Clock

T = TypeVar("T")
_LONGEST_WAIT = 0.2


class Reply(NamedTuple):
    value: Any = None
    error: str | None = None


def reply_of(work: Callable[[], Any]) -> Reply:
    try:
        return Reply(work())
    except (Exception, SystemExit):
        return Reply(error=f"raised an exception.\n{traceback.format_exc(-8)}".strip())


class AlgorithmThread:
    """Runs all calls of one algorithm, one at a time, since that may keep things that belong to a thread."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._calls: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()  # safe to use in a signal handler
        self._should_wake = False
        threading.Thread(target=self._serve, daemon=True).start()

    def begin(self, work: Callable[[], Any]) -> None:
        self._should_wake = False
        self._calls.put(work)

    def reply(self, seconds: float) -> Reply | None:
        """None if it takes longer than that. The dispatcher is then woken when it is there."""
        with suppress(queue.Empty):
            return self._replies.get(timeout=seconds)
        self._should_wake = True
        return None if self._replies.empty() else self._replies.get()

    def stop(self) -> None:
        self._replies.put(Reply(error="was interrupted."))
        self._calls.put(None)

    def _serve(self) -> None:
        while work := self._calls.get():
            self._replies.put(reply_of(work))
            if self._should_wake:
                self._clock.wake()


class Guard:
    """Makes the calls of one algorithm. One that raises or hangs sets `failure`, and no more are made after that."""

    def __init__(
        self, name: str, clock: Clock, keep_alive: Callable[[], None], *, has_a_thread: bool, time_limit: float
    ) -> None:
        """`keep_alive` is called again and again while it waits."""
        self._keep_alive = keep_alive
        self.failure: str | None = None
        self._name, self._clock, self._time_limit = name, clock, time_limit
        self._thread = AlgorithmThread(clock) if has_a_thread else None
        self._deadline: float | None = None
        """Set from `begin` until `take`."""
        self._reply: Reply | None = None

    def call(self, work: Callable[[], T]) -> T | None:
        self.begin(work)
        self.is_done(within=math.inf)
        result: T | None = self.take()
        return result

    @property
    def has_begun(self) -> bool:
        return self._deadline is not None

    def begin(self, work: Callable[[], Any]) -> None:
        """Starts a call, which `take` must end before the next begins."""
        if self.failure:
            self._reply = Reply()
            return
        assert not self.has_begun
        self._deadline = self._clock.monotonic() + self._time_limit
        if self._thread:
            self._thread.begin(work)
        else:
            self._reply = reply_of(work)

    def is_done(self, within: float = 0) -> bool:
        """Waits for up to so many seconds."""
        until = self._clock.monotonic() + within
        while not self._reply and self._thread and self._deadline is not None:
            self._keep_alive()
            left = min(until, self._deadline) - self._clock.monotonic()
            self._reply = self._thread.reply(max(min(left, _LONGEST_WAIT), 0))
            if not self._reply and self._clock.monotonic() >= self._deadline:
                limit = format_duration(self._time_limit)
                self._reply = Reply(
                    error=f"gave no answer within orphanTimeout, {limit}. Fix it or raise that, and resume."
                )
            elif self._clock.monotonic() >= until:
                break
        return self._reply is not None

    def take(self) -> Any:
        """What the call has returned, once it `is_done`. None if it has failed."""
        assert self._reply
        (value, error), self._reply, self._deadline = self._reply, None, None
        if error:
            self.failure = f"{self._name} {error}"
        return value

    def interrupt(self) -> None:
        """If the algorithm may hang, the call that is awaited fails, or else the next. A signal handler may call it."""
        if self._time_limit < math.inf:
            self.stop()

    def stop(self) -> None:
        """Ends its thread. No call may follow."""
        if self._thread:
            self._thread.stop()
