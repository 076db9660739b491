"""From what a trial reported to the numbers that rank it."""

import itertools
from collections.abc import Sequence
from typing import Any

from nni_airflow.errors import brief, suggest
from nni_airflow.search.curves import step_of
from nni_airflow.spec.objective import Objective


class UnscorableError(ValueError):
    pass


def as_metrics(reported: Any, objectives: Sequence[Objective]) -> dict[str, Any]:
    """A bare number is the first objective's metric."""
    return reported if isinstance(reported, dict) else {objectives[0].metric: reported}


def score(reported: Any, objectives: Sequence[Objective]) -> list[float]:
    metrics = as_metrics(reported, objectives)
    values = []
    for objective in objectives:
        if objective.metric not in metrics:
            fix = f"Report it, or set objective.metric. {suggest(objective.metric, list(metrics)[:10])}"
            raise UnscorableError(f"its final metric has no key {objective.metric!r}. {fix}")
        value = _finite(metrics[objective.metric])
        if metrics[objective.metric] in ("nan", "inf", "-inf"):
            raise UnscorableError(f"it diverged: its final metric {metrics[objective.metric]!r} is not a finite number")
        if value is None:
            problem = f"its final metric {brief(metrics[objective.metric])} is not a finite number"
            raise UnscorableError(f"{problem}. Report an int or a float, and no text, NaN or infinity")
        values.append(value)
    return values


def curve(intermediates: Sequence[Any], objective: Objective) -> list[float | None]:
    """The objective's metric at each step; None where it is missing or not a finite number."""
    return [_finite(item.get(objective.metric) if isinstance(item, dict) else item) for item in intermediates]


def bearing_on(objective: Objective, intermediates: Sequence[Any]) -> list[Any]:
    """Without those that lack its metric, or have it as None. They say nothing of it, and are no step."""
    return [item for item in intermediates if as_metrics(item, [objective]).get(objective.metric) is not None]


def latest_step(intermediates: Sequence[Any], objective: Objective) -> float:
    reports = bearing_on(objective, intermediates) or intermediates
    return len(reports) if (step := step_of(reports[-1])) is None else step


def has_steps(intermediates: Sequence[Any]) -> bool:
    """Whether each says where in the training it belongs. A `step` that starts again in each epoch does not."""
    steps = [step for step in map(step_of, intermediates) if step is not None]
    return 0 < len(steps) == len(intermediates) and steps == sorted(steps)


def beyond(last: Any, reported: list[Any]) -> list[Any]:
    """Without the steps that a rerun repeats on its way from its checkpoint to `last`."""
    end = step_of(last)
    assert end is not None
    return list(itertools.dropwhile(lambda item: (step := step_of(item)) is not None and step <= end, reported))


def as_loss(value: float, mode: str | None) -> float:
    return -value if mode == "maximize" else value


def as_losses(values: Sequence[float], objectives: Sequence[Objective]) -> tuple[float, ...]:
    return tuple(as_loss(value, objective.mode) for value, objective in zip(values, objectives, strict=True))


def _finite(value: Any) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if is_number and abs(value) < 1e308 else None
