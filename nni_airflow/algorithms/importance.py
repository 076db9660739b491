"""How much each parameter changes the score, as Sobol's total effects in a Gaussian process of the results.

A method that compares the best trials with the others would miss what a tuner has found, and no longer varies.
"""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from nni_airflow.algorithms.cube import Cube
from nni_airflow.algorithms.gaussian_process import Data, GaussianProcess, fit
from nni_airflow.algorithms.points import OutsideError, locate
from nni_airflow.config.space import parse_space
from nni_airflow.errors import InputError

_FEWEST, _MOST, _SAMPLES = 8, 150, 512


def importance(search_space: Any, results: list[tuple[Any, float]]) -> dict[str, float]:
    """Shares that add up to 1, by top-level parameter. Nothing where there are too few trials to tell.

    Each of `results` is a trial's parameters and its loss."""
    try:
        cube = Cube(space := parse_space(search_space))
    except InputError:
        return {}
    points, losses = [], []
    for parameters, loss in results[:: len(results) // _MOST + 1]:
        with suppress(OutsideError):
            points.append(locate(space, parameters))
            losses.append(loss)
    if len(points) < _FEWEST or len(space.dimensions) < 2 or min(losses) == max(losses):
        return {}
    gaps = np.array(losses) / 2 - min(losses) / 2
    gaps = np.minimum(gaps / np.median(gaps[gaps > 0]), 1e12)
    data = Data(cube.rows(points), gaps, np.zeros(len(gaps)))
    model = GaussianProcess(data, fit(data, cube.is_category))
    columns = defaultdict(list)
    for index, dimension in enumerate(cube.dimensions):
        columns[json.loads(dimension.key)[0]].append(index)
    rows, others = np.random.default_rng(0).random((2, _SAMPLES, len(cube.dimensions)))
    predicted, effects = model.fitted(cube.as_tried(rows)), {}
    for name, own in columns.items():
        (changed := rows.copy())[:, own] = others[:, own]
        effects[name] = float(np.mean(np.square(model.fitted(cube.as_tried(changed)) - predicted)))
    total = sum(effects.values())
    return {
        name: effects[name] / total for name in sorted(effects, key=effects.__getitem__, reverse=True)[:20] if total
    }
