"""The commands that tell a runner about a trial."""

from typing import Any

from nni_airflow.engine.state import Trial
from nni_airflow.environments.base import EnvironmentService, secret_variable
from nni_airflow.runner.messages import TRIAL_OUTPUT, Command, Kill, NewParameters, Start
from nni_airflow.spec import references
from nni_airflow.spec.references import Reference
from nni_airflow.spec.sweep import Sweep


def parameters_of(trial: Trial, sweep: Sweep) -> Any:
    """What the trial receives. A custom tuner may suggest something other than a mapping."""
    return {**trial.parameters, **sweep.inputs} if isinstance(trial.parameters, dict) else trial.parameters


def orders_for(trial: Trial, service: EnvironmentService) -> list[Command]:
    """All that its runner should have been told so far. Runners ignore what they have heard before."""
    sweep, attempt = service.assignment.sweep, trial.current
    parameters = parameters_of(trial, sweep)
    orders: list[Command] = [
        NewParameters(attempt.job, attempt.phase, trial.number, parameters)
        if attempt.phase
        else Start(
            job=attempt.job,
            number=trial.number,
            folder=attempt.folder,
            commands={role: _fill(*command, trial, parameters) for role, command in service.commands.items()},
            parameters=parameters,
            timeout=sweep.max_trial_duration,
            log_limit=int(sweep.max_trial_log_size * 2**20),
            patterns={objective.metric: objective.pattern for objective in sweep.objective if objective.pattern},
            gpus=attempt.gpus,
        )
    ]
    if attempt.refused_phase:
        orders.append(NewParameters(attempt.job, attempt.refused_phase, trial.number, None))
    if attempt.stop_reason:
        orders.append(Kill(attempt.job))
    return orders


def _fill(pieces: list[str], found: list[Reference], trial: Trial, parameters: Any) -> list[Any]:
    parts: list[Any] = pieces[:1]
    for reference, piece in zip(found, pieces[1:], strict=True):
        parts += [_value(reference, trial, parameters), piece]
    return parts


def _value(reference: Reference, trial: Trial, parameters: Any) -> str | dict[str, str]:
    if reference[0] == "secrets":
        return {"variable": secret_variable(reference)}
    if reference[0] == "trial":
        return str(trial.number) if reference[1] == "number" else {"path": f"{trial.current.folder}/{TRIAL_OUTPUT}"}
    try:
        return references.as_text(references.dig(parameters, reference[1:]))
    except KeyError:  # it belongs to a branch of a nested choice that this trial did not take
        return references.as_text(None)
