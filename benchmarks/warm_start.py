"""A run of 50 trials after one on slightly or wholly different data, warm against cold. Medians over 20 seeds."""

import functools
import math
import os
import random
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from benchmarks.common import report
from benchmarks.problems import Parameters, ackley, mixed, rosenbrock
from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.algorithms.warm import PastRun, warmed
from nni_airflow.config.sweep import Sweep

SEEDS, TRIALS, DRIFT = range(20), 50, 0.05

Loss = Callable[[Parameters], float]


def bowl(offsets: list[float], _: Parameters) -> float:
    return sum((index + 1) * offset**2 for index, offset in enumerate(offsets))


def valley(offsets: list[float], _: Parameters) -> float:
    return rosenbrock(dict(enumerate(1 + 4 * offset for offset in offsets)))  # type: ignore[arg-type]


def ripples(offsets: list[float], _: Parameters) -> float:
    return ackley(dict(enumerate(30 * offset for offset in offsets)))  # type: ignore[arg-type]


def network_like(offsets: list[float], p: Parameters) -> float:
    rate, layers, dropout = offsets
    return mixed(p | {"lr": 10 ** (6 * rate - 3), "layers": 5 + 12 * layers, "dropout": 0.2 + 0.8 * dropout})


_CHOICES = {"batch": [16, 32, 64, 128, 256], "activation": ["relu", "gelu", "tanh"]}
SYNTHETIC: dict[str, tuple[Callable[[list[float], Parameters], float], int, dict[str, Any]]] = {
    "Bowl, 2-d": (bowl, 2, {}),
    "Bowl, 6-d": (bowl, 6, {}),
    "Rosenbrock, 4-d": (valley, 4, {}),
    "Ackley, 8-d": (ripples, 8, {}),
    "Mixed types": (network_like, 3, _CHOICES),
}
REAL = "A network on digits"
NAMES = (*SYNTHETIC, REAL)


def synthetic_loss(name: str, optimum: list[float], day: int) -> Loss:
    """Each day has its own level, so that old scores are not comparable."""
    function = SYNTHETIC[name][0]
    return lambda p: function([p[f"x{n}"] - centre for n, centre in enumerate(optimum)], p) + 10 * day


def real_loss(name: str, optimum: list[float], day: int) -> Loss:
    """Each day has other images. Their brightness drifts, and with it the best learning rate and penalty."""
    images, labels = load_digits(return_X_y=True)
    images = (images / 16 - 0.3) * 10 ** (2 * (optimum[0] - 0.5))
    train_x, test_x, train_y, test_y = train_test_split(images, labels, train_size=200, test_size=400, random_state=day)

    def loss(p: Parameters) -> float:
        rates = {"learning_rate_init": 10 ** (4 * p["x0"] - 3), "alpha": 10 ** (6 * p["x1"] - 5), "momentum": p["x2"]}
        model = MLPClassifier((16,), solver="sgd", batch_size=100, random_state=0, **rates)
        for _ in range(10):
            model.partial_fit(train_x, train_y, classes=range(10))
        return float(log_loss(test_y, model.predict_proba(test_x)))

    return loss


def search(
    space: dict[str, Any], loss: Loss, seed: int, past: list[PastRun], count: int = TRIALS, tuner_name: str = "TPE"
) -> list[tuple[Any, float]]:
    sweep = Sweep.model_validate({"searchSpace": space, "tuner": {"name": tuner_name}})
    tuner, trials = warmed(make_tuner(sweep, seed, None, ""), space, sweep, past, seed), []
    for number in range(count):
        suggestion = tuner.ask(number)
        assert suggestion
        trials.append((suggestion.parameters, loss(suggestion.parameters)))
        tuner.tell(number, Outcome((trials[-1][1],)))
    return trials


def problem(name: str) -> tuple[dict[str, Any], int, Callable[[list[float], int], Loss]]:
    """Its space, how many coordinates its optimum has, and its loss for an optimum and a day."""
    _, count, choices = SYNTHETIC.get(name, (None, 3, {}))
    space: dict[str, Any] = {f"x{n}": {"_type": "uniform", "_value": [0, 1]} for n in range(count)}
    space |= {key: {"_type": "choice", "_value": options} for key, options in choices.items()}
    return space, count, functools.partial(real_loss if name == REAL else synthetic_loss, name)


def compare(name: str, seed: int) -> tuple[float, float, float]:
    """After a drift, the trials that a warm run needs to match a cold one. After a jump, both runs' final regret."""
    generator = random.Random(f"{name} {seed}")
    space, count, loss_at = problem(name)
    before = [generator.uniform(0.1, 0.9) for _ in range(count)]
    past = [PastRun("yesterday", sorted(search(space, loss_at(before, 0), seed, []), key=lambda trial: trial[1]))]

    def cold_and_warm(optimum: list[float]) -> list[list[float]]:
        return [[loss for _, loss in search(space, loss_at(optimum, 1), seed + 1000, known)] for known in ([], past)]

    cold, warm = cold_and_warm([centre + generator.choice((-DRIFT, DRIFT)) for centre in before])
    needed = next((number for number, loss in enumerate(warm, 1) if loss <= min(cold)), math.inf)
    cold, warm = cold_and_warm([generator.random() for _ in range(count)])
    floor = 0 if name == REAL else 10
    return needed, min(cold) - floor, min(warm) - floor


def main() -> bool:
    os.environ["OPENBLAS_NUM_THREADS"], os.environ["PYTHONWARNINGS"] = "1", "ignore"
    print(f"{'':22}{'trials to match':>16}{'cold regret':>13}{'warm regret':>13}{'warm/cold':>11}")
    rows = []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in NAMES:
            results = pool.map(functools.partial(compare, name), SEEDS)
            needed, cold, warm = map(statistics.median, zip(*results, strict=True))
            print(f"{name:22}{needed:16.1f}{cold:13.3g}{warm:13.3g}{warm / cold:11.2f}", flush=True)
            rows.append((needed, warm / cold))
    trials, ratio = map(max, zip(*rows, strict=True))
    is_quick = report(f"After a drift, at most {trials:g} trials; the target is 15", trials <= 15)
    return report(f"After a jump, at most {ratio:.2f} of the cold regret; the target is 1.1", ratio <= 1.1) and is_quick
