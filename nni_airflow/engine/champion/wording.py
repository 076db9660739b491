"""The champion in words, for logs and the terminal."""

from datetime import UTC, datetime

from nni_airflow.engine.champion.entries import Entry
from nni_airflow.engine.reading.wording import format_parameters
from nni_airflow.engine.stored.format import Json


def contest_lines(champion: Json) -> list[str]:
    """For a summary's `champion`."""
    outcome = f"version {champion['version']}, {champion['change']}" if champion["version"] else "none"
    lines = [f"Champion: {outcome}. {champion['reason']}"]
    contenders = [(f"Trial {candidate['trial']}", candidate) for candidate in champion["candidates"]]
    if champion["defender"] and champion["defender"] != champion["stored"]:
        contenders.append(("The champion's settings", champion["defender"]))
    if champion["stored"]:
        contenders.append(("The champion's settings on its stored upstream outputs", champion["stored"]))
    for name, contender in contenders:
        score = "failed" if contender["mean"] is None else format_score(contender["mean"], contender["spread"])
        parameters = format_parameters(contender["parameters"])
        lines.append(f"  {name}: {score}" + f" ({parameters})" * bool(parameters))
    if champion["output"]:
        origin = f"trial {champion['repeat']} of the stage champion in the run {champion['runId']}"
        lines.append(f"Its output, from {origin}: {champion['output']}")
    return lines + upstream_lines(champion)


def version_lines(champion: Json) -> list[str]:
    """For what `load_champion` gives."""
    heritage = {stage: parameters for stage, parameters in champion["heritage"].items() if parameters}
    unit = f" ({champion['metric']}, to {champion['mode']})" * bool(champion["metric"])
    lines = [
        f"Version {champion['version']}, {champion['change']}. {champion['reason'] or ''}".strip(),
        f"Value: {format_score(champion['value'], champion['spread'])}{unit}",
        f"Parameters: {format_parameters(champion['parameters'], width=2000) or 'none'}",
        *(f"Parameters of {stage}: {format_parameters(found, width=2000)}" for stage, found in heritage.items()),
        f"Trained by the run {champion['runId']}, for {champion['date']}, with the seed {champion['seed']}",
        f"Its output: {champion['output'] or 'removed'}",
        *upstream_lines(champion),
    ]
    if record := champion["record"]:
        changes = " with uncommitted changes" * bool(record["hasUncommittedChanges"])
        lines.append(
            f"Its code: {record['code']}" + f", from the commit {record['commit']}{changes}" * bool(record["commit"])
        )
        if record["python"]:
            lines.append(f"Python {record['python']}, with {len(record['packages'])} packages that --json lists")
    return lines


def hold_lines(latest: Entry) -> list[str]:
    if latest.pin:
        return [f"{latest.pin.by} pinned it on {format_date(latest.pin.at)}. No run replaces it until --unpin."]
    return ["It is retired: the next run's best challenger replaces it."] * latest.is_retired


def format_date(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M} UTC"


def upstream_lines(champion: Json) -> list[str]:
    return [f"Its output of {stage}: {output}" for stage, output in (champion["upstream"] or {}).items() if output]


def format_score(value: float | None, spread: float | None) -> str:
    return "not measured" if value is None else f"{value:.6g}" + (f" ± {spread:.2g}" if spread is not None else "")
