"""When a search has failed, and when it has succeeded."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from nni_airflow.config.conditions import parse_condition
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.reading.ranking import UnscorableError, mean_metrics, number_in, ranked
from nni_airflow.engine.reading.wording import describe_choices, exception_in, first_few, way_of_failing
from nni_airflow.engine.stored.records import RunStatus
from nni_airflow.engine.stored.repeats import mean_of
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import SearchState, State
from nni_airflow.engine.stored.trial import Trial, item_of, stage_of

_FIRST_FAILURES = 5


class Verdict(NamedTuple):
    status: RunStatus
    reason: str | None


def failure_limit_verdict(progress: SearchState, sweep: Sweep) -> Verdict | None:
    failures = progress.recent_failures
    if sweep.max_failed_trials:
        if len(failures) >= sweep.max_failed_trials:
            return _failed(f"maxFailedTrials is {sweep.max_failed_trials}, and it was reached.", failures[-1], progress)
    elif failures and sweep.stop_on_failure:
        return _failed("A trial failed, and stopOnFailure is set.", failures[-1], progress)
    elif progress.ended["FAILED"] == progress.ended.total() and _count_sets(failures) >= _FIRST_FAILURES:
        what = "parameter sets" if sweep.repeats else "trials"
        return _failed(
            f"The first {_FIRST_FAILURES} {what} all failed; maxFailedTrials allows more.", failures[-1], progress
        )
    return None


def _count_sets(trials: list[Trial]) -> int:
    return len({trial.parameter_set[0] for trial in trials})


def final_verdict(progress: SearchState, stage: Stage) -> Verdict:
    if unfair := next((trial for trial in progress.finished if trial.result and trial.result.is_unfair), None):
        return _failed("No trial can be called the best, since not all had a fair run.", unfair, progress)
    if any(trial.has_survived for trial in progress.trials):
        return _quality_verdict(progress, stage.sweep) or Verdict("SUCCEEDED", None)
    if miss := min(
        (trial for trial in progress.trials if trial.violation), key=lambda trial: trial.violation, default=None
    ):
        nearest = f"trial {miss.number} ({describe_choices(miss)}): {miss.outcome and miss.outcome.reason}"
        return Verdict("FAILED", f"No trial meets the constraints. The nearest miss is {nearest}.")
    if not progress.trials:
        return Verdict("FAILED", f"The tuner {stage.sweep.algorithm.label} suggested no trial.")
    if stage.repeats > 1 and any(trial.own_value is not None for trial in progress.trials):
        lacking = next(trial for trial in reversed(progress.trials) if trial.state != "SUCCEEDED")
        return _failed(f"No parameter set has a result in all its {stage.repeats} repeats.", lacking, progress)
    return _failed("No trial gave a result.", progress.trials[-1], progress)


def _quality_verdict(progress: SearchState, sweep: Sweep) -> Verdict | None:
    for best in ranked(progress.trials, sweep)[:1] if sweep.fail_if else ():
        if fault := why_not_good_enough(best.parameter_set, sweep):
            return Verdict("FAILED", f"The best trial, {best.number}, {fault}.")
    return None


def why_not_good_enough(repeats: Sequence[Trial], sweep: Sweep) -> str | None:
    """If `failIf` holds for the mean of those trials, or cannot be checked."""
    metrics = {"value": mean_of([trial.own_value for trial in repeats])} | mean_metrics(repeats, sweep.objective)
    for condition in map(parse_condition, sweep.fail_if):
        try:
            value = number_in(metrics, condition.metric, "failIf")
        except UnscorableError as error:
            return f"cannot be checked: {error}"
        if condition.holds_for(value):
            return f"has {condition.metric} = {value:.15g}, which is not good enough: failIf is {condition}"
    return None


def _failed(summary: str, example: Trial, progress: SearchState) -> Verdict:
    """If every trial has failed in the same way, the user's own exception comes first."""
    way = way_of_failing(example)
    if all(trial.state == "FAILED" and way_of_failing(trial) == way for trial in progress.finished):
        summary = f"Every trial failed in the same way. {summary}" if len(progress.finished) > 1 else summary
        summary = "\n".join(filter(None, [exception_in(example.reason or ""), summary]))
    return Verdict("FAILED", f"{summary} Trial {example.number}: {example.reason}")


def verdict_of_failed(searches: dict[str, SearchState], run: Run) -> Verdict | None:
    """A sweep's, from those of its searches that have failed. None if `toleratedItemFailures` allows for them."""
    reasons: dict[str, list[str]] = defaultdict(list)
    for key, progress in searches.items():
        reasons[item_of(key)].append(f"Stage {stage_of(key)}: " * bool(run.sweep.stages) + str(progress.reason))
    if not run.has_all_items:
        return Verdict("FAILED", "\n".join(reasons[run.item])) if reasons else None
    if len(reasons) <= min(tolerated := run.sweep.tolerated_item_failures, len(run.items) - 1):
        return None
    first, count = next(iter(reasons)), f"{len(reasons)} of {len(run.items)} items failed ({first_few(list(reasons))})"
    limit = f", and toleratedItemFailures is {tolerated}" * (len(reasons) < len(run.items))
    return Verdict("FAILED", f"{count}{limit}. The item {first}: {reasons[first][0]}")


def recorded_verdict(run: Run, state: State) -> Verdict | None:
    """How its searches have ended, as the journal has it. None while they have not settled that."""
    searches = {key: state.searches[key] for key in run.searches}
    is_over = all(one.status != "RUNNING" for one in searches.values())
    if run.has_all_items and not (is_over or run.sweep.stop_on_failure):
        return None
    failure = verdict_of_failed({key: one for key, one in searches.items() if one.status == "FAILED"}, run)
    return failure or (Verdict("SUCCEEDED", None) if is_over else None)


def item_verdict(run: Run, state: State, status_of_all: RunStatus) -> Verdict:
    """For a run that is narrowed to one item."""
    if verdict := recorded_verdict(run, state):
        return verdict
    return (
        Verdict("RUNNING", None) if status_of_all == "RUNNING" else Verdict("CANCELED", "The run ended before it did.")
    )
