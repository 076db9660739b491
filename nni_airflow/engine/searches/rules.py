"""When a search starts no more trials, when it has failed, and when it has succeeded."""

from collections.abc import Callable
from typing import NamedTuple

from nni_airflow.config.pipeline import Stage
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.reading.wording import exception_in, way_of_failing
from nni_airflow.engine.stored.records import RunStatus
from nni_airflow.engine.stored.state import SearchState
from nni_airflow.engine.stored.trial import Trial

_FIRST_FAILURES = 5


class Verdict(NamedTuple):
    status: RunStatus
    reason: str | None


StopRule = Callable[[SearchState, Stage, float], bool]
"""Whether the tuner is to be asked for no more trials. Those that run still finish.

It gets the search's state, its stage as steering has left it, and the sweep's running time in seconds. It is asked
before each suggestion, after each record of the search, and once a second. It must keep no state of its own, so that
every dispatcher gets the same answer from the journal.
"""


def _is_out_of_time(progress: SearchState, stage: Stage, elapsed: float) -> bool:
    limit = stage.sweep.max_experiment_duration
    return bool(limit and progress.trials and elapsed - progress.began >= limit)


def _tuner_has_nothing(progress: SearchState, stage: Stage, elapsed: float) -> bool:
    """Until the next result, which may give it more."""
    return progress.is_stalled


STOP_RULES: list[StopRule] = [_is_out_of_time, _tuner_has_nothing]


def failure_limit_verdict(progress: SearchState, sweep: Sweep) -> Verdict | None:
    failures = progress.recent_failures
    if sweep.max_failed_trials:
        if len(failures) >= sweep.max_failed_trials:
            return _failed(f"maxFailedTrials is {sweep.max_failed_trials}, and it was reached.", failures[-1], progress)
    elif failures and sweep.stop_on_failure:
        return _failed("A trial failed, and stopOnFailure is set.", failures[-1], progress)
    elif len(failures) >= _FIRST_FAILURES and progress.ended["FAILED"] == progress.ended.total():
        return _failed(
            f"The first {_FIRST_FAILURES} trials all failed; maxFailedTrials allows more.", failures[-1], progress
        )
    return None


def final_verdict(progress: SearchState, stage: Stage) -> Verdict:
    if unfair := next((trial for trial in progress.finished if trial.result and trial.result.is_unfair), None):
        return _failed("No trial can be called the best, since not all had a fair run.", unfair, progress)
    if any(trial.has_survived for trial in progress.trials):
        return Verdict("SUCCEEDED", None)
    if not progress.trials:
        return Verdict("FAILED", f"The tuner {stage.sweep.algorithm.label} suggested no trial.")
    return _failed("No trial gave a result.", progress.trials[-1], progress)


def _failed(summary: str, example: Trial, progress: SearchState) -> Verdict:
    """If every trial has failed in the same way, the user's own exception comes first."""
    way = way_of_failing(example)
    if all(trial.state == "FAILED" and way_of_failing(trial) == way for trial in progress.finished):
        summary = f"Every trial failed in the same way. {summary}" if len(progress.finished) > 1 else summary
        summary = "\n".join(filter(None, [exception_in(example.reason or ""), summary]))
    return Verdict("FAILED", f"{summary} Trial {example.number}: {example.reason}")


def verdict_of_failed(searches: dict[str, SearchState], sweep: Sweep) -> Verdict:
    """A sweep's, from those of its searches that have failed."""
    reasons = (f"Stage {key}: " * bool(sweep.stages) + str(progress.reason) for key, progress in searches.items())
    return Verdict("FAILED", "\n".join(reasons))
