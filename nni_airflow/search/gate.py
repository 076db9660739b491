"""Whether a challenger is better than the champion by more than noise."""

import math
import statistics
from collections.abc import Sequence


def chance_of_luck(challenger: Sequence[float], champion: Sequence[float], challengers: int) -> float:
    """An upper bound on how often the best of so many equal challengers would look this good.

    The losses are paired by seed, which takes out what a seed does to both. It is a one-sided t-test, with
    Bonferroni's correction for having picked the challenger by these same losses.
    """
    from scipy.special import stdtr

    gains = [theirs - ours for ours, theirs in zip(challenger, champion, strict=True)]
    mean, spread = statistics.fmean(gains), statistics.stdev(gains)
    if abs(mean) <= 1e-12 * max(map(abs, champion)):  # rounding, in trials that are otherwise exact
        return 1.0
    t = mean / spread * math.sqrt(len(gains)) if spread else math.copysign(math.inf, mean)
    return min(float(stdtr(len(gains) - 1, -t)) * challengers, 1.0)
