"""The version of all that is stored, and the one step through which it is read, which brings older formats up to it.

A migration works on plain JSON, and imports no model, so that later changes to the models leave its meaning alone.
"""

from collections.abc import Callable
from typing import Any, Literal

from nni_airflow.errors import SweepError

Json = dict[str, Any]

FORMAT = 2
"""Raised with any addition, so that an older release refuses it by its version, and does not take it for damage."""
Kind = Literal["plan", "baseline", "batch", "history entry", "champion", "owner", "exclusion", "request"]


def migrated(document: Json, kind: Kind, address: Callable[[], str]) -> Json:
    """`document` in today's format, without its version. Raises KeyError or TypeError if it is damaged."""
    version = document["format"]
    if version > FORMAT:
        raise SweepError(
            f"{address()} has format version {version}, but this nni-airflow reads version {FORMAT}. "
            "Upgrade nni-airflow."
        )
    for old in range(version, FORMAT):
        if migrate := _FROM_VERSION[old].get(kind):
            migrate(document)
    del document["format"]
    return document


def _plan_1(plan: Json) -> None:
    """Writes out what format 1 took for granted, so that the run means today what it meant then."""
    top = plan["sweep"]
    for block in top["stages"].values():
        _state_directions_1(block, top)
    for block in (top, *top["stages"].values()):
        tuner, assessor = block.get("tuner") or top["tuner"], block.get("assessor")
        if block.get("searchSpace") and not (tuner and tuner.get("className")):
            block["searchSpace"] = _space_1(block["searchSpace"])
        if assessor and assessor.get("name") == "Curvefitting":
            arguments = assessor["classArgs"]
            arguments |= {"threshold": 1} if float(arguments.get("threshold", 0)) > 1 else {}


def _state_directions_1(block: Json, top: Json) -> None:
    """A stage that stated no direction had a default, and did not look at the rest of the file."""
    seen = top | block
    has_space, tuner = bool(seen["searchSpace"]), seen["tuner"] or {}
    assessor = (seen if has_space else block).get("assessor") or {}
    if objectives := seen.get("objective"):
        modes = [has_space and _mode_1(tuner), *[None] * len(objectives)]
        block["objective"] = [
            objective | {"mode": objective.get("mode") or mode or "maximize"}
            for objective, mode in zip(objectives, modes, strict=False)
        ]
        return
    name = (tuner.get("name") or tuner.get("className")) if has_space else None
    is_blind = name in (None, "Random", "GridSearch", "Batch", "Sobol")
    default = "minimize" if name in ("TPE", "Anneal") else "maximize"
    block["objective"] = [{"mode": _mode_1(tuner) or (is_blind and _mode_1(assessor)) or default}]
    if assessor.get("name") and not _mode_1(assessor):
        block["assessor"] = assessor | {"classArgs": assessor.get("classArgs", {}) | {"optimize_mode": "maximize"}}


def _mode_1(algorithm: Json) -> str | None:
    mode = str(algorithm.get("classArgs", {}).get("optimize_mode")).strip().lower()
    return mode if mode in ("maximize", "minimize") else None


def _space_1(space: Any) -> Any:
    """Format 1 sampled only what stood right beside a `_name`. Whatever else looks like a parameter was a constant."""
    return {name: _parameter_1(spec) for name, spec in space.items()} if isinstance(space, dict) else space


def _parameter_1(spec: Any) -> Any:
    if isinstance(spec, list):
        return list(map(_option_1, spec))
    if not isinstance(spec, dict):
        return spec
    return {key: _parameter_1(value) if key.lower() == "_value" else value for key, value in spec.items()}


def _option_1(option: Any) -> Any:
    if not isinstance(option, dict) or "_name" not in option:
        return _constant_1(option)
    return {name: _parameter_1(spec) if _is_typed(spec) else _constant_1(spec) for name, spec in option.items()}


def _constant_1(value: Any) -> Any:
    return {"_type": "constant", "_value": value} if _holds_typed(value) else value


def _holds_typed(value: Any) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return _is_typed(value) or any(map(_holds_typed, children))


def _is_typed(value: Any) -> bool:
    return isinstance(value, dict) and any(key.lower() in ("_type", "_value") for key in value)


def _batch_1(batch: Json) -> None:
    for record in batch["records"]:
        if "stage" in record:  # each stage had one search
            record["search"] = record.pop("stage")
        if record["type"] == "Amended" and record["key"] == "search_space":
            record["was"], record["value"] = _space_1(record["was"]), _space_1(record["value"])
        elif record["type"] == "CardsSeen":
            record |= {"type": "GpusSeen", "gpus": record.pop("cards")}
        elif record["type"] == "Decided":
            _decision_1(record["champion"])
        elif record["type"] == "Offered" and record["search"] == "champion":
            for variant in record["variants"]:
                variant["entry"] = variant.pop("promotions")
                del variant["standing"]


def _decision_1(decision: Json) -> None:
    change = "promoted" if decision["promoted"] else "kept"
    decision |= {"change": change, "version": decision["promotion"], "stored": None}


def _champion_1(champion: Json) -> None:
    """Each promotion becomes a version, and an entry of the registry. Only its run's history entry has its metric."""
    old = {key: champion.pop(key) for key in list(champion) if key != "format"}
    number, score = old["promotion"], {"value": old["value"], "spread": old["spread"]}
    same = ("promotion", "runId", "dagId", "date", "parameters", "heritage", "ancestors", "repeat", "seed")
    version = {"number": number, "change": "promoted", "folder": old["contest"], "score": score}
    champion["version"] = version | {key: old[key] for key in same}
    champion |= {"action": "promoted", "score": score, "versions": number, "promotions": number}


def _history_entry_1(entry: Json) -> None:
    """Its trials were in the order of their scores alone, also where Hyperband or BOHB gave them unequal budgets."""
    if entry["champion"]:
        _decision_1(entry["champion"])
    for stage in entry["stages"].values():
        trials = stage["trials"]
        budgets = [
            isinstance(trial["parameters"], dict) and trial["parameters"].get("TRIAL_BUDGET") for trial in trials
        ]
        if all(type(budget) in (int, float) for budget in budgets):
            trials.sort(key=lambda trial: -trial["parameters"]["TRIAL_BUDGET"])


_FROM_VERSION: dict[int, dict[Kind, Callable[[Json], None]]] = {
    1: {"plan": _plan_1, "batch": _batch_1, "history entry": _history_entry_1, "champion": _champion_1},
}
