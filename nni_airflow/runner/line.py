"""Orders that have come before there is a slot for them."""

from __future__ import annotations

import math

from .messages import Start


class Line:
    """First come, first served. The latest order says how many may run at once."""

    def __init__(self) -> None:
        self._waiting: dict[str, Start] = {}
        self._running, self._slots = 0, math.inf

    @property
    def is_long(self) -> bool:
        """Whether every slot has its next trial, with one to spare."""
        return len(self._waiting) > self._slots

    def join(self, start: Start) -> None:
        self._waiting[start.job], self._slots = start, start.at_once or math.inf

    def leave(self, job: str) -> bool:
        """Whether it was waiting."""
        return self._waiting.pop(job, None) is not None

    def take_next(self) -> Start | None:
        if not self._waiting or self._running >= self._slots:
            return None
        self._running += 1
        return self._waiting.pop(next(iter(self._waiting)))

    def free_a_slot(self) -> None:
        self._running -= 1
