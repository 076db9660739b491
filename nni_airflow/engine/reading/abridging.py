"""Fits a trial or a summary into an XCom. The journal keeps everything."""

import json
from typing import Any

from nni_airflow.engine.stored.format import Json

MAX_BYTES = 15_000
_IN_ORDER_OF_SACRIFICE = (
    "record",
    "intermediates",
    "repeats",
    "inputs",
    "pareto",
    "warnings",
    "reason",
    "candidates",
    "metrics",
    "heritage",
    "values",
    "parameters",
)
_LESS_AND_LESS = (
    (("item", "inputs", "status", "run"), ("number", "value", "parameters", "output")),
    (("item", "status"), ("number", "value", "parameters")),
    (("item", "status"), ("value",)),
)
"""The keys that an item keeps, and those that its best trial keeps."""


def abridged(document: Json) -> Json:
    """`document`, with bulky fields cut down only as far as needed. Each cut is listed under `abridged`."""
    copy: Json = json.loads(json.dumps(document))
    items = copy.pop("items", None)
    champion, stages = copy.get("champion") or {}, copy.get("stages", {}).values()
    contest = champion, *map(champion.get, ("challenger", "defender", "stored"))
    trials = [copy, copy.get("best"), *contest, *(stage["best"] for stage in stages)]
    for allowance in (10_000, 5000, 2500, 1000, 200):
        for name in _IN_ORDER_OF_SACRIFICE:
            for holder in filter(None, reversed(trials)):
                if _size(copy) > MAX_BYTES and _size(holder.get(name)) > allowance:
                    holder[name] = _shrink(holder[name], allowance)
                    holder["abridged"] = sorted({*holder.get("abridged", ()), name})
    for stage in stages:  # a long pipeline has too many trials to show, however small each is
        if _size(copy) > MAX_BYTES:
            stage["best"] = stage["best"] and {key: stage["best"][key] for key in ("number", "value")}
            stage["trials"], stage["abridged"] = {k: n for k, n in stage["trials"].items() if n}, ["best"]
    return copy if items is None else _with_items(copy, items)


def _with_items(summary: Json, items: list[Json]) -> Json:
    """Each item keeps as much as lets all of them fit. If even the least is too much, only the first ones stay."""
    if _size(whole := summary | {"items": items}) <= MAX_BYTES:
        return whole
    summary["abridged"] = sorted({*summary.get("abridged", ()), "items"})
    for keys, of_best in _LESS_AND_LESS:
        summary["items"] = [
            {key: item[key] for key in keys} | {"best": item["best"] and {key: item["best"][key] for key in of_best}}
            for item in items
        ]
        if _size(summary) <= MAX_BYTES:
            return summary
    while summary["items"] and _size(summary) > MAX_BYTES:
        del summary["items"][len(summary["items"]) * 9 // 10 :]
    return summary


def _size(value: Any) -> int:
    return len(json.dumps(value))


def _shrink(value: Any, allowance: int) -> Any:
    while _size(value) > allowance:
        if isinstance(value, dict):  # the largest entries go, which leaves the hyperparameters
            names = sorted(value, key=lambda name: _size([name, value[name]]))
            kept = set(names[: len(names) - max(len(names) // 4, 1)])
            value = {name: item for name, item in value.items() if name in kept}
        elif isinstance(value, list):  # every other one, ending with the last
            value = value[::-2][::-1] if len(value) > 1 else []
        else:
            value = value[: len(value) // 2]
    return value
