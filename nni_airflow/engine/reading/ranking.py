"""From what a trial reported to its scores, and the one ranking of trials that everything else uses."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from nni_airflow.algorithms.curves import step_of
from nni_airflow.config import references
from nni_airflow.config.algorithms import BUDGET
from nni_airflow.config.objective import Objective
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.stored.repeats import mean_of
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import brief, suggest

Rank = tuple[float, ...]
"""The lower, the better."""


class UnscorableError(ValueError):
    pass


def as_metrics(reported: Any, objectives: Sequence[Objective]) -> dict[str, Any]:
    """A bare number is the first objective's metric. Several may come as a list, in their order."""
    if isinstance(reported, list) and 1 < len(reported) == len(objectives):
        return {objective.metric: value for objective, value in zip(objectives, reported, strict=True)}
    return reported if isinstance(reported, dict) else {objectives[0].metric: reported}


def score(reported: Any, objectives: Sequence[Objective]) -> list[float]:
    metrics = as_metrics(reported, objectives)
    values = []
    if isinstance(reported, list) and 1 < len(reported) != len(objectives):
        raise UnscorableError(
            f"its final metric {brief(reported)} is not a finite number for each objective, of which the sweep has "
            f"{len(objectives)}. Give each value an entry in objective, or report a dict like {{'default': score, ...}}"
        )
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


def metrics_of(trial: Trial, reported: Any, objectives: Sequence[Objective]) -> dict[str, Any]:
    """With its user attributes. `reported` is its result, or None."""
    attributes = trial.attempt.attributes if trial.attempt else {}
    return attributes | ({} if reported is None else as_metrics(reported, objectives))


def mean_metrics(repeats: Iterable[Trial], objectives: Sequence[Objective]) -> dict[str, Any]:
    each = [metrics_of(one, one.result and one.result.reported, objectives) for one in repeats]
    return dict(mean_of(each))


def number_in(metrics: dict[str, Any], name: str, key: str) -> float:
    """The metric that the sweep's `key` names. Raises UnscorableError if that is missing, or no finite number."""
    try:
        value = references.dig(metrics, tuple(name.split(".")))
    except KeyError:
        fix = references.nearest((name,), metrics)
        raise UnscorableError(f"it reported no {name!r}, which {key} names. Report it. {fix}".strip(". ")) from None
    if (number := _finite(int(value) if isinstance(value, bool) else value)) is None:
        raise UnscorableError(f"its {name!r}, which {key} names, is {brief(value)}. Report a finite number")
    return number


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
    return are_in_order(list(map(step_of, intermediates)))


def are_in_order(steps: Sequence[Any]) -> bool:
    """Whether there are steps, none is missing, and none goes down."""
    return bool(steps) and None not in steps and list(steps) == sorted(steps)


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


def rank_of_result(values: Sequence[float], parameters: Any, sweep: Sweep) -> Rank:
    """By the largest budget, where the tuner gives out budgets; then by the first objective, and then the others."""
    return -trial_budget(parameters, sweep), *as_losses(values, sweep.objective)


def trial_budget(parameters: Any, sweep: Sweep) -> float:
    budget = parameters.get(BUDGET) if BUDGET in sweep.algorithm.traits.adds else None
    return budget if isinstance(budget, int | float) else 0


def rank_of(trial: Trial, sweep: Sweep) -> Rank | None:
    """None for a trial that cannot be the best. A stage that nothing ranks may have no direction, and then no best."""
    can_win = trial.has_survived and all(objective.mode for objective in sweep.objective)
    return rank_of_result(trial.values, trial.parameters, sweep) if can_win and trial.values else None


def ranked(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    """Those that have a rank, best first. Of equals, the earliest comes first."""
    entries = [(rank, trial.number, trial) for trial in trials if (rank := rank_of(trial, sweep))]
    return [trial for *_, trial in sorted(entries, key=lambda entry: entry[:2])]


def finalists(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    """The ranked trials that had the same budget as the best, and so can be compared with it."""
    order = ranked(trials, sweep)
    return [t for t in order if trial_budget(t.parameters, sweep) == trial_budget(order[0].parameters, sweep)]


def winners(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    """The trials that a summary names, best first: with several objectives, the Pareto front."""
    if len(sweep.objective) == 1:
        return ranked(trials, sweep)[:1]
    front: list[tuple[tuple[float, ...], Trial]] = []
    for trial in ranked(trials, sweep):  # in this order, only an earlier trial can dominate a later one
        losses = as_losses(trial.values or (), sweep.objective)
        if not any(other != losses and all(map(float.__le__, other, losses)) for other, _ in reversed(front)):
            front.append((losses, trial))
    return [trial for _, trial in front]
