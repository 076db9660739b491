"""Brings an existing run's plan up to date: which of its stages keep their results, or whether it is deleted."""

import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from nni_airflow.config.fields import MASK
from nni_airflow.config.masking import masked_env
from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.dispatch.closing import halt
from nni_airflow.engine.environments.provisioning import environment_prefix
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.planning.changes import Changes
from nni_airflow.engine.planning.versions import config_version, describe_change
from nni_airflow.engine.reading.wording import first_few
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.engine.stored.plan import PLAN, Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.errors import InputError, SweepError, suggest
from nni_airflow.platforms.base import EnvironmentService
from nni_airflow.runner.secrecy import is_secret_variable

log = logging.getLogger(__name__)


class Revision(NamedTuple):
    plan: Plan
    changed: set[str]
    """The stages that start over, or are kept despite a change."""


def check_stage_names(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            fix = "Put spaces between names." if "," in name else suggest(name, known)
            raise InputError(f"--resume: there is no stage {name!r}. {fix}")


def revise(old: Run, new: Run, changes: Changes, state: State, kept: Collection[str], *, keep_code: bool) -> Revision:
    """`kept` are stages that keep their results, with their ancestors, whatever their code. Then no other does."""
    named = {name for stage in kept for name in (stage, *new.pipeline[stage].ancestors)}
    revisions = dict(old.plan.revisions)
    restarted: set[str] = set()
    changed: set[str] = set()
    for name, stage in new.stages.items():
        reason = _why_incomparable(old, new, name)
        staleness = None if reason or name == CHAMPION else _why_stale(old, new, changes, name)
        reason = reason or (None if keep_code or name in named else staleness)
        reason = reason or ("--resume does not name it" if named and name not in named else None)
        reason = reason or next(
            (f"it follows {other}" for other in new.stages if other in restarted & stage.ancestors), None
        )
        searches = state.searches_of(name)
        has_trials = any(search.trials for search in searches)
        if reason and has_trials and (name in named or keep_code):
            raise InputError(f"The results of {name} cannot be kept: {reason}. Use a plain --resume to rerun it.")
        if (
            reason or staleness or (new.items.keys() != old.items.keys() and name != CHAMPION)
        ):  # an item may bring files
            changed.add(name)
        if reason:
            restarted.add(name)
            revisions[name] = max([revisions.get(name, 0), *(search.revision for search in searches)]) + 1
        if has_trials and reason:
            log.warning("The stage %s starts over, because %s.", name, reason)
        elif has_trials and staleness:
            log.warning("The stage %s keeps its finished trials from now on, although %s.", name, staleness)
        elif has_trials:
            log.info(
                "The stage %s keeps its %d finished trials.", name, sum(len(search.finished) for search in searches)
            )
    lasting = {
        name: getattr(old.plan, name) for name in ("experiment_id", "created", "seed", "date", "dates", "is_scheduled")
    }
    plan = replace(new.plan, **lasting, revisions=revisions)
    is_same_code = not changed and plan.stages == old.plan.stages and plan.code.keys() == old.plan.code.keys()
    # The snapshots may still differ, in the sweep file or in notes. With the old one, running trials can go on.
    is_under_way = state.has_trials and state.environments and not keep_code
    return Revision(replace(plan, code=old.plan.code) if is_same_code and is_under_way else plan, changed)


def needs_new_environments(old: Run, new: Run) -> bool:
    def what_environments_get(run: Run) -> object:
        lenient = {"orphan_timeout": 0, "grace_period": 0}  # for those that are started later
        settings = [vars(service.render("")) | lenient for service in Services(run).values()]
        return settings, run.plan.revisions, run.plan.is_debug, run.plan.sweep["trainingService"], list(run.stages)

    has_lost_items = not old.items.keys() <= new.items.keys() or bool(old.items) != bool(new.items)
    is_alike = what_environments_get(old) == what_environments_get(new)
    return has_lost_items or not is_alike or bool(_changed_variables(old, new))


def _why_incomparable(old: Run, new: Run, name: str) -> str | None:
    """What nothing lets a stage keep its results through."""
    if name not in old.stages:
        return "it is new"
    if old.is_pruned:
        return "its outputs were removed by keepRuns"
    if name == CHAMPION:
        return "its settings have changed" if old.sweep.champion != new.sweep.champion else None
    return "its config has changed" if config_version(old.stages[name]) != config_version(new.stages[name]) else None


def _why_stale(old: Run, new: Run, changes: Changes, name: str) -> str | None:
    """What the user may choose to keep a stage's results through."""
    for resource in {link[1] for link in new.stages[name].links if link[0] == "resources"}:
        if old.resource_version(resource) != new.resource_version(resource):
            return f"the resource {resource} has changed"
    if (files := changes.in_code(name)) is None or (files := files + changes.in_modules(name)):
        return f"its code has changed: {first_few(files or [])}".removesuffix(": ")
    if old.sweep.setup_command != new.sweep.setup_command:
        return "setupCommand has changed"
    if (old.sweep.requirements, old.sweep.python) != (new.sweep.requirements, new.sweep.python):
        return "requirements or python has changed"
    if variables := _changed_variables(old, new):
        return f"its env has changed: {first_few(variables)}"
    return f"its data has changed: {first_few(files)}" if (files := changes.in_data(name)) else None


def _changed_variables(old: Run, new: Run) -> list[str]:
    """Secrets are left out, since rotating one changes no result."""
    before, after = masked_env(old.sweep), masked_env(new.sweep)
    return [
        describe_change(name, name in before, name in after)
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
        and not any(env[name] == MASK or is_secret_variable(name, env[name]) for env in (before, after) if name in env)
    ]


def delete_run(run: Run) -> None:
    try:
        halt(run, "It was started over.")
    except FencedError:
        raise
    except SweepError as error:
        log.warning("The run is deleted although it cannot be read: %s", str(error).partition(". Restore")[0])
        run.storage.remove("journal")  # first, since that fences off a dispatcher
        services = Services(run)
        for service in services.values():
            _stop_all(run, service)
        services.disconnect()
    # The plan goes last: until then, a crash leaves something that is still known to be a run.
    for name in sorted(run.storage.names(""), key=lambda name: (name == PLAN, name != "journal")):
        run.storage.remove(name)


def _stop_all(run: Run, service: EnvironmentService) -> None:
    """Without a journal, its environments are known only by their folders."""
    try:
        found = {name for place in filter(None, (run.storage, service.site)) for name in place.names("environments")}
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(service.stop, (id for id in found if id.startswith(environment_prefix(service.name)))))
        service.clear()
    except (OSError, SweepError) as error:
        log.warning("What runs on %s cannot be stopped, and will end with its lease: %s", service.name, error)
