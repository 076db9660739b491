"""What a run does for its sweep as it ends: it adds itself to the history, and clears out old outputs."""

import logging

from nni_airflow.engine.dispatch.pruning import prune
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.records import RunStatus
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import SweepError
from nni_airflow.spec.pipeline import Stage

log = logging.getLogger(__name__)

_BEST_KEPT, _OTHERS_KEPT = 100, 100


def archive(run: Run, state: State, status: RunStatus) -> None:
    if run.plan.is_debug:
        return
    history = run.own_history
    if state.has_trials:
        history.add_run(run.folder, _entry(run, state, status))
    history.note_outputs(run.folder, run.plan.date)
    if count := run.sweep.keep_runs:
        try:
            prune(run, count)
        except (OSError, SweepError) as error:  # the next run tries again
            log.warning("The outputs of old runs could not all be removed: %s", error)


def _entry(run: Run, state: State, status: RunStatus) -> Json:
    attempts = [(t.current.started, t.result.at) for t in state.all_trials() if t.result and t.attempt]
    return {
        "runId": run.plan.run_id,
        **dict(zip(("dagId", "dagRunId"), run.dag_run, strict=True)),
        "date": run.plan.date,
        "status": status,
        "seconds": state.elapsed,
        "trialSeconds": round(sum(ended - started for started, ended in attempts if started), 3),
        "stages": {name: _describe(stage, state.stages[name].trials) for name, stage in run.pipeline.items()},
        "champion": state.decision,
    }


def _describe(stage: Stage, trials: list[Trial]) -> Json:
    best_first = ranked(trials, stage.sweep)
    results = [{"parameters": t.parameters, "heritage": t.heritage, "value": t.value} for t in best_first]
    return describe_results(stage, results, len(trials))


def describe_results(stage: Stage, results: list[Json], count: int) -> Json:
    """`results` come best first. Of a large stage, it keeps the best and an even sample of the others."""
    objective = stage.sweep.objective[0]
    others = results[_BEST_KEPT:]
    kept = [*results[:_BEST_KEPT], *others[:: len(others) // _OTHERS_KEPT + 1]]
    return {"metric": objective.metric, "mode": objective.mode, "count": count, "trials": kept}
