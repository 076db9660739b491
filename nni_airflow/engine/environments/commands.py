"""The commands that tell a runner about a trial. They follow from the journal, so any dispatcher can repeat them."""

import logging
from collections.abc import Iterable
from typing import Any

from nni_airflow.config import hydra
from nni_airflow.config.flags import as_flags
from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.config.references import Reference, as_text
from nni_airflow.engine.clock import Clock
from nni_airflow.engine.environments.pool import Pool
from nni_airflow.engine.environments.uploading import LostOutputError, Uploader, UploadError, linker_for
from nni_airflow.engine.reading.linking import Linker, UnknownReferenceError
from nni_airflow.engine.reading.seeds import is_repeated, repeat_of, seed_of
from nni_airflow.engine.reading.wording import title
from nni_airflow.engine.searches.attempts import judge, rerun
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.platforms.base import EnvironmentService, secret_variable
from nni_airflow.runner.messages import TRIAL_LOG, Answer, Command, Dequeue, Ended, Kill, NewParameters, Start

log = logging.getLogger(__name__)


class CommandSender:
    """Follows the journal, and puts what each runner must be told into its environment's outbox."""

    def __init__(self, run: Run, journal: Journal, pool: Pool, uploader: Uploader, clock: Clock) -> None:
        self._run, self._journal, self._pool, self._uploader, self._clock = run, journal, pool, uploader, clock
        self.unsent: dict[str, Trial] = {}
        """By job. After `prepare`, these are the trials whose files are still being uploaded."""
        self._repeat_all()  # the dispatcher before may have died between its commit and its sending
        journal.subscribe(self._notice)

    def prepare(self) -> None:
        """Called before each commit. A trial whose input cannot be had fails here."""
        unsent, self.unsent = self.unsent, {}
        for job, trial in unsent.items():
            attempt = trial.current
            environment = self._pool.environments.get(attempt.environment)
            if trial.state != "RUNNING" or attempt.job != job or not environment or environment.is_retired:
                continue
            try:
                if not attempt.started and not all(ancestor.result for ancestor in trial.upstream.values()):
                    self._put_back(trial)
                elif attempt.started or self._uploader.has_uploaded(trial):
                    environment.outbox += commands_for_trial(self._run, trial, environment.service)
                else:
                    self.unsent[job] = trial
            except (UploadError, UnknownReferenceError) as error:
                if isinstance(error, LostOutputError) and self._may_run_again(error.trial, trial):
                    self._put_back(trial)
                    self._run_again(error.trial)
                    continue
                end = Ended(job, self._clock.time(), "broken", problem=str(error))
                self._journal.record(judge(trial, end, self._run.stages[trial.stage]))
                self._clock.wake()  # its slot is free again

    def _may_run_again(self, lost: Trial, needed_by: Trial) -> bool:
        """A contest must repeat the very trials that have won."""
        return needed_by.stage != CHAMPION and lost.attempts <= self._run.stages[lost.stage].sweep.max_trial_losses

    def _put_back(self, trial: Trial) -> None:
        self._journal.record(rerun(trial, "declined", "it waits for a trial before it to run again"))
        self._clock.wake()  # its slot is free again

    def _run_again(self, lost: Trial) -> None:
        """So do the trials that were built on it, since their results would belong to an output that is gone."""
        searches = self._journal.state.searches.values()
        later = [one for search in searches for one in search.finished if lost in one.upstream.values()]
        later = [one for one in later if one.state != "CANCELED"]
        log.warning("%s is run again, because its output was lost with its machine.", title(lost.search, lost.number))
        for trial in (lost, *later):
            self._uploader.forget(trial)
            self._journal.record(r.Reopened(trial.search, trial.number))

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Assigned | r.DequeueRequested | r.StopRequested | r.RefusedParameters):
            trial = self._journal.state.searches[record.search].trials[record.number]
            self.unsent[trial.current.job] = trial
        elif isinstance(record, r.Amended) and record.key == "trial_concurrency":
            self._repeat_all()  # which tells the runners how many of their queued trials may run

    def _repeat_all(self) -> None:
        for environment in self._journal.state.environments.values():
            self.unsent |= environment.jobs


def commands_for_trial(run: Run, trial: Trial, service: EnvironmentService) -> list[Command]:
    """All that its runner should have been told so far. Runners ignore what they have heard before."""
    stage, attempt, linker = run.stages[trial.stage], trial.current, linker_for(run, service)
    sweep, parameters = stage.sweep, linker.inputs(trial) if stage.takes_a_trial else linker.parameters(trial)
    seed = {f"NNI_TRIAL_{name.upper()}": str(value) for name, value in _repeat_and_seed(run, trial).items()}
    commands: list[Command] = [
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
            metric_files=[[goal.metric, *goal.logged_in] for goal in sweep.objective if goal.logged_in],
            call=_call(run, trial) if stage.function_on(service.block) else None,
            sends_log=not run.is_in_place(attempt) and service.logs == [TRIAL_LOG],
            variables={"NNI_TRIAL_JOB_ID": run.job_id(trial), "NNI_STAGE": stage.name, **run.plan.dates, **seed},
        )
    ]
    if attempt.refused_phase:
        commands.append(NewParameters(attempt.job, attempt.refused_phase, trial.number, None))
    if attempt.declared:
        commands.append(Answer(attempt.job, trial.parameters))
    if attempt.is_dequeued:
        commands.append(Dequeue(attempt.job))
    if attempt.stop_reason:
        commands.append(Kill(attempt.job))
    return commands


def _repeat_and_seed(run: Run, trial: Trial) -> dict[str, int]:
    if is_repeated(run, trial.stage):
        return {"repeat": repeat_of(run, trial), "seed": seed_of(run, trial)}
    return {"seed": seed_of(run, trial)} if trial.stage == CHAMPION else {}


def _call(run: Run, trial: Trial) -> dict[str, Any]:
    """For `nni._function`. As with Optuna's `enqueue_trial`, a value that `is_fixed` may lie outside its range."""
    stage = run.stages[trial.stage]
    call: dict[str, Any] = {"data": [name for name, value in stage.sweep.inputs.items() if value in run.plan.data]}
    if optional := _repeat_and_seed(run, trial):
        call["offered"] = optional
    if stage.takes_a_trial:
        call |= {
            "modes": [objective.mode or "minimize" for objective in stage.sweep.objective],
            "metric": stage.sweep.objective[0].metric,
            "has_assessor": bool(stage.sweep.assessor),
            "proposals": trial.proposals,
            "given": trial.given or trial.parameters,
            "is_fixed": bool(trial.added_by) or "parameters" in trial.variant,
        }
    return call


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
    if reference[0] == "argparse":
        return as_flags(linker.parameters(trial), reference[2:])
    is_secret = reference[0] == "secrets"
    return [{"variable": secret_variable(reference)} if is_secret else as_text(linker.value(reference, trial))]
