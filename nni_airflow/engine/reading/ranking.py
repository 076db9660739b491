"""The one ranking of trials, for the summary, the history, the fetching of outputs, the terminal and the tabs."""

from collections.abc import Iterable, Sequence
from typing import Any

from nni_airflow.engine.reading.scoring import as_losses
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.spec.algorithms import BUDGET
from nni_airflow.spec.sweep import Sweep

Rank = tuple[float, ...]
"""The lower, the better."""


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
