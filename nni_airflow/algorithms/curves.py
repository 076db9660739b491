"""A trial's learning curve as assessors see it: one loss for each step."""

import bisect
import math
from typing import Any


def step_of(reported: Any) -> float | None:
    step = reported.get("step") if isinstance(reported, dict) else None
    return float(step) if isinstance(step, int | float) and not isinstance(step, bool) and abs(step) < 1e308 else None


class Curve:
    """A report's step is its own `step`, or else its count. Of several reports at one step, the last counts."""

    def __init__(self) -> None:
        self.steps: list[float] = []
        self.losses: list[float] = []
        """Infinite where the trial had diverged."""
        self._has_own_steps = self._repeats_steps = False
        self._offset = 0.0

    def add(self, loss: float | None, reported: Any) -> None:
        own, last = step_of(reported), self.steps[-1] if self.steps else -math.inf
        if own is None and self._has_own_steps:  # it has no place among the others
            return
        if own is not None and own + self._offset < last:  # a step that starts again in each epoch goes on counting
            self._offset = last + (own <= 0)
        step = len(self.steps) + 1 if own is None else own + self._offset
        self._has_own_steps = own is not None
        if step == last:
            self._repeats_steps = True
            del self.steps[-1], self.losses[-1]
        self.steps.append(step)
        self.losses.append(math.inf if loss is None else loss)

    @property
    def settled(self) -> int:
        """How many steps have had their last report. The latest is in doubt until a trial shows one report a step."""
        may_repeat = self._has_own_steps and (self._repeats_steps or len(self.steps) == 1)
        return len(self.steps) - may_repeat

    def index_at(self, step: float) -> int | None:
        """That of the last report at or before `step`; None if the curve begins later."""
        index = bisect.bisect_right(self.steps, step) - 1
        return index if index >= 0 else None
