"""What a run does for its sweep as it ends: it adds itself to the history, and clears out old outputs."""

import logging
import time

from nni_airflow.engine.history import Json
from nni_airflow.engine.linking import output_folder
from nni_airflow.engine.records import RunStatus
from nni_airflow.engine.results import ranked
from nni_airflow.engine.run import PRUNED, Plan, Run
from nni_airflow.engine.state import State, Trial
from nni_airflow.errors import SweepError
from nni_airflow.spec.pipeline import Stage
from nni_airflow.transport.storage import open_storage

log = logging.getLogger(__name__)

_BEST_KEPT, _OTHERS_KEPT = 100, 100


def archive(run: Run, state: State, status: RunStatus) -> None:
    if run.plan.is_debug:
        return
    attempts = [(t.current.started, t.result.at) for t in state.all_trials() if t.result and t.attempt]
    entry = {
        "runId": run.plan.run_id,
        "date": run.plan.date,
        "ended": time.time(),
        "status": status,
        "seconds": state.elapsed,
        "trialSeconds": round(sum(ended - started for started, ended in attempts if started), 3),
        "stages": {name: _describe(stage, state.stages[name].trials) for name, stage in run.pipeline.items()},
        "champion": state.decision,
    }
    run.history.add_run(run.folder, entry)
    if count := run.sweep.keep_runs:
        try:
            _prune(run, count)
        except (OSError, SweepError) as error:  # the next run tries again
            log.warning("The outputs of old runs could not all be removed: %s", error)


def _describe(stage: Stage, trials: list[Trial]) -> Json:
    """Of a large stage, the best trials and an even sample of the others."""
    scored = ranked(trials, stage.sweep)
    others = scored[_BEST_KEPT:]
    kept = [*scored[:_BEST_KEPT], *others[:: len(others) // _OTHERS_KEPT + 1]]
    return {
        "metric": stage.sweep.objective[0].metric,
        "mode": stage.sweep.objective[0].mode,
        "count": len(trials),
        "trials": [{"parameters": trial.parameters, "value": trial.value} for trial in kept],
    }


def _prune(run: Run, count: int) -> None:
    history = run.history
    for folder in history.with_outputs()[:-count]:
        storage = open_storage(f"{run.experiment}/{folder}")
        if plan := Plan.read(storage):
            state = Run(storage, plan).read_state()
            if state.status == "RUNNING" or state.environments:  # it has been resumed
                continue
            storage.write(PRUNED, b"")  # first, so that no address is given out for what is half removed
            for path in {*(output_folder(t) for t in state.all_trials() if t.attempt), "environments", "checkpoints"}:
                storage.remove(path)
            log.info("The outputs of the run %s are removed, since keepRuns is %d.", plan.run_id, count)
        history.note_pruned(folder)
    for former in list(history.champions())[count:]:
        history.storage.remove(f"outputs/{former['contest']}")
