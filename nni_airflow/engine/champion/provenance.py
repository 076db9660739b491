"""The record of how a trial was run, which a version keeps for good."""

from nni_airflow.engine.reading.results import describe_trial
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import TRIAL_SOFTWARE
from nni_airflow.transport.copying import copy_file

_DATES = {
    "logicalDate": "NNI_LOGICAL_DATE",
    "dataIntervalStart": "NNI_DATA_INTERVAL_START",
    "dataIntervalEnd": "NNI_DATA_INTERVAL_END",
}


def keep_record(run: Run, state: State, trial: Trial) -> Json:
    """Also copies the snapshot of its code into the history. Versions that have the same code share one copy."""
    attempt, described = trial.current, describe_trial(trial, state, run, with_intermediates=False)
    environment = (state.closed_environments | state.environments)[attempt.environment]
    snapshot = dict(environment.snapshot or _only_snapshot(run))
    archive = snapshot.pop("archive")
    kept = f"snapshots/{archive.removeprefix('code/')}"
    if run.history.storage.read(kept, limit=1) is None:
        copy_file(run.storage, archive, run.history.storage, kept)
    software = (run.storage.read(f"{attempt.folder}/{TRIAL_SOFTWARE}") or b"").decode(errors="replace")
    packages = dict(line.partition("==")[::2] for line in software.splitlines())
    inputs = run.stages[trial.stage].sweep.inputs if isinstance(described["parameters"], dict) else {}
    return {
        "runId": run.plan.run_id,
        "code": kept,
        **snapshot,
        "python": packages.pop("python", None),
        "packages": packages,
        "inputs": {name: described["parameters"][name] for name in inputs},
        **{key: run.plan.dates.get(variable) for key, variable in _DATES.items()},
        "seed": trial.variant.get("seed"),
        "metrics": described["metrics"],
    }


def _only_snapshot(run: Run) -> Json:
    """A journal of format 1 does not say which code an environment had."""
    return run.snapshot_on(next(iter(run.services)))
