"""The built-in assessors that judge whole curves: Medianstop and Curvefitting."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nni_airflow.search.base import Assessor
from nni_airflow.spec.algorithms import CurvefittingArguments


class CurveAssessor(Assessor):
    """Keeps the curves of running trials. A NaN, which is a diverged model, counts as the worst loss."""

    def __init__(self) -> None:
        self.curves: dict[int, list[float]] = defaultdict(list)

    def observe(self, number: int, losses: Sequence[float | None], reported: Sequence[Any]) -> None:
        self.curves[number] += (math.inf if loss is None else loss for loss in losses)

    def close(self, number: int, succeeded: bool) -> None:
        if (curve := self.curves.pop(number, None)) and succeeded:
            self.learn(curve)

    def learn(self, curve: list[float]) -> None:
        """Called with the curve of each trial that succeeded."""


class MedianstopAssessor(CurveAssessor):
    """Stops a trial whose best is worse than the median of successful trials' running means at that step."""

    def __init__(self, start_step: int) -> None:
        super().__init__()
        self._start_step = start_step
        self._running_means: list[list[float]] = []

    def learn(self, curve: list[float]) -> None:
        self._running_means.append([total / n for n, total in enumerate(itertools.accumulate(curve), 1)])

    def should_stop(self, number: int) -> bool:
        curve = self.curves[number]
        step = len(curve)
        peers = [means[step - 1] for means in self._running_means if len(means) >= step]
        return step >= self._start_step and bool(peers) and min(curve) > statistics.median_high(peers)


class CurvefittingAssessor(CurveAssessor):
    """Stops a trial whose curve, extended to the last epoch, falls short of the best finished one."""

    def __init__(self, arguments: CurvefittingArguments) -> None:
        super().__init__()
        self._arguments = arguments
        self._best = math.inf

    def learn(self, curve: list[float]) -> None:
        self._best = min(self._best, curve[-1])

    def should_stop(self, number: int) -> bool:
        curve, arguments = self.curves[number], self._arguments
        step = len(curve)
        is_due = max(arguments.start_step, 3) <= step < arguments.epoch_num
        if not is_due or (step - arguments.start_step) % arguments.gap or math.isinf(self._best):
            return False
        return extrapolate(curve, arguments.epoch_num) > self._best + (1 - arguments.threshold) * abs(self._best)


def extrapolate(curve: Sequence[float], target: int) -> float:
    """The curve's value at step `target`: the mean of power, exponential and log fits, weighted by fit."""
    points = [(step, loss) for step, loss in enumerate(curve, 1) if math.isfinite(loss)]
    if len(points) < 3:
        return curve[-1]
    steps, losses = zip(*points[:: len(points) // 200 + 1], strict=True)
    scale = max(map(abs, losses)) or 1.0
    losses = tuple(loss / scale for loss in losses)
    at = [*steps, target]
    shapes = [[math.log(step) for step in at]]
    shapes += ([step**-power for step in at] for power in (0.25, 0.5, 1, 2))
    shapes += ([math.exp(-rate * step / steps[-1]) for step in at] for rate in (0.1, 0.25, 0.5, 1, 2, 4, 8))
    predictions, weights = [], []
    for *known, at_target in shapes:
        slope, intercept = statistics.linear_regression(known, losses)
        error = sum((slope * x + intercept - loss) ** 2 for x, loss in zip(known, losses, strict=True))
        predictions.append(slope * at_target + intercept)
        weights.append((error + 1e-12) ** -2)
    return float(scale * statistics.fmean(predictions, weights))
