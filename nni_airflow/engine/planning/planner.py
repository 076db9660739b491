"""Fixes a run's config and code. All is checked before anything stored is touched."""

import itertools
import secrets
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from nni_airflow.algorithms.catalogue import check_custom_algorithms
from nni_airflow.config.algorithms import Algorithm
from nni_airflow.config.loading import SweepFile
from nni_airflow.config.masking import masked
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.dispatch.active_run import take_over
from nni_airflow.engine.dispatch.closing import halt
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.planning.baseline import Baseline, DraftInputs
from nni_airflow.engine.planning.changes import Changes
from nni_airflow.engine.planning.debugging import DebuggedRun, for_debugging
from nni_airflow.engine.planning.modules import with_imported_modules
from nni_airflow.engine.planning.resuming import check_stage_names, delete_run, needs_new_environments, revise
from nni_airflow.engine.planning.snapshot import take_snapshot, with_commit
from nni_airflow.engine.planning.support import check_gets_its_parameters, check_supported
from nni_airflow.engine.planning.versions import Sources, listing_path, resource_path
from nni_airflow.engine.reading.remembering import RUNS_REMEMBERED
from nni_airflow.engine.steering.inbox import INBOX
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.addresses import address_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.plan import PLAN, Plan
from nni_airflow.engine.stored.run import PRUNED, Run
from nni_airflow.errors import InputError
from nni_airflow.runner.codec import to_line
from nni_airflow.transport import open_storage
from nni_airflow.transport.storage import Folder, Storage


@dataclass(frozen=True)
class RunContext:
    """When a run is for, and how it came about."""

    logical_date: datetime | None = None
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    is_scheduled: bool = False
    is_debug: bool = False
    bundle_version: str | None = None
    """Of the DAG bundle that the sweep file came from."""

    @property
    def variables(self) -> dict[str, str]:
        return {
            f"NNI_{name.upper()}": when.isoformat() for name, when in vars(self).items() if isinstance(when, datetime)
        }

    @property
    def date(self) -> float:
        """Its place in the history: the end of the data that it may know of."""
        known = self.data_interval_end or self.logical_date
        return known.timestamp() if known else time.time()


@dataclass(frozen=True)
class Resumption:
    """What to do with a run that exists. By default, a stage keeps its results unless it has changed."""

    start_over: bool = False
    only: Collection[str] = field(default_factory=tuple)
    rerun_failed: bool = False


def plan_run(
    file: SweepFile,
    root: str,
    run_id: str,
    context: RunContext | None = None,
    resumption: Resumption | None = None,
    before_storing: Callable[[], None] = lambda: None,
) -> Run:
    """Makes the run, or brings an existing one up to date so that it can go on."""
    storage, resumption = open_storage(address_of(root, file.name, run_id)), resumption or Resumption()
    check_stage_names(resumption.only, file.pipeline)
    context, stored = context or RunContext(), Plan.read(storage)
    debugs_a_real_run = bool(context.is_debug and stored and not stored.is_debug and not resumption.start_over)
    is_debug = context.is_debug and not debugs_a_real_run
    if stored and not resumption.start_over:
        file = _with_former_defaults(file, stored)
    planned = replace(file, sweep=for_debugging(file.sweep, is_new=True)) if is_debug else file
    with tempfile.TemporaryDirectory(prefix="nni-airflow-") as staging:
        inputs = _draft(planned, root, run_id, replace(context, is_debug=is_debug), storage, Path(staging))
        plan = inputs.draft.plan
        if debugs_a_real_run:
            _check(DebuggedRun(Run(storage, plan)))
        before_storing()
        if stored and resumption.start_over:
            delete_run(Run(storage, stored))
        if stored and not resumption.start_over:
            plan, baselines = _reconcile(Run(storage, stored), inputs, resumption, Path(staging))
        else:
            baselines = {stage: inputs.baseline(stage) for stage in file.pipeline}
        for name in {*plan.archives, *map(listing_path, plan.stages.values())}:
            if (Path(staging) / name).exists():
                storage.upload(name, Path(staging) / name)
    for path in plan.data:
        storage.write(path, file.data[path])
    run = Run(storage, plan)
    _recall_the_past(run)
    for stage, baseline in baselines.items():
        baseline.write(run, stage)
    try:
        (storage.write if stored else storage.create)(PLAN, plan.encode())
    except FileExistsError:  # another process has made the run meanwhile, and its trials may rest on that plan
        return plan_run(file, root, run_id, context, resumption)
    if stored and not resumption.start_over and (resumption.rerun_failed or _has_more_to_do(run, stored)):
        reopen(run, with_failed_trials=resumption.rerun_failed)
    if debugs_a_real_run and run.read_state().environments:
        halt(run, "It goes on with --debug.")
    return DebuggedRun(run) if debugs_a_real_run else run


def _with_former_defaults(file: SweepFile, stored: Plan) -> SweepFile:
    """A run goes on with the defaults that it began with."""
    sweep = file.sweep.with_default_tuner(stored.default_tuner)
    if not stored.is_debug and "trial_reuse" not in sweep.model_fields_set:
        sweep = sweep.model_copy(update={"trial_reuse": stored.sweep["trialReuse"]})
    return replace(file, sweep=sweep)


