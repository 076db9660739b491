"""TPE as it is, beside TPE that sees its whole history: median regret after 1,000 trials, over 10 seeds."""

import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

from scipy.stats import mannwhitneyu

from benchmarks.common import report
from benchmarks.problems import PROBLEMS
from benchmarks.quality import best_loss
from nni_airflow.algorithms import studies

SEEDS, TRIALS = 10, 1000
_TITLES = ("Rosenbrock, 4-d", "Rastrigin, 4-d", "Ackley, 8-d", "Nested choice")


def regret(title: str, seed: int) -> float:
    return best_loss("TPE", PROBLEMS[title], seed, TRIALS) - (PROBLEMS[title].optimum or 0)


def forget_nothing() -> None:
    studies.MOST_RESULTS = sys.maxsize


def main() -> bool:
    print(f"{'':22}{'bounded':>10}{'whole':>10}{'p(worse)':>10}")
    worse = []
    for title in _TITLES:
        columns = []
        for initializer in (None, forget_nothing):
            with ProcessPoolExecutor(initializer=initializer) as pool:
                columns.append(list(pool.map(regret, [title] * SEEDS, range(SEEDS))))
        p = mannwhitneyu(*columns, alternative="greater").pvalue
        print(f"{title:22}", *(f"{statistics.median(column):9.3g}" for column in columns), f"{p:9.3f}", flush=True)
        worse += [title] if p < 0.05 else []
    return report(f"Bounding the history costs quality on {', '.join(worse) or 'no problem'}", not worse)
