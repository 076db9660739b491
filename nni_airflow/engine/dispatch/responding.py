"""Answers running trials: whether to stop early, and which parameters come next.

An answer is a record. `CommandSender` derives the command from it, so a new dispatcher gives the same answer again.
"""

from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.searches import Searches
from nni_airflow.engine.reading.ranking import latest_step
from nni_airflow.engine.searches.attempts import judge
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import Ended, Event, Metrics, ParameterRequest


def respond(active: ActiveRun, searches: Searches, trial: Trial, event: Event) -> None:
    """The dispatcher calls it for each event of a trial, once that is recorded."""
    match event:
        case Metrics() if trial.current.intermediates and not (trial.current.stop_reason or trial.current.final):
            _assess(active, searches, trial)
        case ParameterRequest() if not active.pool.environments[trial.current.environment].is_retired:
            _give_next_trial(active, searches, trial, event)


def _assess(active: ActiveRun, searches: Searches, trial: Trial) -> None:
    search = searches.by_key[trial.search]
    if (assessor := search.stage.sweep.assessor) and search.algorithms.should_stop(trial):
        step = latest_step(trial.current.intermediates, search.stage.sweep.objective[0])
        active.journal.record(
            r.StopRequested(trial.search, trial.number, f"{assessor.label} stopped it at step {step:.15g}")
        )


def _give_next_trial(active: ActiveRun, searches: Searches, trial: Trial, request: ParameterRequest) -> None:
    """A process that has reported its result and asks again gets the next trial, unless it builds on others."""
    attempt, search, record = trial.current, searches.by_key[trial.search], active.journal.record
    if request.phase <= max(attempt.phase, attempt.refused_phase):
        return
    search.advance(active.elapsed)  # a new dispatcher may hear this before it has opened the search
    end = Ended(attempt.job, request.at, "exit", 0, output=request.output, has_written=request.has_written)
    result = judge(trial, end, search.stage)
    may_go_on = attempt.final and not attempt.stop_reason and not search.parents
    has_a_slot = active.state.running <= searches.concurrency
    if may_go_on and has_a_slot and isinstance(result, r.Finished) and searches.suggest(search):
        successor = search.progress.trials[-1]
        record(result)
        place = attempt.environment, attempt.job, attempt.gpus, attempt.folder, request.phase, attempt.code
        record(r.Assigned(search.key, successor.number, *place))
        record(r.Began(search.key, successor.number, request.at))
    else:
        record(r.RefusedParameters(trial.search, trial.number, request.phase))
