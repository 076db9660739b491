"""Runs one trial of a run again, on this machine's terminal and in a folder of its own. The run is only read."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from nni_airflow.engine.environments.commands import commands_for_trial
from nni_airflow.engine.environments.provisioning import Lookup, new_environment_id, resolve_variables
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.environments.uploading import linker_for
from nni_airflow.engine.planning.debugging import for_debugging
from nni_airflow.engine.reading.linking import Upload
from nni_airflow.engine.searches.attempts import judge
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Attempt, Trial
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import EnvironmentService
from nni_airflow.runner import messages as m
from nni_airflow.transport.copying import copy_file, copy_files
from nni_airflow.transport.storage import Folder

_JOB = "replay"


def replay(run: Run, state: State, original: Trial, changes: dict[str, Any], folder: Path, lookup: Lookup) -> Trial:
    """Returns the new trial, which has ended. `changes` are its new parameters and inputs, by their top-level names."""
    copy = _copy_of(run, state, original, folder)
    stage, (service,) = copy.stages[original.stage], Services(copy).values()
    copy.items = {key: dict(item) for key, item in run.items.items()}
    changes = dict(changes)
    for inputs in (stage.sweep.inputs, copy.items.get(run.item, {})):
        inputs.update({name: changes.pop(name) for name in inputs.keys() & changes.keys()})
    stage.sweep.max_trial_retries = 0
    parameters = original.parameters | changes if changes else original.parameters
    trial = Trial(
        original.search, original.number, parameters, original.variant, original.upstream, _JOB, _JOB, "RUNNING", 1
    )
    trial.repeats = original.repeats
    trial.attempt = Attempt(
        service.name, new_environment_id(service.name), _JOB, None, "trial", 0, "", is_in_place=True
    )
    _bring_inputs(run, copy, trial, service)
    try:
        service.start(trial.current.environment, resolve_variables(run.sweep, run.source, lookup))
        result = judge(trial, _run_job(copy, trial, service), stage)
    finally:
        service.stop(trial.current.environment)
    if isinstance(result, r.Requeued):
        raise SweepError(f"The trial could not be run, because {result.reason}.")
    trial.state, trial.reason, trial.result = result.state, result.reason, result
    return trial


def _copy_of(run: Run, state: State, trial: Trial, folder: Path) -> Run:
    """With the code that the trial ran, which the plan no longer names if the run was resumed with other code."""
    sweep, target = for_debugging(run.sweep, is_new=True), Folder(folder)
    environment = (
        (state.closed_environments | state.environments).get(trial.attempt.environment) if trial.attempt else None
    )
    code = run.plan.code.get(directory := sweep.code_on(sweep.services[0])) or next(iter(run.plan.code.values()))
    code = replace(code, archive=environment.snapshot["archive"]) if environment and environment.snapshot else code
    whole = Run(run.storage, run.plan)  # the code is kept once for all items
    places = run.storage, whole.own_history.storage, whole.history.storage
    holders = (place for place in places if place.read(code.archive, limit=1))
    if not (holder := next(holders, None)):
        raise SweepError(
            f"The code of {run.address} is no longer stored, since keepRuns has removed it. Replay a later run."
        )
    copy_file(holder, code.archive, target, code.archive)
    copy = Run(
        target,
        replace(run.plan, sweep=sweep.model_dump(mode="json"), code={directory: code}, is_debug=True),
        run.source.file,
    )
    copy.stages |= {name: stage for name, stage in run.stages.items() if name not in copy.stages}  # its contest
    return copy


def _bring_inputs(run: Run, copy: Run, trial: Trial, service: EnvironmentService) -> None:
    copy.experiment = run.experiment  # where a champion's files are
    for need in linker_for(copy, service).needs(trial):
        if isinstance(need, Upload):
            source, path, name = run.storage if need.source is copy.storage else need.source, need.path, need.name
        else:
            source, path, name = run.storage, need.output_folder, f"the output of {need.stage} {need.number}"
        if (source is run.storage and run.is_pruned) or (isinstance(need, Trial) and not run.holds_output_of(need)):
            raise SweepError(f"The trial needs {name}, which {run.address} does not hold. Replay a later run.")
        copy_files(source, path, copy.storage, path)


def _run_job(copy: Run, trial: Trial, service: EnvironmentService) -> m.Ended:
    environment, news, channel = trial.current.environment, threading.Event(), None
    while not (status := service.status([environment])[environment]).has_ended:
        service.renew_lease(environment)
        if not channel and status.state == m.RunnerState.READY:
            channel = service.connect(environment, status, 1, 0, news.set)
            channel.send(commands_for_trial(copy, trial, service))
        for event in channel.receive() if channel else ():
            if channel and isinstance(event, m.Ended):
                channel.close()
                return event
            if channel and (answers := _take(trial, event)):
                channel.send(answers)
        news.wait(0.2)
        news.clear()
    raise SweepError(f"The trial's environment has ended: {status.reason}")


def _take(trial: Trial, event: m.Event) -> list[m.Command]:
    """Notes an event, and returns the answers to it. The trial is never pruned, and no other follows it."""
    attempt = trial.current
    match event:
        case m.Started():
            attempt.started = event.at
        case m.Metrics(final=True):
            attempt.final = r.ReportedFinal(trial.search, trial.number, event.values[-1])
        case m.Metrics():
            attempt.intermediates += event.values
        case m.Annotated():
            attempt.attributes |= event.attributes
        case m.PruneQuestion():
            return [m.Answer(_JOB, judged=event.number)]
        case m.ParameterRequest():
            attempt.was_refused_after_result = attempt.final is not None
            return [m.NewParameters(_JOB, event.phase, trial.number, None)]
        case m.ValueQuestion():
            wanted = event.distribution.get("choices") or f"of type {event.distribution['type']}"
            has = f"has {trial.parameters[event.name]!r}" if event.name in trial.parameters else "has none"
            fix = f"Add --set {event.name}=VALUE"
            raise SweepError(f"The objective asks for {event.name!r} ({wanted}), and the trial {has}. {fix}.")
    return []
