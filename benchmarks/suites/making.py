"""What the problems of both suites are made from."""

import functools
import math
import warnings
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets, metrics
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

Parameters = dict[str, Any]
Loss = Callable[[Parameters], float]
"""It gives infinity for a trial that fails."""


class Problem(NamedTuple):
    space: dict[str, Any]
    loss_for: Callable[[int], Loss]
    """Each seed has its own shift and rotation, or its own split of the data."""


def of(kind: str, *values: Any) -> dict[str, Any]:
    return {"_type": kind, "_value": list(values)}


def rotated(function: Callable[..., Any], count: int, *, idle: int = 0, **others: Any) -> Problem:
    """`function` has its optimum at 0, and gets about -5 to 5. The last `idle` parameters do not matter.

    It also gets the value of each of the `others`, by name.
    """

    def loss_for(seed: int) -> Loss:
        generator = np.random.default_rng([zlib.crc32(function.__name__.encode()), seed])
        shift, rotation = generator.uniform(-3.5, 3.5, count), np.linalg.qr(generator.normal(size=(count, count)))[0]

        def loss(p: Parameters) -> float:
            offsets = np.array([p[f"x{index}"] for index in range(count)]) - shift
            return float(function(rotation @ offsets, **{name: p[name] for name in others}))

        return loss

    return Problem({f"x{index}": of("uniform", -5, 5) for index in range(count + idle)} | others, loss_for)


def trained(make: Callable[..., Any], data: str, measure: str, **space: Any) -> Problem:
    """A model's loss on data that it was not trained on. `make` gets the parameters, and `data` is scikit-learn's."""

    def loss(seed: int, p: Parameters) -> float:
        train_x, test_x, train_y, test_y = _split(data, seed)
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                value = _MEASURES[measure](make(**p).fit(train_x, train_y), test_x, test_y)
        except ValueError:  # it has diverged, or its parameters do not go together
            return math.inf
        return float(value) if math.isfinite(value) else math.inf

    return Problem(space, lambda seed: functools.partial(loss, seed))


def without_name(option: Parameters) -> Parameters:
    return {name: value for name, value in option.items() if name != "_name"}


@functools.cache
def _split(data: str, seed: int) -> Any:
    x, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    if data == "digits":  # four that are easily confused, so that a trial takes milliseconds
        x, y = x[np.isin(y, (3, 5, 8, 9))], np.unique(y[np.isin(y, (3, 5, 8, 9))], return_inverse=True)[1]
    y = (y - y.mean()) / y.std() if data == "diabetes" else y
    size = min(len(y) // 2, 160)
    return train_test_split(StandardScaler().fit_transform(x), y, train_size=size, random_state=seed)


_MEASURES: dict[str, Callable[[Any, Any, Any], float]] = {
    "error": lambda model, x, y: np.mean(model.predict(x) != y),
    "squared error": lambda model, x, y: np.mean((model.predict(x) - y) ** 2),
    "log loss": lambda model, x, y: metrics.log_loss(y, model.predict_proba(x)),
    "hinge loss": lambda model, x, y: metrics.hinge_loss(y, model.decision_function(x)),
}
