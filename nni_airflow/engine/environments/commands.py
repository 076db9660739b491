"""The commands that tell a runner about a trial."""

from collections.abc import Iterable
from typing import Any

from nni_airflow.config import hydra
from nni_airflow.config.references import Reference, as_text
from nni_airflow.engine.reading.linking import Linker
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.platforms.base import EnvironmentService, secret_variable
from nni_airflow.runner.messages import Command, Kill, NewParameters, Start, on_site


def linker_for(run: Run, service: EnvironmentService) -> Linker:
    return Linker(run, on_site, is_local=service.is_tied_to_starter, is_for_runner=True)


def commands_for_trial(run: Run, trial: Trial, service: EnvironmentService) -> list[Command]:
    """All that its runner should have been told so far. Runners ignore what they have heard before."""
    stage, attempt, linker = run.stages[trial.stage], trial.current, linker_for(run, service)
    sweep, parameters = stage.sweep, linker.parameters(trial)
    seed = {"NNI_TRIAL_SEED": str(trial.variant["seed"])} if "seed" in trial.variant else {}
    orders: list[Command] = [
        NewParameters(attempt.job, attempt.phase, trial.number, parameters)
        if attempt.phase
        else Start(
            job=attempt.job,
            number=trial.number,
            folder=attempt.folder,
            commands={role: _fill(*command, trial, linker) for role, command in service.commands_for(stage).items()},
            parameters=parameters,
            timeout=sweep.max_trial_duration,
            log_limit=int(sweep.max_trial_log_size * 2**20),
            patterns={objective.metric: objective.pattern for objective in sweep.objective if objective.pattern},
            gpus=attempt.gpus,
            reuse="environment" if run.plan.is_debug else sweep.trial_reuse,
            predecessor=None if service.site else attempt.predecessor,
            slots=service.slots,
            upstream=[w.output_folder if isinstance(w, Trial) else w.path for w in linker.writers(trial)],
            is_rerun=trial.attempts > 1,
            records_software=run.may_enter_a_champion(trial),
            variables={"NNI_TRIAL_JOB_ID": run.job_id(trial), "NNI_STAGE": stage.name, **run.plan.dates, **seed},
        )
    ]
    if attempt.refused_phase:
        orders.append(NewParameters(attempt.job, attempt.refused_phase, trial.number, None))
    if attempt.stop_reason:
        orders.append(Kill(attempt.job))
    return orders


def _fill(pieces: list[str], found: list[Reference], trial: Trial, linker: Linker) -> list[Any]:
    parts: list[Any] = pieces[:1]
    for reference, piece in zip(found, pieces[1:], strict=True):
        for position, value in enumerate(_words(reference, trial, linker)):
            parts[-1] += " " * bool(position)
            parts += [value, ""]
        parts[-1] += piece
    return parts


def _words(reference: Reference, trial: Trial, linker: Linker) -> Iterable[Any]:
    if reference == hydra.OVERRIDES:
        return [hydra.RUN_FOLDER, *hydra.overrides(linker.parameters(trial))]
    is_secret = reference[0] == "secrets"
    return [{"variable": secret_variable(reference)} if is_secret else as_text(linker.value(reference, trial))]
