"""The stop rules: when a search starts no more trials, though its budget allows more. Those that run still finish."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.reading.ranking import (
    Rank,
    UnscorableError,
    as_loss,
    as_metrics,
    metrics_of,
    number_in,
    rank_of,
)
from nni_airflow.engine.stored.state import SearchState
from nni_airflow.engine.stored.trial import Trial


@dataclass
class Cost:
    spent: float = 0.0
    trials: int = 0
    """Those that have reported it."""
    spent_by_whole: float = 0.0
    whole_trials: int = 0
    """Those that have succeeded. Only they tell what the next trial may cost."""


class Tally:
    """What a search's results add up to. It takes each in once, so a rule's cost does not grow with them."""

    def __init__(self) -> None:
        self._sets_taken = self._trials_taken = 0
        self.front: list[Rank] = []
        """The ranks that no other is as good as in every respect. With one objective, that is the best."""
        self.best_loss = float("inf")
        self.since_improvement = 0
        self.least_violation = float("inf")
        self.costs: dict[str, Cost] = defaultdict(Cost)
        """For each metric of `stop.total`."""
        self.problem: str | None = None
        """Why `stop.total` cannot be kept to."""

    def catch_up(self, progress: SearchState, sweep: Sweep) -> None:
        if not sweep.stop:
            return
        for trial in progress.finished_sets[self._sets_taken :]:
            self._take_score(trial, sweep)
        for trial in progress.finished[self._trials_taken :] if sweep.stop.total else ():
            self._take_costs(trial, sweep.stop.total, sweep)
        self._sets_taken, self._trials_taken = len(progress.finished_sets), len(progress.finished)

    def _take_score(self, trial: Trial, sweep: Sweep) -> None:
        rank = rank_of(trial, sweep)
        if rank and not any(all(ours <= new for ours, new in zip(known, rank, strict=True)) for known in self.front):
            self.front = [known for known in self.front if any(a < b for a, b in zip(known, rank, strict=True))] + [
                rank
            ]
            self.best_loss, self.since_improvement = min(self.best_loss, rank[1]), 0
        elif not self.front and 0 < trial.violation < self.least_violation:
            self.least_violation, self.since_improvement = trial.violation, 0
        elif trial.outcome and trial.outcome.state in ("SUCCEEDED", "EARLY_STOPPED"):
            self.since_improvement += 1

    def _take_costs(self, trial: Trial, names: Iterable[str], sweep: Sweep) -> None:
        """A trial that has failed or was stopped has spent what it last reported."""
        metrics: dict[str, object] = {}
        for report in trial.attempt.intermediates if trial.attempt else ():
            metrics |= as_metrics(report, sweep.objective)
        metrics |= metrics_of(trial, trial.result and trial.result.reported, sweep.objective)
        for name in names:
            self._take_cost(trial, metrics, name)

    def _take_cost(self, trial: Trial, metrics: dict[str, object], name: str) -> None:
        try:
            amount, cost = number_in(metrics, name, "stop.total"), self.costs[name]
        except UnscorableError as error:
            if trial.state == "SUCCEEDED":
                self.problem = f"The budget cannot be kept to. Trial {trial.number}: {error}.".replace("?.", "?")
            return
        cost.spent, cost.trials = cost.spent + amount, cost.trials + 1
        if trial.state == "SUCCEEDED":
            cost.spent_by_whole, cost.whole_trials = cost.spent_by_whole + amount, cost.whole_trials + 1


class Situation(NamedTuple):
    progress: SearchState
    sweep: Sweep
    """As the search's stage sees it, and as steering has left it."""
    elapsed: float
    """The sweep's running time in seconds."""
    tally: Tally
    reserved: int = 0
    """How many trials of a contest `stop.total` must pay for afterwards."""


StopRule = Callable[[Situation], bool]
"""Whether the tuner is to be asked for no more trials, as things stand.

It is asked before each suggestion, after each record of the search, and once a second. It must keep no state of its
own, so that every dispatcher gets the same answer from the journal.
"""


def _has_reached_its_target(now: Situation) -> bool:
    target = now.sweep.stop.target if now.sweep.stop else None
    return target is not None and now.tally.best_loss <= as_loss(target, now.sweep.objective[0].mode)


def _is_out_of_patience(now: Situation) -> bool:
    return bool(now.sweep.stop and now.sweep.stop.patience and now.tally.since_improvement >= now.sweep.stop.patience)


def _would_overspend(now: Situation) -> bool:
    """Until a trial has succeeded, no cost is known, so they run one at a time."""
    if not now.sweep.stop or not now.progress.trials:
        return False
    is_unknown = any(not now.tally.costs[name].whole_trials for name in now.sweep.stop.total)
    is_waiting = is_unknown and bool(now.progress.running or now.progress.waiting)
    return is_waiting or cannot_pay_for(now, (now.sweep.repeats or 1) + now.reserved)


def cannot_pay_for(now: Situation, more: int) -> bool:
    """Whether so many more trials would exceed `stop.total`. Each whose cost is not known counts at the mean."""
    for name, budget in now.sweep.stop.total.items() if now.sweep.stop else ():
        cost = now.tally.costs[name]
        mean = cost.spent_by_whole / cost.whole_trials if cost.whole_trials else cost.spent / (cost.trials or 1)
        if cost.spent + mean * (len(now.progress.trials) - cost.trials + more) > budget * (1 + 1e-12):
            return True
    return False


def _is_out_of_time(now: Situation) -> bool:
    limit = now.sweep.max_experiment_duration
    return bool(limit and now.progress.trials and now.elapsed - now.progress.began >= limit)


STOP_RULES: dict[str, StopRule] = {
    "target": _has_reached_its_target,
    "patience": _is_out_of_patience,
    "total": _would_overspend,
    "maxExperimentDuration": _is_out_of_time,
}
"""By the name that a summary gives."""


def rule_that_holds(now: Situation) -> str | None:
    now.tally.catch_up(now.progress, now.sweep)
    return next((name for name, rule in STOP_RULES.items() if rule(now)), None)
