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
    config, began = write_sweep(folder, trials, tuner={"name": tuner}, **keys), time.monotonic()
    Dispatcher(run := plan(config), no_secrets).dispatch()
    assert summarize(run.read_state(), run)["trials"]["SUCCEEDED"] == ITEMS * TRIALS
    return time.monotonic() - began


def trials_needed(name: str, seed: int) -> float:
    """For a new item to match the best of its own cold search. Items' optima lie around a common one."""
    generator, (space, count, loss_at) = random.Random(f"{name} {seed}"), warm_start.problem(name)
    centre = [generator.uniform(0.2, 0.8) for _ in range(count)]
    past: list[PastRun] = []
    for item in range(_SIBLINGS + 1):
        loss = loss_at([generator.gauss(mean, _DIFFERENCE) for mean in centre], item)
        trials = warm_start.search(space, loss, seed * 10 + item, past, TRIALS, "Auto")
        past.insert(0, PastRun(str(item), sorted(trials, key=lambda trial: trial[1])))
    cold = min(value for _, value in warm_start.search(space, loss, seed, [], TRIALS, "Auto"))
    return next((number for number, (_, value) in enumerate(trials, 1) if value <= cold), math.inf)


def main() -> bool:
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for tuner in ("Random", "Auto"):
            one = seconds(Path(folder, tuner, "one"), tuner, ITEMS * TRIALS)
            each = seconds(Path(folder, tuner, "each"), tuner, TRIALS, forEach={"item": [*range(ITEMS)]})
            text = f"{tuner}: {each:.1f}s for the items, and {one:.1f}s for one sweep; {each / one:.2f} times, for 1.5"
            met.append(report(text, each <= 1.5 * one))
    os.environ["OPENBLAS_NUM_THREADS"], os.environ["PYTHONWARNINGS"] = "1", "ignore"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in warm_start.NAMES:
            needed = statistics.median(pool.map(functools.partial(trials_needed, name), SEEDS))
            print(f"{name:22}{needed:6.1f} trials match {TRIALS} cold ones", flush=True)
    return all(met)
