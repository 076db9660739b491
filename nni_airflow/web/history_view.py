"""A sweep's past as the History tab gets it, and the changes that the tab asks for."""

import itertools
import math
from typing import Any

from nni_airflow.config.items import find_key
from nni_airflow.engine.champion import actions
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.comparing.runs import compare_runs
from nni_airflow.engine.past import describe_past, set_excluded
from nni_airflow.engine.stored.addresses import address_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.history import RUNS_SHOWN, History
from nni_airflow.engine.stored.ownership import ownership_in
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError, brief
from nni_airflow.transport import open_storage

_NOTHING: Json = {"runs": [], "versions": [], "champion": None, "actions": []}
_HOLDS = {"pin": actions.pin, "unpin": actions.unpin, "retire": actions.retire}


def describe_history(whole: History, dag_id: str, item: str = "") -> Json:
    """What other DAGs made is left out, since the viewer may have no right to it, unless it was handed over."""
    history, (shown, is_own) = whole.of_item(item), shown_dags(whole, dag_id)
    entries = (entry for entry in history.runs(until=math.inf) if entry["dagId"] in shown)
    latest = list(itertools.islice(entries, RUNS_SHOWN))
    if not is_own and not any(entry["dagId"] for entry in latest):  # its address is from an XCom, which can be edited
        return _NOTHING
    # Only this DAG's own runs have a page to link to.
    past = describe_past(history, (run if run["dagId"] == dag_id else run | {"dagRunId": None} for run in latest))
    if item:
        excluded = whole.excluded_runs()
        past["runs"] = [run | {"isExcludedForAll": run["runId"] in excluded} for run in past["runs"]]
    if is_own:
        return past
    versions = [version for version in past["versions"] if version["dagId"] in shown]
    is_shown = past["champion"] and past["champion"]["dagId"] in shown
    return past | {"versions": versions, "champion": past["champion"] if is_shown else None, "actions": []}


def compare_past_runs(whole: History, dag_id: str, run_ids: list[str], item: str, *, with_code: bool) -> Json:
    """Only runs that this DAG's tab lists can be compared. The right to its code is none to another DAG's."""
    listed, runs = {run["runId"] for run in describe_history(whole, dag_id, item)["runs"]}, []
    for run_id in run_ids:
        if run_id not in listed:
            raise InputError(f"This history has no run {brief(run_id)}.")
        if not (plan := Plan.read(storage := open_storage(address_of(whole.experiment, run_id)))):
            raise InputError(f"The folder of the run {run_id} has been deleted, so it cannot be compared.")
        run = Run(storage, plan)
        runs.append(run.for_item(find_key(item, run.items, "item")) if item else run)
    dags = {dag_id, None} if is_owner(whole.experiment, dag_id) else {dag_id}  # None is the command line
    is_own = all(run.dag_run[0] in dags for run in runs)
    return compare_runs(*runs, with_code=with_code and is_own)


def shown_dags(whole: History, dag_id: str) -> tuple[set[str | None], bool]:
    """The DAGs whose runs this DAG's tab shows, and whether it owns the history."""
    ownership = whole.ownership()
    if ownership and ownership.owner.dag_id == dag_id:
        return {dag_id, None, *(former.dag_id for former in ownership.former)}, True
    return {dag_id, None}, False


def is_owner(experiment: str, dag_id: str) -> bool:
    ownership = ownership_in(experiment)
    return bool(ownership and ownership.owner.dag_id == dag_id)


def change_history(history: History, request: Any, by: str) -> None:
    match request:
        case {"action": "restore", "version": int(number)} if not isinstance(number, bool):
            actions.restore(Registry(history), number, by)
        case {"action": str(name)} if name in _HOLDS:
            _HOLDS[name](Registry(history), by)
        case {"action": "exclude" | "include" as name, "runId": str(run_id)}:
            set_excluded(history, run_id, name == "exclude", by)
        case _:
            raise InputError(
                f"{brief(request)} is not a change to a history. Its action is restore with a version, "
                "exclude or include with a runId, or pin, unpin or retire."
            )