def _draft(
    file: SweepFile, root: str, run_id: str, context: RunContext, storage: Storage, staging: Path
) -> DraftInputs:
    sweep = file.sweep
    file.check_complete()
    check_supported(file)
    folders = {sweep.code_on(service) for service in sweep.services}
    algorithm_folders = {block.code_directory for block in _algorithms(file) if block.code_directory}
    results = [Path(root), Path(address_of(root, file.name))]
    shipped = {name: Path(path) for name, path in sweep.resources.items() if isinstance(path, str)}
    try:
        file = with_imported_modules(file, results)
        for stage in file.pipeline.values():
            check_custom_algorithms(stage.sweep)
        whole = algorithm_folders | (
            folders if file.ships_folder else {s.trial_code_directory for s in sweep.services if s.trial_code_directory}
        )
        code = {f: take_snapshot(Path(f), results, staging, file, is_whole=f in whole) for f in folders | whole}
        if sweep.champion:
            code = {folder: with_commit(found, Path(folder), context.bundle_version) for folder, found in code.items()}
        sources = Sources(file, {staging / code[folder].archive for folder in folders})
        plan = Plan(
            run_id=run_id,
            experiment_id=secrets.token_hex(4),
            created=time.time(),
            source=str(file.path),
            source_folder=str(file.path.parent.resolve()),
            seed=secrets.randbits(32),
            sweep=masked(sweep),
            code={folder: code[folder] for folder in folders},
            algorithm_code={folder: code[folder].archive for folder in algorithm_folders},
            stages=sources.versions(Folder(staging)),
            resources={name: resource_path(name, path) for name, path in shipped.items()},
            date=context.date,
            dates=context.variables,
            is_scheduled=context.is_scheduled or sweep.airflow.schedule is not None,
            is_debug=context.is_debug,
            data=sorted(file.data),
            default_tuner=sweep.default_tuner.label,
        )
        _check(draft := Run(storage, plan))
        inputs = DraftInputs(file, draft, sources, results)
        for stage in file.pipeline.values():
            check_gets_its_parameters(stage, inputs.mentions[stage.name].texts.values())
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None
    return inputs


def _check(run: Run) -> None:
    services = Services(run)
    for service in services.values():
        service.check()
    for tuner in (stage.sweep.algorithm for stage in run.pipeline.values()):
        if tuner.name == "PBT" and not services.checkpoints and not tuner.arguments.all_checkpoint_dir:
            raise InputError(
                "tuner: PBT needs a folder that all trials see. Give all_checkpoint_dir, or shared storage."
            )
    run.storage.check()
    for one in run.each_item() if run.sweep.champion else ():
        Registry(one.history).latest()  # a damaged one is better found before the search than after it


def _algorithms(file: SweepFile) -> list[Algorithm]:
    return [block for stage in file.pipeline.values() for block in (stage.sweep.tuner, stage.sweep.assessor) if block]


def _reconcile(
    existing: Run, inputs: DraftInputs, resumption: Resumption, staging: Path
) -> tuple[Plan, dict[str, Baseline]]:
    state = existing.read_state()
    if existing.is_over(state):
        existing.storage.remove(INBOX)  # what came too late for it was not meant for its next life
    with closing(Changes(existing, state, inputs, staging)) as changes:
        plan, changed = revise(
            existing, inputs.draft, changes, state, resumption.only, keep_code=resumption.rerun_failed
        )
        baselines = {name: inputs.baseline(name) if name in changed else changes.standing(name) for name in plan.stages}
    if not state.has_trials or needs_new_environments(existing, Run(existing.storage, plan)):
        halt(existing, "It was planned again.")
    return plan, baselines


def _recall_the_past(run: Run) -> None:
    """Copies what a warm start learns from, so that a resumed run suggests what an unbroken one does.

    An item that has no runs of its own learns from the latest of some others.
    """
    if not any(stage.starts_warm(run.plan.is_scheduled) for stage in run.pipeline.values()):
        return
    excluded = {run.plan.run_id, *run.history.excluded_runs()}
    pasts = {
        one: _latest_runs(one, excluded) for one in run.each_item() if one.storage.read(one.past_file, limit=1) is None
    }
    of_others = [past[0] | {"runId": f"the item {one.item}"} for one, past in pasts.items() if past][:RUNS_REMEMBERED]
    for one, past in pasts.items():
        run.storage.write(one.past_file, to_line(past or of_others))


def _latest_runs(run: Run, excluded: set[str]) -> list[Json]:
    excluded = excluded.union(run.history.excluded_runs() if run.item else ())
    entries = run.history.runs(until=run.plan.date)
    succeeded = (entry for entry in entries if entry["status"] == "SUCCEEDED" and entry["runId"] not in excluded)
    return list(itertools.islice(succeeded, RUNS_REMEMBERED))


def _has_more_to_do(run: Run, former: Plan) -> bool:
    if former.revisions != run.plan.revisions:
        return True
    return former.sweep != run.plan.sweep and run.read_state().status == "SUCCEEDED"


def reopen(run: Run, *, with_failed_trials: bool) -> None:
    """Puts into the journal what the plan has decided, so that no reader takes the old results for the new."""
    journal = take_over(run, time.time())
    for key in run.searches if with_failed_trials else ():
        for trial in journal.state.searches[key].trials:
            if trial.state == "FAILED":
                journal.record(r.Reopened(key, trial.number))
    journal.commit()
    run.storage.remove(PRUNED)
