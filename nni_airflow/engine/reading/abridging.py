"""Fits a trial or a summary into an XCom. The journal keeps everything."""

import json
from typing import Any

from nni_airflow.engine.stored.format import Json

MAX_BYTES = 15_000
_IN_ORDER_OF_SACRIFICE = (
    "record",
    "intermediates",
    "pareto",
    "warnings",
    "reason",
    "candidates",
    "metrics",
    "heritage",
    "values",
    "parameters",
)


def abridged(document: Json) -> Json:
    """`document`, with bulky fields cut down only as far as needed. Each cut is listed under `abridged`."""
    copy: Json = json.loads(json.dumps(document))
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
    return copy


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
