"""What `forEach` costs beside one long sweep, and what an item saves by starting from other items' results."""

import functools
import math
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks import warm_start
from benchmarks.common import no_secrets, plan, report, write_sweep
from nni_airflow.algorithms.warm import PastRun
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.summary import summarize

ITEMS, TRIALS, SEEDS = 200, 20, range(10)
_SIBLINGS, _DIFFERENCE = 5, 0.1


def seconds(folder: Path, tuner: str, trials: int, **keys: Any) -> float:
    """From planning to the summary."""
    config, began = (
        write_sweep(folder, trials, tuner={"name": tuner, "classArgs": {"optimize_mode": "maximize"}}, **keys),
        time.monotonic(),
    )
    Dispatcher(run := plan(config), no_secrets).dispatch()
    assert summarize(run.read_state(), run)["trials"]["SUCCEEDED"] == ITEMS * TRIALS
    return time.monotonic() - began


def saving(name: str, seed: int) -> list[float]:
    """The trials that a new item needs to match its own cold search, and both searches' regret after 10 and 20.

    The items' optima lie around a common one.
    """
    generator, (space, count, loss_at) = random.Random(f"{name} {seed}"), warm_start.problem(name)
    centre = [generator.uniform(0.2, 0.8) for _ in range(count)]
    past: list[PastRun] = []
    for item in range(_SIBLINGS + 1):
        loss = loss_at([generator.gauss(mean, _DIFFERENCE) for mean in centre], item)
        trials = warm_start.search(space, loss, seed * 10 + item, past, TRIALS, "Auto")
        past.insert(0, PastRun(str(item), sorted(trials, key=lambda trial: trial[1])))
    cold, warm = (
        [value for _, value in found] for found in (warm_start.search(space, loss, seed, [], TRIALS, "Auto"), trials)
    )
    needed = next((number for number, value in enumerate(warm, 1) if value <= min(cold)), math.inf)
    floor = 0 if name == warm_start.REAL else 10 * _SIBLINGS
    return [needed, *(min(losses[:count]) - floor for count in (10, TRIALS) for losses in (cold, warm))]


def main() -> bool:
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for tuner in ("Random", "Auto"):
            one = seconds(Path(folder, tuner, "one"), tuner, ITEMS * TRIALS)
            each = seconds(Path(folder, tuner, "each"), tuner, TRIALS, forEach={"item": [*range(ITEMS)]})
            text = f"{tuner}: {each:.1f}s for the items, and {one:.1f}s for one sweep; {each / one:.2f} times, for 1.5"
            met.append(report(text, each <= 1.5 * one))
    print_savings()
    return all(met)


def print_savings() -> None:
    os.environ["OPENBLAS_NUM_THREADS"], os.environ["PYTHONWARNINGS"] = "1", "ignore"
    print(
        f"{'':22}", *(f"{title:>12}" for title in ("to match", "cold at 10", "warm at 10", "cold at 20", "warm at 20"))
    )
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in warm_start.NAMES:
            columns = zip(*pool.map(functools.partial(saving, name), SEEDS), strict=True)
            print(f"{name:22}", *(f"{statistics.median(column):12.3g}" for column in columns), flush=True)
