"""Trials as users get them: strict JSON, with the keys that the docs promise."""

from collections.abc import Iterator
from typing import Any

from nni_airflow.engine.reading.linking import Linker
from nni_airflow.engine.reading.ranking import curve, mean_metrics, metrics_of
from nni_airflow.engine.reading.seeds import is_repeated, repeat_of, seed_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.records import RunStatus, TrialState
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import SearchState, State
from nni_airflow.engine.stored.trial import Trial, item_of


def shown_state(trial: Trial, state: State) -> TrialState:
    if trial.result:
        return trial.state
    shown: TrialState = "WAITING" if trial.is_queued else trial.state
    is_over = state.status != "RUNNING" or (shown == "WAITING" and state.searches[trial.search].status != "RUNNING")
    return "CANCELED" if is_over else shown


def stage_status(progress: SearchState, state: State) -> RunStatus:
    return "CANCELED" if progress.status == "RUNNING" and state.status != "RUNNING" else progress.status


def describe_trial(trial: Trial, state: State, run: Run, *, with_intermediates: bool = True) -> Json:
    attempt, result, objectives = trial.attempt, trial.result, run.stages[trial.stage].sweep.objective
    description = {
        "stage": trial.stage,
        "number": trial.number,
        "state": shown_state(trial, state),
        "parameters": Linker(run, run.storage.address, is_local=True).parameters(trial),
        "value": trial.own_value,
        "metrics": metrics_of(trial, result and result.reported, objectives),
        "intermediates": curve(attempt.intermediates, objectives[0]) if attempt and with_intermediates else [],
        "environment": attempt.environment if attempt else None,
        "attempts": trial.attempts - trial.reruns["declined"],
        "started": attempt.started if attempt else None,
        "ended": result.at if result else None,
        "reason": trial.reason,
        "output": run.storage.address(trial.output_folder) if run.holds_output_of(trial) else None,
        "upstream": trial.lineage,
        "code": attempt.code if attempt else None,
    }
    if not with_intermediates:
        del description["intermediates"]
    if item := item_of(trial.search):
        description["item"] = item
    if is_repeated(run, trial.stage):
        description |= {"repeat": repeat_of(run, trial), "seed": seed_of(run, trial)}
        description |= {"mean": trial.value, "spread": trial.spread}
    return description


def describe_winner(trial: Trial, state: State, run: Run) -> Json:
    """A trial that stands for its parameter set, and so has the mean of the repeats as its `value` and `metrics`."""
    description = describe_trial(trial, state, run, with_intermediates=False)
    if "repeat" not in description:
        return description
    each = (describe_trial(one, state, run, with_intermediates=False) for one in trial.parameter_set)
    return description | {
        "value": trial.value,
        "metrics": mean_metrics(trial.parameter_set, run.stages[trial.stage].sweep.objective),
        "repeats": [{key: one[key] for key in ("number", "seed", "value", "output")} for one in each],
    }


def describe_trials(state: State, run: Run) -> list[Json]:
    return [describe_trial(trial, state, run) for key in run.searches for trial in state.searches[key].trials]


def as_columns(description: Json, *keys: str) -> Json:
    """Those parts of a described trial, flat: `parameters.lr`. A named option's name is in its choice's column."""
    return dict(column for key in keys for column in _columns(key, description[key]))


def _columns(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield name, value
        return
    for key, child in value.items():
        yield from _columns(name if key == "_name" and "." in name else f"{name}.{key}", child)
