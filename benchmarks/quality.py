"""Median regret after 100 trials, over 20 seeds. Lower is better."""

import statistics
from concurrent.futures import ThreadPoolExecutor

from scipy.stats import mannwhitneyu

from benchmarks.common import report, run_with_peer
from benchmarks.problems import PROBLEMS, Problem
from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.config.sweep import Sweep

SEEDS, TRIALS = 20, 100


def best_loss(name: str, problem: Problem, seed: int, trials: int = TRIALS) -> float:
    tuner = make_tuner(Sweep.model_validate({"searchSpace": problem.space, "tuner": {"name": name}}), seed, None, "")
    losses = []
    for number in range(trials):
        suggestion = tuner.ask(number)
        assert suggestion
        losses.append(problem.loss(suggestion.parameters))
        tuner.tell(number, Outcome((losses[-1],)))
    return min(losses)


def main() -> bool:
    with ThreadPoolExecutor() as pool:
        peer = pool.submit(run_with_peer, "nni", "benchmarks.peers.nni_tpe", SEEDS, TRIALS)
        ours, floor = (
            {title: [best_loss(name, problem, seed) for seed in range(SEEDS)] for title, problem in PROBLEMS.items()}
            for name in ("TPE", "Random")
        )
        theirs = peer.result()
    print(f"{'':22}{'our TPE':>10}{'NNI TPE':>10}{'Random':>10}{'ours/NNI':>10}{'p(worse)':>10}")
    worse = []
    for title, problem in PROBLEMS.items():
        columns = ours[title], theirs[title], floor[title]
        optimum = min(map(min, columns)) if problem.optimum is None else problem.optimum
        regrets = [statistics.median(column) - optimum for column in columns]
        p = mannwhitneyu(ours[title], theirs[title], alternative="greater").pvalue
        print(f"{title:22}", *(f"{regret:9.3g}" for regret in regrets), f"{regrets[0] / regrets[1]:9.2f} {p:9.3f}")
        worse += [title] if p < 0.05 else []
    return report(f"Worse than NNI beyond noise on {', '.join(worse) or 'no problem'}", not worse)
