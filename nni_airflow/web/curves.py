"""A trial's intermediate results as the Sweep tab draws them."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from nni_airflow.algorithms.curves import step_of
from nni_airflow.config.objective import Objective
from nni_airflow.engine.reading.ranking import are_in_order, bearing_on, curve
from nni_airflow.engine.stored.format import Json
from nni_airflow.web.rows import flat_metrics

_POINTS, _POINTS_OF_ALL_OTHERS, _MOST_OTHERS = 300, 1000, 50


def curves_of(intermediates: Sequence[Any], objective: Objective) -> Json:
    """`curve` is the objective's, and `curves` has that of every other metric that is a number."""
    reported = bearing_on(objective, intermediates)
    points = _points(list(map(step_of, reported)), curve(reported, objective))
    others: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
    for report in (one for one in intermediates if isinstance(one, dict)):
        step, is_nested = step_of(report), dict in map(type, report.values())
        for name, value in (flat_metrics(report) if is_nested else report).items():
            if type(value) in (int, float):
                others[name].append((step, value))
    names = [name for name in others if name not in (objective.metric, "step")][:_MOST_OTHERS]
    most = min(_POINTS, _POINTS_OF_ALL_OTHERS // (len(names) or 1))
    curves = {name: _thinned(_points(*zip(*others[name], strict=True)), most) for name in names}
    return {"steps": len(points), "curve": _thinned(points, _POINTS), "curves": curves}


def _points(steps: Sequence[Any], values: Sequence[Any]) -> list[tuple[Any, Any]]:
    """They are counted, unless each has a step. One that starts again in each epoch does not count as such."""
    return list(zip(steps if are_in_order(steps) else itertools.count(1), values, strict=False))


def _thinned(points: list[Any], most: int) -> list[Any]:
    """The last one stays."""
    return points[:: -(len(points) // most + 1)][::-1]
