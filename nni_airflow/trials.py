"""All of a run's trials, for the tasks after its sweep."""

from collections.abc import Iterator, Mapping
from typing import Any

from nni_airflow.errors import InputError, brief


def load_trials(summary: Mapping[str, Any] | str) -> list[dict[str, Any]]:
    """The trials of the run that gave `summary`, or of the one in that folder, ready for `pandas.DataFrame`.

    Each also has a key for each parameter and metric, like `parameters.lr` and `metrics.auc`.
    """
    from nni_airflow.engine.results import describe_trials
    from nni_airflow.engine.run import Run

    address = summary.get("run") if isinstance(summary, Mapping) else summary
    if not isinstance(address, str):
        raise InputError(
            f"load_trials: {brief(summary)} is not a sweep's summary. Call it inside a task that takes one."
        )
    run = Run.open(address)
    return [
        trial | dict([*_columns("parameters", trial["parameters"]), *_columns("metrics", trial["metrics"])])
        for trial in describe_trials(run.read_state(), run)
    ]


def _columns(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield name, value
        return
    for key, child in value.items():
        yield from _columns(name if key == "_name" and "." in name else f"{name}.{key}", child)
