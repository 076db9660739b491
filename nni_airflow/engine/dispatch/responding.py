"""Answers running trials: whether to stop early, which value a parameter has, and which parameters come next.

An answer is a record, from which `CommandSender` derives the command again, so a new dispatcher gives the same one.
Only the answer to `should_prune` is not recorded, since the trial asks again at its next step.
"""

from typing import Any

from nni_airflow.config.declared import contains, middle
from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.searches import Searches
from nni_airflow.engine.reading.ranking import latest_step, ranked
from nni_airflow.engine.searches.attempts import judge
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import Trial, item_of, search_key
from nni_airflow.runner.messages import Answer, Ended, Event, Metrics, ParameterRequest, PruneQuestion, ValueQuestion


def respond(active: ActiveRun, searches: Searches, trial: Trial, event: Event) -> None:
    """The dispatcher calls it for each event of a trial, once that is recorded."""
    match event:
        case ValueQuestion():
            _send(active, trial, Answer(event.job, {event.name: _value_for(active, searches, trial, event)}))
        case PruneQuestion():
            should_prune = searches.by_key[trial.search].algorithms.should_stop(trial)
            _send(active, trial, Answer(event.job, judged=event.number, should_prune=should_prune))
        case Metrics() if active.run.stages[trial.stage].takes_a_trial:
            pass  # as in Optuna, it is pruned only if it asks
        case Metrics() if trial.current.intermediates and not (trial.current.stop_reason or trial.current.final):
            _assess(active, searches, trial)
        case ParameterRequest() if not active.pool.environments[trial.current.environment].is_retired:
            _give_next_trial(active, searches, trial, event)


def _send(active: ActiveRun, trial: Trial, answer: Answer) -> None:
    """It goes out after the next commit."""
    active.pool.environments[trial.current.environment].outbox.append(answer)


def _value_for(active: ActiveRun, searches: Searches, trial: Trial, question: ValueQuestion) -> Any:
    """Where no tuner chooses, as in an added trial or a contest, it is the best trial's that fits."""
    name, distribution = question.name, question.distribution
    if name not in trial.current.declared:
        of_repeats = [
            one.given[name] for one in trial.repeats if name in one.given and contains(distribution, one.given[name])
        ]
        values = of_repeats or searches.by_key[trial.search].answer(trial, name, distribution, active.elapsed)
        if not values:
            stage = active.run.last if trial.stage == CHAMPION else active.run.stages[trial.stage]
            peers = ranked(active.state.searches[search_key(stage.name, item_of(trial.search))].trials, stage.sweep)
            known = (peer.parameters[name] for peer in peers if name in peer.parameters)
            values = [*(value for value in known if contains(distribution, value)), middle(distribution)]
        declared = {name: distribution | {"value": values[0]}}
        active.journal.record(r.Declared(trial.search, trial.number, declared, is_an_answer=not of_repeats))
    return trial.parameters[name]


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
    # A stop rule must see this result before the next trial is suggested, and a repeat needs variables of its own.
    sweep = search.stage.sweep
    may_go_on = attempt.final and not (attempt.stop_reason or search.parents or sweep.stop or sweep.repeats)
    has_a_slot = active.state.running <= searches.concurrency and not searches.pacing.wait_of(search)[0]
    if may_go_on and has_a_slot and isinstance(result, r.Finished) and searches.suggest(search):
        successor = search.progress.trials[-1]
        record(result)
        place = attempt.environment, attempt.job, attempt.gpus, attempt.folder, request.phase, attempt.code
        record(r.Assigned(search.key, successor.number, *place))
        record(r.Began(search.key, successor.number, request.at))
    else:
        record(r.RefusedParameters(trial.search, trial.number, request.phase))
