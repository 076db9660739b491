"""Brings an existing run's plan up to date: which of its stages keep their results, and which start over."""

import logging
from collections.abc import Collection
from dataclasses import replace

from nni_airflow.engine.planning.versions import config_version, differences, listing_path
from nni_airflow.engine.reading.wording import first_few
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.errors import InputError, suggest
from nni_airflow.spec.pipeline import CHAMPION
from nni_airflow.transport.storage import Storage

log = logging.getLogger(__name__)


def check_stage_names(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            fix = "Put spaces between names." if "," in name else suggest(name, known)
            raise InputError(f"--resume: there is no stage {name!r}. {fix}")


def revise(old: Run, new: Run, staging: Storage, state: State, kept: Collection[str], *, keep_code: bool) -> Plan:
    """`kept` are stages that keep their results, with their ancestors, whatever their code. Then no other does."""
    named = {name for stage in kept for name in (stage, *new.pipeline[stage].ancestors)}
    revisions = dict(old.plan.revisions)
    restarted: set[str] = set()
    for name, stage in new.stages.items():
        reason = _why_start_over(old, new, staging, name, keep_code=keep_code or name in named)
        reason = reason or ("--resume does not name it" if named and name not in named else None)
        reason = reason or next(
            (f"it follows {other}" for other in new.stages if other in restarted & stage.ancestors), None
        )
        has_trials = bool(state.stages[name].trials)
        if reason and has_trials and (name in named or keep_code):
            raise InputError(f"The results of {name} cannot be kept: {reason}. Use a plain --resume to rerun it.")
        if reason:
            restarted.add(name)
            revisions[name] = max(revisions.get(name, 0), state.stages[name].revision) + 1
        if has_trials and reason:
            log.warning("The stage %s starts over, because %s.", name, reason)
        elif has_trials and (ignored := _why_start_over(old, new, staging, name, keep_code=False)):
            log.warning("The stage %s keeps its finished trials from now on, although %s.", name, ignored)
        elif has_trials:
            log.info("The stage %s keeps its %d finished trials.", name, state.stages[name].ended.total())
    lasting = {
        name: getattr(old.plan, name) for name in ("experiment_id", "created", "seed", "date", "dates", "is_scheduled")
    }
    plan = replace(new.plan, **lasting, revisions=revisions)
    is_same_code = not restarted and plan.stages == old.plan.stages and plan.code.keys() == old.plan.code.keys()
    # The snapshots may still differ, in the sweep file or in notes. With the old one, running trials can go on.
    is_under_way = state.has_trials and state.environments and not keep_code
    return replace(plan, code=old.plan.code) if is_same_code and is_under_way else plan


def needs_new_environments(old: Run, new: Run) -> bool:
    def essence(run: Run) -> object:
        lenient = {"setup_command": None, "orphan_timeout": 0, "grace_period": 0}  # for those that are started later
        settings = [vars(service.render("")) | lenient for service in run.services.values()]
        return settings, run.plan.revisions, run.plan.is_debug, run.plan.sweep["trainingService"], list(run.stages)

    return essence(old) != essence(new)


def _why_start_over(old: Run, new: Run, staging: Storage, name: str, *, keep_code: bool) -> str | None:
    if name not in old.stages:
        return "it is new"
    if old.is_pruned:
        return "its outputs were removed by keepRuns"
    if name == CHAMPION:
        return "its settings have changed" if old.sweep.champion != new.sweep.champion else None
    if config_version(old.stages[name]) != config_version(new.stages[name]):
        return "its config has changed"
    for resource in {link[1] for link in new.stages[name].links if link[0] == "resources"}:
        if not keep_code and old.resource_version(resource) != new.resource_version(resource):
            return f"the resource {resource} has changed"
    if keep_code or old.code_version(name) == new.code_version(name):
        return None
    before = old.storage.read(listing_path(old.code_version(name)))
    after = staging.read(listing_path(new.code_version(name)))
    changes = differences(before, after) if before and after else []
    return f"its code has changed: {first_few(changes)}".removesuffix(": ")
