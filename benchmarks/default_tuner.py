"""Auto against Optuna's TPE and GP samplers and against random search, on the held-out suite."""

import functools
import json
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import optuna
from scipy.stats import wilcoxon

from benchmarks.common import REPOSITORY, report
from benchmarks.suites.held_out import PROBLEMS
from benchmarks.suites.searching import SAMPLERS, Setting, search

# For each row: the searches, after how many of their trials they are compared, and over how many seeds.
ROWS = {
    "25 trials": (Setting(50), 25, 7),
    "50 trials": (Setting(50), 50, 7),
    "200 trials": (Setting(200), 200, 3),
    "50 trials, eight at once": (Setting(50, at_once=8), 50, 5),
    "50 trials, with noise": (Setting(50, is_noisy=True), 50, 5),
}
TARGETS = {"Optuna's TPE": 0.8, "Optuna's GP": 0.65}
_STORED = REPOSITORY / ".peers" / f"searches-of-optuna-{optuna.__version__}"


def curve(name: str, tuner: str, setting: Setting, seed: int) -> list[float]:
    """Optuna's are stored, since they take most of an hour. Remove them if a problem changes."""
    file = _STORED / f"{name} {tuner} {tuple(setting)} {seed}.json"
    if tuner not in SAMPLERS:
        return search(PROBLEMS[name], tuner, seed, setting)
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(search(PROBLEMS[name], tuner, seed, setting)))
    return list(json.loads(file.read_text()))


def main() -> bool:
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    met, worse_than_random = [], []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:

        @functools.cache
        def curves(name: str, tuner: str, setting: Setting, seeds: int) -> list[list[float]]:
            return list(pool.map(functools.partial(curve, name, tuner, setting), range(seeds)))

        for title, (setting, trials, seeds) in ROWS.items():
            print(f"\n{title:34}", *(f"{tuner:>13}" for tuner in ("Auto", *SAMPLERS, "Random")))
            medians = []
            for name in PROBLEMS:
                bests = {
                    tuner: [one[trials - 1] for one in curves(name, tuner, setting, seeds)]
                    for tuner in ("Auto", *SAMPLERS, "Random")
                }
                medians.append({tuner: statistics.median(found) for tuner, found in bests.items()})
                print(f"{name:34}", *(f"{median:13.5g}" for median in medians[-1].values()), flush=True)
                if (
                    bests["Auto"] != bests["Random"]
                    and wilcoxon(bests["Auto"], bests["Random"], alternative="greater").pvalue < 0.05
                ):
                    worse_than_random.append(f"{name} ({title})")
            for peer in (*SAMPLERS, "Random"):
                wins, ties = (
                    sum(test(one["Auto"], one[peer]) for one in medians) for test in (float.__lt__, float.__eq__)
                )
                print(text := f"Against {peer}: {wins} wins and {ties} ties of {len(medians)}")
                if title == "50 trials" and peer in TARGETS:
                    met.append(report(f"{text}, for {TARGETS[peer]:.0%}", wins >= TARGETS[peer] * len(medians)))
    text = f"Worse than random search beyond noise on {', '.join(worse_than_random) or 'no problem'}"
    return report(text, not worse_than_random) and all(met)
