"""A sweep's past runs, its champion's versions, and what users have done to them, for `history` and the History tab."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress

from nni_airflow.engine.champion.describing import contest_in
from nni_airflow.engine.champion.entries import Entry, Version
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.history import RUNS_SHOWN, History
from nni_airflow.engine.stored.numbered import DamagedError
from nni_airflow.errors import InputError, suggest


def describe_past(history: History, runs: Iterable[Json]) -> Json:
    """`runs` are history entries, the latest first. Each list of the result has the latest last."""
    registry, excluded = Registry(history), history.excluded_runs()
    entries = list(itertools.islice(registry.entries(), RUNS_SHOWN))
    latest, is_known = registry.latest(despite_damage=True), False
    with suppress(DamagedError):
        is_known = bool(registry.latest().version)
    versions = {version.number: version for version in (entry.version for entry in entries) if version}
    actions = [action for entry in reversed(entries) for action in _actions_in(entry)]
    for _, record in history.latest_first(history.exclusions):
        action = "excluded" if record["isExcluded"] else "included"
        actions.append({"action": action, "runId": record["runId"], "by": record["by"], "at": record["at"]})
    # A run that is resumed may hold no contest, which does not undo the version that it has made.
    made = {version.run_id: version for _, version in sorted(versions.items()) if version.change != "restored"}
    return {
        "runs": [
            _describe_run(run, made.get(run["runId"]), run["runId"] in excluded)
            for run in itertools.islice(runs, RUNS_SHOWN)
        ][::-1],
        "versions": [_describe_version(registry, versions[number], latest) for number in sorted(versions)],
        "champion": _describe_champion(registry, latest.version, latest) if latest.version and is_known else None,
        "actions": sorted(actions, key=lambda action: action["at"]),
    }


def set_excluded(history: History, run_id: str, is_excluded: bool, by: str) -> None:
    known = [entry["runId"] for _, entry in history.run_folders()]
    if run_id not in known:
        raise InputError(f"The history has no run {run_id!r}. {suggest(run_id, known[:20])}")
    history.set_excluded(run_id, is_excluded, by)


def _describe_run(entry: Json, made: Version | None, is_excluded: bool) -> Json:
    *_, last = entry["stages"].values()
    best, decision = next(iter(last["trials"]), None), entry["champion"]
    if made:
        decision = made.contest | {"change": made.change, "version": made.number}
    return {key: entry.get(key) for key in ("runId", "dagRunId", "date", "status", "seconds", "trialSeconds")} | {
        "trials": sum(stage["count"] for stage in entry["stages"].values()),
        "metric": last["metric"],
        "mode": last["mode"],
        "best": best and {"value": best["value"], "parameters": all_parameters(best["parameters"], best["heritage"])},
        "decision": decision and {key: decision.get(key) for key in ("change", "version", "reason")},
        "contest": decision and describe_contest(decision),
        "isExcluded": is_excluded,
    }


def describe_contest(decision: Json) -> Json:
    """Its `champion` is the standing champion's score on this run's data, with the `model` that got it."""
    contest = contest_in(decision)
    is_stored = bool(decision.get("isStoredModel") and contest["stored"])
    measured = contest["stored" if is_stored else "defender"]
    # An earlier release did not record whether a last stage trains on the stored outputs, or only evaluates them.
    is_known = "isStoredModel" in decision or not contest["stored"] or contest["stored"] != measured
    model = "stored" if is_stored else "retrained" if is_known else None
    return contest | {
        "champion": measured and {"value": measured["mean"], "spread": measured["spread"], "model": model}
    }


def _describe_version(registry: Registry, version: Version, latest: Entry) -> Json:
    # Only format 1 removed files without saying so. Looking for those of every version would be slow.
    has_files = latest.keeps_files_of(version) if version.record else registry.has_files(version, latest)
    return {
        "version": version.number,
        **version.model_dump(include={"change", "restored_from", "date", "run_id", "dag_id"}),
        **version.score.model_dump(include={"metric", "mode", "value", "spread"}),
        "parameters": all_parameters(version.parameters, version.heritage),
        "output": registry.storage.address(version.output) if has_files else None,
    }


def _describe_champion(registry: Registry, version: Version, latest: Entry) -> Json:
    score = latest.score.model_dump(include={"metric", "mode", "value", "spread"})
    return _describe_version(registry, version, latest) | score | latest.model_dump(include={"pin", "is_retired"})


def _actions_in(entry: Entry) -> Iterator[Json]:
    if entry.by and (version := entry.version):
        number = version.restored_from if entry.action == "restored" else version.number
        yield {"action": entry.action, "version": number, "by": entry.by, "at": entry.at}
        if entry.action == "restored" and entry.pin and entry.pin.at == entry.restored_at:
            yield {"action": "pinned", "version": version.number, "by": entry.by, "at": entry.at}


def all_parameters(parameters: Json, heritage: Json) -> Json:
    """In a pipeline, the parameters of earlier stages are as much part of a result as its own."""
    inherited = {stage: found for stage, found in heritage.items() if found}
    return inherited | parameters if inherited else parameters
