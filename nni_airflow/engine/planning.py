"""Fixes a run's config and code. All is checked before anything stored is touched."""

import logging
import secrets
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from nni_airflow.engine.custody import release
from nni_airflow.engine.run import PLAN, Plan, Run, address_of
from nni_airflow.engine.snapshot import take_snapshot
from nni_airflow.engine.support import check_supported
from nni_airflow.errors import InputError
from nni_airflow.search.catalogue import check_importable
from nni_airflow.spec.algorithms import Algorithm
from nni_airflow.spec.loading import SweepFile
from nni_airflow.spec.masking import masked
from nni_airflow.spec.sweep import Sweep
from nni_airflow.transport.storage import Storage, open_storage

log = logging.getLogger(__name__)

_FIXED_KEYS = (
    "searchSpace",
    "searchSpaceFile",
    "inputs",
    "tuner",
    "assessor",
    "objective",
    "trainingService",
    "trialCommand",
    "trialCodeDirectory",
    "trialGpuNumber",
)
"""What recorded results depend on. A resumed run keeps these, and its trials' code."""


def plan_run(file: SweepFile, root: str, run_id: str, *, start_over: bool = False) -> Run:
    """Makes the run, or brings an existing one up to date so that it can go on."""
    storage = open_storage(address_of(root, file.name, run_id))
    with tempfile.TemporaryDirectory(prefix="nni-airflow-") as staging:
        plan = _draft(file, root, run_id, storage, Path(staging))
        if stored := Plan.read(storage):
            existing = Run(storage, stored)
            if start_over:
                _delete(existing)
            elif any(stage.trials for stage in existing.read_state().stages.values()):
                plan = _merge(stored, plan)
            else:
                release(existing, "It was planned again.")  # its environments have the old settings
        for archive in {*(code.archive for code in plan.code.values()), *plan.algorithm_code.values()}:
            if (Path(staging) / archive).exists():
                storage.upload(archive, Path(staging) / archive)
    storage.write(PLAN, plan.encode())
    return Run(storage, plan)


def _draft(file: SweepFile, root: str, run_id: str, storage: Storage, staging: Path) -> Plan:
    sweep = file.sweep
    file.check_complete()
    check_supported(file)
    folders = {sweep.code_on(service) for service in sweep.services}
    algorithm_folders = {block.code_directory for block in _algorithms(sweep) if block.code_directory}
    results = [Path(root), Path(address_of(root, file.name))]
    try:
        for block in _algorithms(sweep):
            check_importable(block)
        code = {folder: take_snapshot(Path(folder), results, staging, file) for folder in folders | algorithm_folders}
        plan = Plan(
            run_id=run_id,
            experiment_id=secrets.token_hex(4),
            created=time.time(),
            source=str(file.path),
            seed=secrets.randbits(32),
            sweep=masked(sweep),
            code={folder: code[folder] for folder in folders},
            algorithm_code={folder: code[folder].archive for folder in algorithm_folders},
        )
        _check(Run(storage, plan))
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None
    return plan


def _check(run: Run) -> None:
    for service in run.services.values():
        service.check()
    tuner = run.sweep.algorithm
    if tuner.name == "PBT" and not run.checkpoints and not tuner.arguments.all_checkpoint_dir:
        raise InputError("tuner: PBT needs a folder that all trials see. Give all_checkpoint_dir, or shared storage.")
    run.storage.check()


def _algorithms(sweep: Sweep) -> list[Algorithm]:
    return [block for block in (sweep.tuner, sweep.assessor) if block]


def _merge(stored: Plan, draft: Plan) -> Plan:
    """Limits and the like follow the file. So does a custom algorithm's code, so that its bugs can be fixed."""
    fixed = {key: stored.sweep[key] for key in _FIXED_KEYS}
    ignored = [key for key, value in fixed.items() if draft.sweep[key] != value]
    if {code.fingerprint for code in draft.code.values()} != {code.fingerprint for code in stored.code.values()}:
        ignored.append("the files in trialCodeDirectory")
    if ignored:
        log.warning("This run keeps what it began with. These changes need a new run: %s.", ", ".join(ignored))
    algorithm_code = stored.algorithm_code | draft.algorithm_code
    return replace(stored, source=draft.source, sweep=draft.sweep | fixed, algorithm_code=algorithm_code)


def _delete(run: Run) -> None:
    release(run, "It was started over.")
    # The plan goes last: until then, a crash leaves something that is still known to be a run.
    for name in sorted(run.storage.names(""), key=lambda name: (name == PLAN, name != "journal")):
        run.storage.remove(name)
