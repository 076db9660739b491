"""The champion as users get it: in a summary, from `load_champion`, and in the Asset event that is due for it."""

import math
from datetime import UTC, datetime

from nni_airflow.engine.champion.entries import Entry, Score, Version
from nni_airflow.engine.champion.publishing import NO_CONTEST
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.stored.addresses import address_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError

_OF_A_VERSION = (
    *("version", "promotion", "restoredFrom", "date", "runId", "parameters", "heritage"),
    *("metric", "mode", "value", "spread", "output", "upstream", "repeat", "seed", "record"),
)


def after_run(run: Run, decision: Json) -> Json:
    """The summary's `champion`: this run's contest, and the version that stands now, whichever run made it."""
    registry = Registry(run.history)
    latest, contest = registry.latest(), contest_in(decision)
    version = latest.version
    is_own = version and (version.number, version.run_id) == (decision["version"], run.plan.run_id)
    if decision["change"] != "kept" and not is_own:
        fate = f"version {version.number} stands now" if version else "the history no longer has it"
        reason = f"This run made version {decision['version']}, but {fate}."
        contest |= {"change": "kept", "promoted": False, "reason": reason}
    return contest | (_model(registry, latest, version, latest.score) if version else dict.fromkeys(_OF_A_VERSION))


def describe_version(registry: Registry, number: int | None = None) -> Json:
    """With the contest that made it. The standing one has its latest score, and a numbered one its first."""
    latest = registry.latest(despite_damage=number is not None)
    version = find_version(registry, latest, number)
    contest = contest_in(version.contest) | {"change": version.change, "promoted": version.change == "promoted"}
    return contest | _model(registry, latest, version, latest.score if number is None else version.score)


def find_version(registry: Registry, latest: Entry, number: int | None = None) -> Version:
    """Without `number`, the standing one. Raises InputError."""
    history = registry.history
    where = f"The item {history.item} of " * bool(history.item) + history.experiment
    # A champion from before the sweep had items is still there, but no run will replace it.
    if number is None and (items := history.items) and next(history.runs(math.inf), {}).get("items"):
        raise InputError(
            f"{where} has a champion for each item. Name one, as in --item {items[0]} or item={items[0]!r}."
        )
    if not latest.version and history.item:
        raise InputError(
            f"{where} has no champion. See how its runs have ended: nni-airflow history --item {history.item}."
        )
    if not latest.version:
        raise InputError(
            f"{where} has no champion. Check the experiment's name and the root, or run it with `champion: true`."
        )
    if not (version := latest.version if number is None else registry.version(number)):
        raise InputError(
            f"{where} has no version {number}. The latest is {latest.version.number}; see `nni-airflow history`."
        )
    return version


def event_extra(registry: Registry, described: Json) -> Json:
    """What the Asset's event says of a version."""
    return {key: described[key] for key in ("change", "promoted", *_OF_A_VERSION) if key != "record"} | {
        "run": address_of(registry.history.experiment, described["runId"]),
        **({"item": registry.history.item} if registry.history.item else {}),
    }


def in_iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")


def contest_in(decision: Json) -> Json:
    """The keys of a decision that users get."""
    return {key: decision.get(key, default) for key, default in NO_CONTEST.items()}


def _model(registry: Registry, latest: Entry, version: Version, score: Score) -> Json:
    storage = registry.storage

    def address(folder: str) -> str | None:
        return storage.address(folder) if latest.keeps_files_of(version) and storage.entries(folder) else None

    def located(record: Json | None) -> Json | None:
        return record and record | {"code": registry.history.of_sweep.storage.address(record["code"])}

    record = located(version.record)
    return {
        "version": version.number,
        "promotion": version.promotion,
        "restoredFrom": version.restored_from,
        "date": in_iso(version.date),
        "runId": version.run_id,
        "parameters": version.parameters,
        "heritage": version.heritage,
        **score.model_dump(include={"metric", "mode", "value", "spread"}),
        "output": address(version.output),
        "upstream": {name: address(ancestor["output"]) for name, ancestor in version.ancestors.items()},
        "repeat": version.repeat,
        "seed": version.seed,
        "record": record and record | {"upstream": {n: located(a.get("record")) for n, a in version.ancestors.items()}},
    }


def due_event(registry: Registry, announcer: str, *, own_run_id: str | None = None) -> Json | None:
    """The `extra` of the Asset event for the standing version, unless someone else has emitted that.

    A task's events count only if the task succeeds. So an announcer gets the same event again when it is retried.
    """
    if not (version := registry.latest().version):
        return None
    if version.record is None and version.change != "restored":  # format 1, whose runs announced their own
        is_due = version.run_id == own_run_id
    else:
        is_due = registry.storage.read(_mark(version.number)) in (None, announcer.encode())
    described = describe_version(registry) if is_due else None
    return event_extra(registry, described) if described and described["version"] == version.number else None


def note_announced(registry: Registry, event: Json, announcer: str) -> None:
    registry.storage.write(_mark(event["version"]), announcer.encode())


def _mark(version: int) -> str:
    return f"announced/{version:06}"
