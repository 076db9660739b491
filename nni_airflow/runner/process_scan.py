"""What the system shows of a trial's processes while they run, and no longer once they have ended."""

from __future__ import annotations

import time
from typing import Mapping

from .ranks import rank_of
from .system import ProcessTree

_REST_PER_WORK = 100  # so that a large tree takes a hundredth of a core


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
