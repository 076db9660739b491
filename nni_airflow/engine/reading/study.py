"""A stage's trials as an Optuna study, for Optuna's plots and its dashboard."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from nni_airflow.algorithms.curves import step_of
from nni_airflow.algorithms.optuna_distributions import Names, as_choice, distribution_for, to_optuna
from nni_airflow.config.declared import Declaration, Distribution, categorical, contains, widened
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.space import name_of, parse_space
from nni_airflow.engine.reading.ranking import bearing_on, curve, finalists
from nni_airflow.engine.reading.results import as_columns, describe_trial, shown_state
from nni_airflow.engine.stored.amending import amended_stage
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import InputError, suggest


def as_study(run: Run, stage_name: str | None = None) -> optuna.Study:
    """Its trials have our numbers. Only those that can be our best are complete, so its best is ours.

    Each repeat has the mean of its parameter set as its value.
    """
    if stage_name not in (None, *run.pipeline):
        raise InputError(f"There is no stage {stage_name!r}. {suggest(stage_name, run.pipeline)}")
    state = run.read_state()
    stage = amended_stage(run.pipeline[stage_name or run.last.name], state, run.item)
    trials, objectives = state.searches[run.search_of(stage.name)].trials, stage.sweep.objective
    parts = run.experiment.rpartition("/")[2], run.plan.run_id, run.item, stage.name * bool(run.sweep.stages)
    name = "/".join(filter(None, parts))
    study = optuna.create_study(study_name=name, directions=[objective.mode or "minimize" for objective in objectives])
    complete, names = set(finalists(trials, stage.sweep)), Names()
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        if objectives[0].metric not in ("default", "values_0"):
            study.set_metric_names([objective.metric for objective in objectives])
    for trial, declarations in zip(trials, _declarations(stage, trials), strict=True):
        parameters = {names.of(name, one): one for name, one in declarations.items()}
        study.add_trial(_frozen(trial, parameters, state, run, is_complete=trial.parameter_set[0] in complete))
    return study


def _frozen(
    trial: Trial, parameters: dict[str, Declaration], state: State, run: Run, *, is_complete: bool
) -> FrozenTrial:
    described, objectives = (
        describe_trial(trial, state, run, with_intermediates=False),
        run.stages[trial.stage].sweep.objective,
    )
    reports = bearing_on(objectives[0], trial.attempt.intermediates) if trial.attempt and len(objectives) == 1 else []
    steps = (position if (step := step_of(report)) is None else int(step) for position, report in enumerate(reports))
    values = (math.nan if value is None else value for value in curve(reports, objectives[0]))
    others = {
        "FAILED": TrialState.FAIL,
        "CANCELED": TrialState.FAIL,
        "RUNNING": TrialState.RUNNING,
        "WAITING": TrialState.RUNNING,
    }
    optuna_state = TrialState.COMPLETE if is_complete else others.get(shown_state(trial, state), TrialState.PRUNED)
    frozen = optuna.trial.create_trial(
        state=optuna_state,
        values=trial.values,
        params={name: as_choice(one["value"]) for name, one in parameters.items()},
        distributions={name: to_optuna(one) for name, one in parameters.items()},
        intermediate_values=dict(zip(steps, values, strict=True)),
        user_attrs={
            key: item for key, item in described["metrics"].items() if all(key != o.metric for o in objectives)
        },
    )
    ended = described["ended"] or state.heard_at
    frozen.datetime_start = datetime.fromtimestamp(described["started"] or ended)
    frozen.datetime_complete = datetime.fromtimestamp(ended) if optuna_state.is_finished() else None
    return frozen


def _declarations(stage: Stage, trials: list[Trial]) -> Iterator[dict[str, Declaration]]:
    """For each trial, its parameters under flat names, each with a distribution that holds its value."""
    rows = [
        dict(trial.parameters)
        if stage.takes_a_trial
        else {name.removeprefix("parameters."): value for name, value in as_columns(vars(trial), "parameters").items()}
        for trial in trials
    ]
    known: dict[str, Distribution] = {}
    with suppress(InputError):  # it may have no space, or a custom tuner's own kind
        for dimension in parse_space(stage.sweep.search_space).walk():
            known[name_of(dimension)] = widened(known.get(name_of(dimension)), distribution_for(dimension))
    columns = defaultdict(list)
    for name, value in (entry for row in rows for entry in row.items()):
        columns[name].append(value)
    of_all = {name: _holding(values, known.get(name)) for name, values in columns.items()}
    for trial, row in zip(trials, rows, strict=True):
        own = trial.attempt.declared if trial.attempt else {}
        if stage.takes_a_trial:
            yield {name: _holding([one["value"]], one) | {"value": one["value"]} for name, one in own.items()}
        else:
            yield {name: of_all[name] | {"value": value} for name, value in row.items()}


def _holding(values: list[Any], known: Distribution | None) -> Distribution:
    """A user may have added a trial that lies outside the space, or have changed the space."""
    if known and all(contains(known, value) for value in values):
        return known
    if (known and "choices" in known) or not all(type(value) in (int, float) for value in values):
        return categorical(values)
    bounds = [*values, *([known["low"], known["high"]] if known else [])]
    is_whole, log = all(type(value) is int for value in bounds), bool(known and known["log"] and min(bounds) > 0)
    return {
        "type": "int" if is_whole else "float",
        "low": min(bounds),
        "high": max(bounds),
        "step": 1 if is_whole else None,
        "log": log,
    }
