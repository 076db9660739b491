"""What the end of an attempt means for its trial: a result, or another go."""

import builtins
import re
from dataclasses import replace

from nni_airflow.algorithms.points import OutsideError, locate
from nni_airflow.config.conditions import parse_condition
from nni_airflow.config.dimensions import Reals
from nni_airflow.config.fields import format_duration
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.space import name_of, parse_space
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.reading.ranking import (
    UnscorableError,
    as_metrics,
    bearing_on,
    has_steps,
    metrics_of,
    number_in,
    score,
)
from nni_airflow.engine.reading.wording import exception_in, first_few, with_tail
from nni_airflow.engine.searches.missing_score import why_no_score
from nni_airflow.engine.stored.records import Finished, Requeued, RerunCause, TrialState
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import InputError
from nni_airflow.runner.messages import Ended, RunnerState, Status

_OUT_OF_GPU_MEMORY = re.compile(
    r"out of memory|OutOfMemory|ResourceExhaustedError|RESOURCE_EXHAUSTED|CUBLAS_STATUS_ALLOC_FAILED", re.I
)
_NEEDS_AN_INTEGER = re.compile(r"^\S.*?(\b|_)(ints?|int\d+|integers?|integral)\b", re.I | re.M)  # not in indented lines


def judge(trial: Trial, end: Ended, stage: Stage) -> Finished | Requeued:
    if isinstance(verdict := _judge(trial, end, stage), Requeued):
        return verdict
    if verdict.values and stage.sweep.constraints:
        verdict = _under_constraints(trial, verdict, stage)
    is_unfair = end.is_unfair and verdict.state == "FAILED"
    return replace(verdict, output=end.output, has_written=end.has_written, is_unfair=is_unfair)


def _judge(trial: Trial, end: Ended, stage: Stage) -> Finished | Requeued:
    sweep = stage.sweep
    if trial.current.stop_state == "CANCELED" and (end.cause != "exit" or end.exit_code):
        return _stopped(trial, end, sweep, str(trial.current.stop_reason))  # not rerun, whatever ended it first
    match end.cause:
        case "declined":
            return rerun(trial, "declined", "another sweep took its GPU first")
        case "dequeued":
            return rerun(trial, "declined", "it was withdrawn before it began, since no more trials were wanted")
        case "pruned":
            reason = f"it was pruned: {end.problem.rstrip('.')}".removesuffix(": ")
            return Finished(trial.search, trial.number, "EARLY_STOPPED", None, None, reason, end.at)
        case "killed":
            return _stopped(trial, end, sweep, trial.current.stop_reason or "it was stopped")
        case "timeout":
            reason = f"it ran past maxTrialDuration, {format_duration(sweep.max_trial_duration or 0)}"
            if trial.current.intermediates or trial.current.final:  # it was slow, not hung
                return _stopped(trial, end, sweep, reason)
            return _failed(trial, end, sweep, reason)
        case "broken":
            return _failed(trial, end, sweep, f"it {end.problem}")
    # A multi-phase script may well crash on being given no more parameters. Its result came before that.
    if end.exit_code and not trial.current.was_refused_after_result:
        if trial.current.shared_a_gpu and _OUT_OF_GPU_MEMORY.search(end.tail):
            return rerun(trial, "memory", "it ran out of memory on a shared GPU, and will run alone")
        advice = _advice_on_flags(end.tail, stage) or _advice_on_integers(trial, end.tail, sweep)
        return _failed(trial, end, sweep, f"it {end.problem}{advice}")
    return _judge_reports(trial, end, stage)


def _judge_reports(trial: Trial, end: Ended, stage: Stage) -> Finished | Requeued:
    """For a trial that has ended in order."""
    sweep = stage.sweep
    if not stage.needs_metric and not _reported(trial, sweep):
        return _finish(trial, "SUCCEEDED", None, "it reported no metric, and its stage needs none", end.at, sweep)
    if stage.takes_a_trial and _is_a_penalty(trial, sweep):
        return _finish(trial, "EARLY_STOPPED", None, "it returned infinity, the worst score", end.at, sweep)
    try:
        return _finish(trial, "SUCCEEDED", _score(trial, sweep), None, end.at, sweep)
    except UnscorableError as error:
        return _failed(trial, end, sweep, str(error) if _reported(trial, sweep) else why_no_score(trial, end, sweep))


def judge_loss(trial: Trial, end: Status, now: float, sweep: Sweep) -> Finished | Requeued:
    if trial.current.stop_state == "CANCELED":
        return _finish(trial, "CANCELED", None, trial.current.stop_reason, now, sweep)
    if end.state == RunnerState.EXHAUSTED:  # the trial's own doing, and it would do it again
        return _failed(trial, Ended(trial.current.job, now, "broken"), sweep, f"it ran out of memory: {end.reason}")
    reason = f"its environment was lost: {end.reason}"
    if trial.reruns["loss"] < sweep.max_trial_losses:
        return rerun(trial, "loss", reason)
    return _finish(trial, "FAILED", None, f"{reason}. maxTrialLosses is {sweep.max_trial_losses}", now, sweep)


