"""Which trials are the best."""

from collections.abc import Iterable

from nni_airflow.engine.reading.scoring import as_losses
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.spec.sweep import Sweep


def ranked(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    """Those with a result, best first: by the first objective, then the others, then the earliest."""
    scored = [(as_losses(trial.values, sweep.objective), trial.number, trial) for trial in trials if trial.values]
    return [trial for *_, trial in sorted(scored, key=lambda entry: entry[:2])]


def pareto_front(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    front: list[tuple[tuple[float, ...], Trial]] = []
    for trial in ranked(trials, sweep):  # in this order, only an earlier trial can dominate a later one
        losses = as_losses(trial.values or (), sweep.objective)
        if not any(other != losses and all(map(float.__le__, other, losses)) for other, _ in reversed(front)):
            front.append((losses, trial))
    return [trial for _, trial in front]


def winners(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    """The trials that a summary names, best first."""
    return pareto_front(trials, sweep) if len(sweep.objective) > 1 else ranked(trials, sweep)[:1]
