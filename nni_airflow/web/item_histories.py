"""The items of a sweep as the History tab lists them."""

import math
from typing import Any

from nni_airflow.config.items import Item, find_key
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.past import all_parameters
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.history import History
from nni_airflow.engine.stored.numbered import DamagedError
from nni_airflow.web.finding import items_of_run
from nni_airflow.web.history_view import shown_dags

Listed = dict[str, Item | None]
"""By key, the inputs of each item that has a history. Only a run knows them, so those of a former item are None."""


def listed_items(whole: History, dag_id: str, latest_run: str) -> Listed:
    """The latest run's come first. A DAG that does not own the history is told of no others."""
    if not (stored := set(whole.items)):
        return {}
    _, is_own = shown_dags(whole, dag_id)
    current: Listed = {key: inputs for key, inputs in items_of_run(dag_id, latest_run).items() if key in stored}
    return current | dict.fromkeys(sorted(stored - current.keys()) if is_own else [])


def key_in(items: Listed, wanted: Any) -> str:
    """A key becomes part of a path, so it must be a known one. It is empty if no item is wanted."""
    return "" if wanted is None else find_key(wanted, items, "item")


def latest_of_items(whole: History, dag_id: str, keys: list[str]) -> dict[str, Json]:
    """Each one's latest run and champion. That costs several reads, so the tab asks only for those that it shows."""
    shown, is_own = shown_dags(whole, dag_id)
    dags = shown if is_own else shown - {None}
    return {
        history.item: {"run": _latest_run(history, dags), "champion": _champion(history, dags)}
        for history in map(whole.of_item, keys)
    }


def _latest_run(history: History, dags: set[str | None]) -> Json | None:
    if not (entry := next((entry for entry in history.runs(until=math.inf) if entry["dagId"] in dags), None)):
        return None
    *_, last = entry["stages"].values()
    first = next(iter(last["trials"]), None)
    best = first and {"value": first["value"], "parameters": all_parameters(first["parameters"], first["heritage"])}
    return {"date": entry["date"], "status": entry["status"], "best": best}


def _champion(history: History, dags: set[str | None]) -> Json | None:
    try:
        latest = Registry(history).latest()
    except DamagedError:  # it is not known which version stands
        return None
    if not latest.version or latest.version.dag_id not in dags:
        return None
    score = latest.score.model_dump(include={"value", "spread"})
    return score | {"version": latest.version.number, "isPinned": bool(latest.pin)}