def _under_constraints(trial: Trial, result: Finished, stage: Stage) -> Finished:
    """A trial that does not show whether it meets them has failed."""
    sweep, pairs = stage.sweep, []
    metrics = {"value": result.values and result.values[0]} | metrics_of(trial, result.reported, sweep.objective)
    for condition in map(parse_condition, sweep.constraints):
        try:
            pairs.append((condition, number_in(metrics, condition.metric, "constraints")))
        except UnscorableError as error:
            if stage.must_report_constraints or condition.metric in metrics:
                fix = " (or move the constraint to the stage that measures it)" * (not stage.is_last)
                state = "FAILED" if result.state == "SUCCEEDED" else result.state
                return replace(result, state=state, values=None, reason=f"{error}{fix}")
    broken = " and ".join(
        f"{condition} with {value:.15g}" for condition, value in pairs if not condition.holds_for(value)
    )
    excess = [condition.excess(value) for condition, value in pairs]
    return replace(result, excess=excess, reason=f"it breaks {broken}" if broken else result.reason)


def _is_worth_retrying(end: Ended, sweep: Sweep) -> bool:
    """An exception counts by its name, with or without its module. A built-in one counts as its base classes too."""
    raised = re.match(r"[\w.]*", exception_in(with_tail("", end.tail)) or "")
    name = raised[0] if raised and end.exit_code else ""
    names = [name, *(base.__name__ for base in getattr(getattr(builtins, name, None), "__mro__", ()))]
    return not sweep.retry_on or any(
        cause == end.exit_code
        if isinstance(cause, int)
        else cause.rpartition(".")[2] in (n.rpartition(".")[2] for n in names)
        for cause in sweep.retry_on
    )


def _is_a_penalty(trial: Trial, sweep: Sweep) -> bool:
    """In Optuna, that is how an objective rules a parameter set out. It is no failure."""
    metrics = as_metrics(trial.current.final and trial.current.final.value, sweep.objective)
    return any(metrics.get(goal.metric) == ("-inf" if goal.mode == "maximize" else "inf") for goal in sweep.objective)


def _stopped(trial: Trial, end: Ended, sweep: Sweep, reason: str) -> Finished:
    try:
        values = _score(trial, sweep) if trial.current.stop_state != "CANCELED" else None
    except UnscorableError:
        values = None
    if values and not end.is_orderly:
        reason += ". It cannot be the best, since its model may be half written"
    reason = with_tail(reason, end.tail) if end.cause == "timeout" else reason
    finished = _finish(trial, trial.current.stop_state, values, reason, end.at, sweep)
    return replace(finished, was_killed=not end.is_orderly)


def _failed(trial: Trial, end: Ended, sweep: Sweep, reason: str) -> Finished | Requeued:
    if trial.reruns["failure"] < sweep.max_trial_retries and _is_worth_retrying(end, sweep):
        return rerun(trial, "failure", reason)
    return _finish(trial, "FAILED", None, with_tail(reason, end.tail), end.at, sweep)


def _advice_on_flags(tail: str, stage: Stage) -> str:
    """argparse prints its usage, which has the flags as the script spells them."""
    unknown = re.search(r"unrecognized arguments:.*?(--\w+_\w+)", tail)
    if unknown and unknown[1].replace("_", "-") in tail and any("$argparse." in text for text in stage.commands):
        return ". The script spells its flags with hyphens, so write <% $argparse.flags.hyphens %>"
    return ""


def _advice_on_integers(trial: Trial, tail: str, sweep: Sweep) -> str:
    """For a trial that seems to have failed on a float like 32.0, from `quniform` or its like."""
    if not _NEEDS_AN_INTEGER.search(tail):
        return ""
    try:
        space = parse_space(sweep.search_space)
        point = locate(space, trial.parameters)
    except (InputError, OutsideError):
        return ""
    stepped = (d for d in space.walk() if isinstance(d, Reals) and d.step and d.step.is_integer() and d.key in point)
    if not (floats := [f"{name_of(dimension)} is {dimension.at(point[dimension.key])}" for dimension in stepped]):
        return ""
    return (
        f". It seems to need an integer, but quniform and its like give floats: {first_few(floats)}. "
        "Use qrandint, whose upper bound is excluded"
    )


def _reported(trial: Trial, sweep: Sweep) -> list[object]:
    """The metric to score, in a list because it may itself be None."""
    if trial.current.final:
        return [trial.current.final.value]
    # A rerun may find that its last step is done, and so have nothing to print or to yield.
    first = sweep.objective[0]
    had_nothing_left = trial.current.is_catching_up and (first.pattern or first.logged_in or sweep.trial_function)
    is_last_the_result = first.score_last_intermediate or (had_nothing_left and not trial.current.stop_reason)
    return bearing_on(first, trial.current.intermediates)[-1:] if is_last_the_result else []


def _score(trial: Trial, sweep: Sweep) -> list[float]:
    for reported in _reported(trial, sweep):
        return score(reported, sweep.objective)
    raise UnscorableError("it reported no final metric")


def _finish(
    trial: Trial, state: TrialState, values: list[float] | None, reason: str | None, at: float, sweep: Sweep
) -> Finished:
    return Finished(trial.search, trial.number, state, values, next(iter(_reported(trial, sweep)), None), reason, at)


def rerun(trial: Trial, cause: RerunCause, reason: str) -> Requeued:
    reported = trial.current.intermediates  # after its own failure, they may be what was wrong
    return Requeued(
        trial.search, trial.number, cause, reason, cause != "failure" and (not reported or has_steps(reported))
    )
