"""When a sweep as a whole has failed, and when it has succeeded."""

from typing import NamedTuple

from nni_airflow.engine.records import RunStatus
from nni_airflow.engine.state import Stage, Trial
from nni_airflow.spec.sweep import Sweep

_FIRST_FAILURES = 5


class Verdict(NamedTuple):
    status: RunStatus
    reason: str | None


def failure_limit_verdict(stage: Stage, sweep: Sweep) -> Verdict | None:
    failures = stage.recent_failures
    if sweep.max_failed_trials:
        if len(failures) >= sweep.max_failed_trials:
            return _failed(f"maxFailedTrials is {sweep.max_failed_trials}, and that many failed.", failures[-1])
    elif len(failures) >= _FIRST_FAILURES and stage.ended["FAILED"] == stage.ended.total():
        return _failed(f"The first {_FIRST_FAILURES} trials all failed; maxFailedTrials allows more.", failures[-1])
    return None


def final_verdict(stage: Stage, sweep: Sweep) -> Verdict:
    if any(trial.values for trial in stage.trials):
        return Verdict("SUCCEEDED", None)
    if not stage.trials:
        return Verdict("FAILED", f"The tuner {sweep.algorithm.label} suggested no trial.")
    return _failed("No trial gave a result.", stage.trials[-1])


def _failed(summary: str, example: Trial) -> Verdict:
    return Verdict("FAILED", f"{summary} Trial {example.number}: {example.reason}")
