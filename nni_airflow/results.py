"""What sweeps have found, for the tasks and jobs that use it. The engine is imported only when it is needed."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nni_airflow.errors import InputError, SweepError, brief

if TYPE_CHECKING:
    import optuna

    from nni_airflow.engine.stored.run import Run


def load_trials(summary: Mapping[str, Any] | str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The trials of the run that gave `summary`, or of the one in that folder, ready for `pandas.DataFrame`.

    Each also has a key for each parameter and metric, like `parameters.lr` and `metrics.auc`.
    """
    from nni_airflow.engine.reading.results import as_columns, describe_trials

    run = _run_of(summary, "load_trials")
    return [trial | as_columns(trial, "parameters", "metrics") for trial in describe_trials(run.read_state(), run)]


def load_items(summary: Mapping[str, Any] | str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The whole summary of each item of `forEach`, in order. `summary` is the run's, or its folder."""
    from nni_airflow.engine.summary import summarize

    run = _run_of(summary, "load_items")
    if not run.items:
        raise InputError(f"load_items: {run.address} has no items, since its sweep has no forEach. Use the summary.")
    whole = summarize(run.read_state(), run)
    return list(whole.get("items", [whole]))


def load_study(summary: Mapping[str, Any] | str | os.PathLike[str], stage: str | None = None) -> "optuna.Study":
    """The run that gave `summary`, or the one in that folder, as a study in memory. Of a pipeline, the last `stage`."""
    from nni_airflow.engine.reading.study import as_study

    return as_study(_run_of(summary, "load_study"), stage)


def load_output(trial: Mapping[str, Any], name: str) -> Any:
    """What a function returned under `name`, such as its model. `trial` is a summary's `best`, or a champion.

    It unpickles, which can run any code that the trial chose. So it belongs in a task that trusts the sweep's code.
    """
    from nni_airflow.engine.reading.outputs import read_output

    if not isinstance(trial, Mapping) or "output" not in trial:
        raise InputError(
            f'load_output: {brief(trial)} is no trial and no champion. Inside a task, give it summary["best"].'
        )
    if not trial["output"]:
        raise SweepError(
            "load_output: the files of that trial are not kept. From other machines only the best's are fetched, "
            "unless keepOutputs is all, and keepRuns removes those of old runs."
        )
    return read_output(trial["output"], name)


def load_champion(
    name: str, root: str | os.PathLike[str] | None = None, *, version: int | None = None, item: Any = None
) -> dict[str, Any]:
    """The champion of the experiment `name`, with the keys of a summary's `champion`. Its files are in `output`.

    `root` is the results root, a path or an object store's URL; by default, Airflow's `[nni] root`. With `version`,
    it gives that one in place of the one that stands. With `forEach`, `item` is an item's value or its key.
    Raises InputError if there is none.
    """
    from nni_airflow.config.fields import absolute_address
    from nni_airflow.config.items import find_key
    from nni_airflow.engine.champion.describing import describe_version
    from nni_airflow.engine.champion.registry import Registry
    from nni_airflow.engine.stored.addresses import address_of
    from nni_airflow.engine.stored.history import history_in

    if not isinstance(name, str) or not name:
        raise InputError(f"load_champion: {brief(name)} is not an experiment's name. Give its experimentName.")
    if version is not None and type(version) is not int:
        raise InputError(f"load_champion: version: {brief(version)} is not a whole number. Write it like version=3.")
    if root is None:
        from nni_airflow.settings import default_root

        root = default_root()
    history = history_in(address_of(absolute_address(str(root)), name))
    if item is not None:
        history = history.of_item(find_key(item, history.items, "load_champion"))
    champion = describe_version(Registry(history), version)
    if version is None and champion["record"] and not champion["output"]:
        raise SweepError(
            f"The files of version {champion['version']} are missing from {history.storage.address('outputs')}. "
            "Put them back, or restore another version: nni-airflow champion FILE --restore N."
        )
    return champion


def _run_of(summary: Any, asker: str) -> "Run":
    from nni_airflow.config.fields import absolute_address
    from nni_airflow.config.items import find_key
    from nni_airflow.engine.stored.run import Run

    address = summary.get("run") if isinstance(summary, Mapping) else summary
    if not isinstance(address, str | os.PathLike):
        raise InputError(f"{asker}: {brief(summary)} is not a sweep's summary. Call it inside a task that takes one.")
    run, item = Run.open(absolute_address(str(address))), summary.get("item") if isinstance(summary, Mapping) else None
    return run if item is None else run.for_item(find_key(item, run.items, asker))
