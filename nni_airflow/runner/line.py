"""Orders that have come before there is a slot for them."""

from __future__ import annotations

import math

from .messages import Start


class Line:
    """First come, first served. The latest order says how many may run at once."""

    def __init__(self) -> None:
        self._waiting: dict[str, Start] = {}
        self._heard: set[str] = set()
        self._running, self._slots = 0, math.inf

    @property
    def is_long(self) -> bool:
        """Whether every slot has its next trial, with one to spare."""
        return len(self._waiting) > self._slots

    def hear(self, start: Start) -> None:
        """An order that is repeated joins no second time, but may bring another limit."""
        self._slots = start.slots or math.inf
        if start.job not in self._heard:
            self._heard.add(start.job)
            self._waiting[start.job] = start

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
