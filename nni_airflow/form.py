"""The trigger form: the four keys that whoever starts a run may change."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from airflow.sdk import Param

from nni_airflow.config.fields import format_duration
from nni_airflow.config.pipeline import pipeline_of
from nni_airflow.config.safety import refuse_code
from nni_airflow.config.space import as_before, is_same
from nni_airflow.config.sweep import MAX_CONCURRENCY, Sweep
from nni_airflow.errors import InputError, closest

_FIELDS: dict[str, dict[str, Any]] = {
    "maxTrialNumber": {
        "title": "Trials",
        "description": "How many trials to run. Empty means no limit.",
        "type": ["integer", "null"],
        "minimum": 1,
    },
    "maxExperimentDuration": {
        "title": "Time limit",
        "description": "No trial starts after this: 90s, 30m, 1.5h or 2d. Empty means no limit.",
        "type": ["string", "null"],
        # Airflow's refusal quotes this, so it begins with examples.
        "pattern": r"^(90s|30m|12h|2d)$|^$|^\s*(?=[\d.]*[1-9])(\d{1,15}\.?\d*|\.\d+)\s*[smhdSMHD]\s*$",
    },
    "trialConcurrency": {
        "title": "Trials at once",
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_CONCURRENCY,
    },
    "searchSpace": {
        "title": "Search space",
        "description": "Each parameter has a _type, such as choice, randint, uniform or loguniform, and a _value.",
        "type": "object",
    },
}


def _defaults(sweep: Sweep) -> dict[str, Any]:
    duration = sweep.max_experiment_duration
    defaults = {
        "maxTrialNumber": sweep.max_trial_number,
        "maxExperimentDuration": duration and format_duration(duration),
        "trialConcurrency": sweep.trial_concurrency,
    }
    return defaults | ({"searchSpace": sweep.search_space} if isinstance(sweep.search_space, dict) else {})


def form_fields(sweep: Sweep, prefix: str, *, with_space: bool) -> dict[str, Param]:
    section: dict[str, Any] = {"section": f"Sweep {prefix.removesuffix('_')}"} if prefix else {}
    return {
        prefix + key: Param(default, **_FIELDS[key], **section)
        for key, default in _defaults(sweep).items()
        if with_space or key != "searchSpace"
    }


def form_changes(sweep: Sweep, prefix: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """The sweep-file keys that were changed in the form. Whatever else a run's conf holds is not read."""
    defaults = _defaults(sweep)
    given = {key: params.get(prefix + key, default) for key, default in defaults.items()}
    changes = {key: None if value == "" else value for key, value in given.items() if not is_same(value, defaults[key])}
    if isinstance(space := changes.get("searchSpace"), dict):
        changes["searchSpace"] = as_before(space, sweep.search_space)
        try:
            refuse_code(pipeline_of(sweep).values(), space)
        except InputError as error:
            raise InputError(f"The trigger form: searchSpace: {error}") from None
    return changes


def unread_keys(prefix: str, keys: Iterable[str]) -> Iterator[str]:
    """A warning for each of `keys`, which no task declares, that seems to be meant for this form."""
    known = {spelling: prefix + key for key in _FIELDS for spelling in (key, prefix + key)}
    for key in keys:
        if meant := closest(key, known, cutoff=0.85):
            yield f"The run's conf has {key!r}, which this sweep does not read. Did you mean {known[meant]!r}?"
