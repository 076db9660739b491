"""Problems to minimise, in NNI's search-space format. The peer imports this too, so it needs nothing of ours."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.datasets import load_digits
from sklearn.metrics import hinge_loss
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

Parameters = dict[str, Any]


class Problem(NamedTuple):
    space: dict[str, Any]
    loss: Callable[[Parameters], float]
    optimum: float | None = 0
    """None where it is not known; regret is then measured from the best that any search found."""


def _of(kind: str, *values: Any) -> dict[str, Any]:
    return {"_type": kind, "_value": list(values)}


def _box(count: int, low: float, high: float) -> dict[str, Any]:
    return {f"x{index}": _of("uniform", low, high) for index in range(count)}


def branin(p: Parameters) -> float:
    valley = p["y"] - 5.1 / (4 * math.pi**2) * p["x"] ** 2 + 5 / math.pi * p["x"] - 6
    return float(valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(p["x"]) + 10)


def rosenbrock(p: Parameters) -> float:
    x = list(p.values())
    return float(sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1)))


def ackley(p: Parameters) -> float:
    radius = math.sqrt(sum(x**2 for x in p.values()) / len(p))
    ripple = sum(math.cos(2 * math.pi * x) for x in p.values()) / len(p)
    return 20 + math.e - 20 * math.exp(-0.2 * radius) - math.exp(ripple)


def rastrigin(p: Parameters) -> float:
    return float(sum(10 + x**2 - 10 * math.cos(2 * math.pi * x) for x in p.values()))


def styblinski_tang(p: Parameters) -> float:
    return float(sum(x**4 - 16 * x**2 + 5 * x for x in p.values()) / 2)


def mixed(p: Parameters) -> float:
    """Shaped like a network's loss: a narrow learning rate that depends on the batch size."""
    rate = (math.log10(p["lr"]) + 3 - math.log2(p["batch"] / 64) / 4) ** 2
    shape = (p["layers"] - 5) ** 2 / 20 + (p["dropout"] - 0.2) ** 2 * 4 + abs(math.log2(p["batch"] / 64)) / 10
    return float(rate + shape + {"relu": 0.1, "gelu": 0, "tanh": 0.4}[p["activation"]])


def nested(p: Parameters) -> float:
    model = p["model"]
    if model["_name"] == "linear":
        own = 0.5 + math.log10(model["alpha"] / 0.01) ** 2 / 10
    elif model["_name"] == "forest":
        own = 0.2 + (model["depth"] - 12) ** 2 / 100
    else:
        own = math.log10(model["rate"] / 0.03) ** 2 / 2 + (model["subsample"] - 0.7) ** 2 * 2
    return float(own + (p["scale"] - 0.3) ** 2)


@functools.cache
def _digits() -> Any:
    return train_test_split(*load_digits(return_X_y=True), train_size=150, test_size=200, random_state=0)


def svm_on_digits(p: Parameters) -> float:
    train_x, test_x, train_y, test_y = _digits()
    model = SVC(**p).fit(train_x / 16, train_y % 2)
    return float(hinge_loss(test_y % 2, model.decision_function(test_x / 16)))


PROBLEMS = {
    "Branin, 2-d": Problem({"x": _of("uniform", -5, 10), "y": _of("uniform", 0, 15)}, branin, 0.397887),
    "Rosenbrock, 4-d": Problem(_box(4, -2, 2), rosenbrock),
    "Rastrigin, 4-d": Problem(_box(4, -4, 6), rastrigin),
    "Styblinski-Tang, 6-d": Problem(_box(6, -5, 5), styblinski_tang, -39.16617 * 6),
    "Ackley, 8-d": Problem(_box(8, -10, 20), ackley),
    "Mixed types": Problem(
        {
            "lr": _of("loguniform", 1e-6, 1),
            "batch": _of("choice", 16, 32, 64, 128, 256),
            "layers": _of("randint", 1, 13),
            "dropout": _of("quniform", 0, 0.8, 0.05),
            "activation": _of("choice", "relu", "gelu", "tanh"),
        },
        mixed,
    ),
    "Nested choice": Problem(
        {
            "scale": _of("uniform", 0, 1),
            "model": _of(
                "choice",
                {"_name": "linear", "alpha": _of("loguniform", 1e-5, 10)},
                {"_name": "forest", "depth": _of("randint", 2, 30)},
                {"_name": "boosting", "rate": _of("loguniform", 1e-4, 1), "subsample": _of("uniform", 0.1, 1)},
            ),
        },
        nested,
    ),
    "SVM on digits": Problem(
        {
            "C": _of("loguniform", 1e-2, 1e3),
            "gamma": _of("loguniform", 1e-4, 10),
            "kernel": _of("choice", "rbf", "poly", "sigmoid"),
        },
        svm_on_digits,
        None,
    ),
}
