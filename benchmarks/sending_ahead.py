"""What a tuner that learns loses when its trials are sent ahead, on the design suite's synthetic functions."""

import functools
import math
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from scipy.stats import wilcoxon

from benchmarks.common import report
from benchmarks.suites.design import FUNCTIONS
from benchmarks.suites.searching import Setting, search

_TRIALS, _SEEDS = 200, 5


def best(tuner: str, is_sent_ahead: bool, case: tuple[str, int]) -> float:
    return search(FUNCTIONS[case[0]], tuner, case[1], Setting(_TRIALS, at_once=2, is_sent_ahead=is_sent_ahead))[-1]


def main() -> bool:
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    cases, met = [(name, seed) for name in FUNCTIONS for seed in range(_SEEDS)], []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for tuner in ("Auto", "TPE"):
            plain, ahead = (list(pool.map(functools.partial(best, tuner, flag), cases)) for flag in (False, True))
            ratios = [(ours + 1e-12) / (theirs + 1e-12) for ours, theirs in zip(ahead, plain, strict=True)]
            p = wilcoxon(list(map(math.log, ratios)), alternative="greater").pvalue
            counts = f"better in {sum(one < 1 for one in ratios)} and worse in {sum(one > 1 for one in ratios)}"
            text = f"{tuner}: {counts} of {len(cases)}, with {statistics.median(ratios):.2f} of the regret; p = {p:.2f}"
            met.append(report(text, p >= 0.05))
    return all(met)
