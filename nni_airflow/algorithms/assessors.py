"""The built-in assessors. They compare trials at equal steps, each by its last report at or before the step."""

import bisect
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nni_airflow.algorithms.base import Assessor
from nni_airflow.algorithms.curves import Curve
from nni_airflow.config.algorithms import AshaArguments, CurvefittingArguments


class CurveAssessor(Assessor):
    """Keeps the curves of running trials. A NaN, which is a diverged model, counts as the worst loss."""

    def __init__(self) -> None:
        self.curves: dict[int, Curve] = defaultdict(Curve)

    def observe(self, number: int, losses: Sequence[float | None], reported: Sequence[Any]) -> None:
        for loss, report in zip(losses, reported, strict=True):
            self.curves[number].add(loss, report)

    def close(self, number: int, succeeded: bool, loss: float | None = None) -> None:
        if (curve := self.curves.pop(number, None)) and curve.steps and succeeded:
            self.learn(curve)

    def learn(self, curve: Curve) -> None:
        """Called with the curve of each trial that succeeded."""


class AshaAssessor(CurveAssessor):
    """Asynchronous successive halving, by the rule of Optuna's pruner: the best share at each rung goes on.

    That pruner needs every trial to have a value at every rung, which one whose first report comes late has not.
    """

    def __init__(self, arguments: AshaArguments) -> None:
        super().__init__()
        self._factor = arguments.reduction_factor
        self._next_rungs: dict[int, int] = defaultdict(lambda: arguments.min_resource)
        self._losses_at: dict[int, list[float]] = defaultdict(list)
        """For each rung, sorted."""
        self._stopped: set[int] = set()

    def observe(self, number: int, losses: Sequence[float | None], reported: Sequence[Any]) -> None:
        curve = self.curves[number]
        for loss, report in zip(losses, reported, strict=True):
            curve.add(loss, report)
            self._pass_rungs(number, is_last_step_settled=curve.settled == len(curve.steps))

    def should_stop(self, number: int) -> bool:
        return number in self._stopped

    def close(self, number: int, succeeded: bool, loss: float | None = None) -> None:
        if succeeded:
            self._pass_rungs(number, is_last_step_settled=True)
        super().close(number, succeeded)
        self._next_rungs.pop(number, None)
        self._stopped.discard(number)

    def _pass_rungs(self, number: int, *, is_last_step_settled: bool) -> None:
        curve = self.curves[number]
        while curve.steps and number not in self._stopped:
            rung, latest = self._next_rungs[number], curve.steps[-1]
            if rung > latest or (rung == latest and not is_last_step_settled):
                return
            self._next_rungs[number] = higher = rung * self._factor
            if (index := curve.index_at(rung)) is None:
                continue
            loss, rivals = curve.losses[index], self._losses_at[rung]
            if math.isfinite(loss):
                bisect.insort(rivals, loss)
            is_judged_higher = higher < latest and curve.index_at(higher) == index  # one report is judged once
            if not is_judged_higher and (math.isinf(loss) or loss > rivals[max(len(rivals) // self._factor - 1, 0)]):
                self._stopped.add(number)


class MedianstopAssessor(CurveAssessor):
    """Stops a trial whose best is worse than the median of successful trials' running means at that step."""

    def __init__(self, start_step: int) -> None:
        super().__init__()
        self._start_step = start_step
        self._running_means: list[Curve] = []

    def learn(self, curve: Curve) -> None:
        curve.losses = [total / n for n, total in enumerate(itertools.accumulate(curve.losses), 1)]
        self._running_means.append(curve)

    def should_stop(self, number: int) -> bool:
        curve = self.curves[number]
        if not curve.settled or (step := curve.steps[curve.settled - 1]) < self._start_step:
            return False
        reached = ((means, means.index_at(step)) for means in self._running_means if means.steps[-1] >= step)
        peers = [means.losses[index] for means, index in reached if index is not None]
        return bool(peers) and min(curve.losses) > statistics.median_high(peers)


class CurvefittingAssessor(CurveAssessor):
    """Stops a trial whose curve, extended to the last epoch, falls short of the best finished one."""

    def __init__(self, arguments: CurvefittingArguments) -> None:
        super().__init__()
        self._arguments = arguments
        self._best = math.inf

    def learn(self, curve: Curve) -> None:
        self._best = min(self._best, curve.losses[-1])

    def should_stop(self, number: int) -> bool:
        curve, arguments = self.curves[number], self._arguments
        steps, losses = curve.steps[: curve.settled], curve.losses[: curve.settled]
        if len(steps) < 3 or not arguments.start_step <= steps[-1] < arguments.epoch_num or math.isinf(self._best):
            return False
        if len({(step - arguments.start_step) // arguments.gap for step in steps[-2:]}) == 1:
            return False
        return extrapolate(steps, losses, arguments.epoch_num) > self._best + (1 - arguments.threshold) * abs(
            self._best
        )


def extrapolate(steps: Sequence[float], curve: Sequence[float], target: float) -> float:
    """The curve's value at step `target`: the mean of power, exponential and log fits, weighted by fit."""
    shift = 1 - steps[0] if steps[0] <= 0 else 0  # the shapes need steps above 0
    points = [(step + shift, loss) for step, loss in zip(steps, curve, strict=True) if math.isfinite(loss)]
    if len(points) < 3:
        return curve[-1]
    steps, losses = zip(*points[:: len(points) // 200 + 1], strict=True)
    scale = max(map(abs, losses)) or 1.0
    losses = tuple(loss / scale for loss in losses)
    at = [*steps, target + shift]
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
