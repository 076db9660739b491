"""A trial's intermediate results as the Sweep tab draws them."""

import itertools
from collections.abc import Sequence
from typing import Any

from nni_airflow.algorithms.curves import step_of
from nni_airflow.config.objective import Objective
from nni_airflow.engine.reading.ranking import bearing_on, curve, has_steps
from nni_airflow.engine.stored.format import Json
from nni_airflow.web.rows import flat_metrics

_POINTS, _POINTS_OF_OTHERS, _MOST_OTHERS = 300, 100, 50


def curves_of(intermediates: Sequence[Any], objective: Objective) -> Json:
    """`curve` is the objective's, and `curves` has that of every other metric that is a number."""
    reports = [flat_metrics(one) for one in intermediates if isinstance(one, dict)]
    names = {name: None for report in reports for name, value in report.items() if type(value) in (int, float)}
    others = [name for name in names if name not in (objective.metric, "step")][:_MOST_OTHERS]
    points = _points(intermediates, objective)
    return {
        "steps": len(points),
        "curve": _thinned(points, _POINTS),
        "curves": {
            name: _thinned(_points(reports, objective.model_copy(update={"metric": name})), _POINTS_OF_OTHERS)
            for name in others
        },
    }


def _points(intermediates: Sequence[Any], objective: Objective) -> list[tuple[Any, float | None]]:
    reported = bearing_on(objective, intermediates)
    steps = map(step_of, reported) if has_steps(reported) else itertools.count(1)
    return list(zip(steps, curve(reported, objective), strict=False))


def _thinned(points: list[Any], most: int) -> list[Any]:
    """The last one stays."""
    return points[:: -(len(points) // most + 1)][::-1]
