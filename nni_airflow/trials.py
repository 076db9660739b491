"""All of a run's trials, for the tasks after its sweep."""

import os
from collections.abc import Mapping
from typing import Any

from nni_airflow.errors import InputError, brief


def load_trials(summary: Mapping[str, Any] | str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The trials of the run that gave `summary`, or of the one in that folder, ready for `pandas.DataFrame`.

    Each also has a key for each parameter and metric, like `parameters.lr` and `metrics.auc`.
    """
    from nni_airflow.engine.reading.results import as_columns, describe_trials
    from nni_airflow.engine.stored.run import Run
    from nni_airflow.spec.fields import absolute_address

    address = summary.get("run") if isinstance(summary, Mapping) else summary
    if not isinstance(address, str | os.PathLike):
        raise InputError(
            f"load_trials: {brief(summary)} is not a sweep's summary. Call it inside a task that takes one."
        )
    run = Run.open(absolute_address(str(address)))
    return [trial | as_columns(trial, "parameters", "metrics") for trial in describe_trials(run.read_state(), run)]
