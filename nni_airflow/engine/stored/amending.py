"""A run's settings as steering has left them. An amendment lapses when the plan itself is given another value."""

import math
from dataclasses import replace
from typing import Any

from nni_airflow.config.declared import as_search_space
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import SearchState, State
from nni_airflow.engine.stored.trial import search_key


def amended_stage(stage: Stage, state: State, item: str = "") -> Stage:
    """As that item's search sees it."""
    changes = _in_force(stage.sweep, state.searches[search_key(stage.name, item)].amendments)
    return replace(stage, sweep=stage.sweep.model_copy(update=changes)) if changes else stage


def concurrency_of(run: Run, state: State) -> int:
    return int(_in_force(run.sweep, state.amendments).get("trial_concurrency", run.sweep.trial_concurrency))


def budget_of(amended: Stage, progress: SearchState, variants: int) -> float:
    """The trials of an earlier search space use up the limit, but not today's space."""
    limit = (amended.sweep.max_trial_number or math.inf) * amended.repeats
    return min(amended.budget(variants) + progress.space_since, limit) + progress.added


def space_of(amended: Stage, progress: SearchState) -> Any:
    """Its search space in NNI's format. For an Optuna objective, that is what its trials have declared so far."""
    return as_search_space(progress.declared) if amended.sweep.is_declared else amended.sweep.search_space


def limits_of(planned: Stage) -> list[Any]:
    return [planned.sweep.max_trial_number, planned.sweep.max_experiment_duration]


def _in_force(planned: Sweep, amendments: dict[str, tuple[Any, Any]]) -> dict[str, Any]:
    return {key: value for key, (was, value) in amendments.items() if getattr(planned, key) == was}
