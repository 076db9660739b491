"""What a run does for its sweep as it ends: it adds itself to the history, and clears out old outputs."""

import logging
from collections.abc import Iterator

from nni_airflow.config.pipeline import Stage
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.reading.remembering import describe_results, describe_search
from nni_airflow.engine.searches.rules import item_verdict
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.history import History
from nni_airflow.engine.stored.ownership import ownership_in
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.records import RunStatus
from nni_airflow.engine.stored.run import PRUNED, Run
from nni_airflow.engine.stored.state import State
from nni_airflow.errors import SweepError
from nni_airflow.transport import open_storage
from nni_airflow.transport.storage import Storage

log = logging.getLogger(__name__)

_BULKY = ("checkpoints", "ancestors", "resources", "written", "inputs")


def archive(run: Run, state: State, status: RunStatus) -> None:
    if run.plan.is_debug:
        return
    history = run.own_history
    for one in map(run.for_item, run.items):
        if any(state.searches[key].trials for key in one.searches):
            entry = _entry(one, state, item_verdict(one, state, status).status)
            history.of_item(one.item).add_run(run.folder, entry)
    if state.has_trials:
        history.add_run(run.folder, _entry(run, state, status))
    history.note_outputs(run.folder, run.plan.date)
    if count := run.sweep.keep_runs:
        try:
            prune(run, count)
        except (OSError, SweepError) as error:  # the next run tries again
            log.warning("The outputs of old runs could not all be removed: %s", error)


def _entry(run: Run, state: State, status: RunStatus) -> Json:
    trials = [trial for key in run.searches for trial in state.searches[key].trials] if run.item else state.all_trials()
    attempts = [(t.current.started, t.result.at) for t in trials if t.result and t.attempt]
    return {
        "runId": run.plan.run_id,
        **dict(zip(("dagId", "dagRunId"), run.dag_run, strict=True)),
        "date": run.plan.date,
        "status": status,
        "seconds": state.elapsed,
        "trialSeconds": round(sum(ended - started for started, ended in attempts if started), 3),
        "stages": {name: _describe(run, state, stage) for name, stage in run.pipeline.items()},
        "champion": state.decisions.get(run.item),
        **({"items": len(run.items)} if run.has_all_items else {}),
    }


def _describe(run: Run, state: State, stage: Stage) -> Json:
    """The scores of different items cannot be compared, so they are only in the items' own histories."""
    if run.has_all_items:
        count = sum(len(state.searches[one.search_of(stage.name)].trials) for one in run.each_item())
        return describe_results(stage, [], count, {})
    return describe_search(stage, state.searches[run.search_of(stage.name)])


def prune(run: Run, count: int) -> None:
    history = run.own_history
    for old in list(_surplus(run, history, count)):
        # A backfill keeps its own until the next run, so that its summary's addresses hold for the tasks after it.
        if old.folder != run.folder and _is_at_rest(old):
            _strip(old, history)
            history.note_pruned(old.folder)
            log.info("The outputs of the run %s are removed, since keepRuns is %d.", old.plan.run_id, count)
    history.drop_old_snapshots()
    for item in ("", *run.items):
        Registry(history.of_item(item)).prune()


def _surplus(run: Run, history: History, count: int) -> Iterator[Run]:
    """All but the latest `count` that succeeded, and the latest `count` however they ended."""
    ownership = ownership_in(run.experiment) if run.owns_history else None
    later = later_successes = 0
    for folder, entry in history.with_outputs():
        storage = open_storage(f"{run.experiment}/{folder}")
        try:
            plan = Plan.read(storage)
        except SweepError as error:
            log.warning("A run cannot be pruned: %s", error)
            continue
        if not plan:
            history.note_pruned(folder)
            continue
        old = Run(storage, plan)
        # A history that was stored without an owner may have other sweeps' runs, and two readers may have one label.
        if not (ownership.covers(old.maker) if ownership else old.maker.is_now(run.maker)):
            continue
        has_succeeded = (entry["status"] if entry else _state_of(old).status) == "SUCCEEDED"
        if old.is_pruned or (later_successes if has_succeeded else later) >= count:
            yield old
        if not old.is_pruned:
            later, later_successes = later + 1, later_successes + has_succeeded


def _is_at_rest(run: Run) -> bool:
    """False for one that has been resumed."""
    return run.is_over(state := _state_of(run)) and not state.environments


def _state_of(run: Run) -> State:
    """A run whose journal is damaged counts as one that is still going, and so is left alone."""
    try:
        return run.read_state()
    except SweepError as error:
        log.warning("A run cannot be pruned: %s", error)
        return State()


def _strip(run: Run, history: History) -> None:
    storage = run.storage
    storage.write(PRUNED, b"")  # first, so that no address is given out for what is half removed
    for stage in storage.names("trials"):
        for trial in storage.names(f"trials/{stage}"):
            _keep_only_logs(storage, f"trials/{stage}/{trial}")
    _keep_only_links(storage, "environments")
    for folder in _BULKY:
        storage.remove(folder)
    for archive in (f"code/{name}" for name in storage.names("code") if name.endswith(".zip")):
        history.keep_snapshot(storage, archive, run.plan.date)
        storage.remove(archive)


def _keep_only_links(storage: Storage, folder: str) -> None:
    """They lead to `sharedPaths`, and a tracker such as MLflow may still write through them."""
    entries = storage.entries(folder)
    for path in [path for path, target in entries.items() if not target] if any(entries.values()) else [folder]:
        storage.remove(path)


def _keep_only_logs(storage: Storage, folder: str) -> None:
    for name in storage.names(folder):
        if not name.endswith(".log"):
            storage.remove(f"{folder}/{name}")
    for hidden in {path.removeprefix(f"{folder}/").partition("/")[0] for path in storage.files(folder)}:
        if hidden.startswith("."):
            storage.remove(f"{folder}/{hidden}")
