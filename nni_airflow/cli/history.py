"""List a sweep's past runs and its champion's versions, or leave a run out of warm starts."""

import argparse
import math
from collections.abc import Iterable

from rich.table import Table
from rich.text import Text

from nni_airflow.cli.common import add_history_arguments, find_history, print_json, print_table, stdout_to_stderr
from nni_airflow.cli.steering import user
from nni_airflow.engine.champion.wording import format_date, format_score
from nni_airflow.engine.past import describe_past, set_excluded
from nni_airflow.engine.reading.wording import first_few, format_parameters
from nni_airflow.engine.stored.format import Json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_history_arguments(parser)
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--exclude", metavar="RUN_ID", help="leave that run out of later warm starts")
    change.add_argument("--include", metavar="RUN_ID", help="let an excluded run in again")


def execute(options: argparse.Namespace) -> int:
    run_id = options.include if options.exclude is None else options.exclude
    with stdout_to_stderr():
        history = find_history(options, to_write=run_id is not None)
        if run_id is not None:
            set_excluded(history, run_id, options.exclude is not None, user())
        past = describe_past(history, history.runs(until=math.inf))
    if options.json:
        print_json(past)
        return 0
    _print(
        "Runs",
        ["date", "run", "state", "metric", "best", "champion", "standing champion", ""],
        map(_run_row, past["runs"]),
    )
    versions = (_version_row(version, past["champion"]) for version in past["versions"])
    _print("Versions", ["version", "change", "date", "run", "metric", "value", "parameters", ""], versions)
    _print("Actions", ["when", "who", "what"], map(_action_row, past["actions"]))
    if items := history.items:
        print(f"Each item has a history of its own. Show one with --item, from: {first_few(items)}.")
    return 0


def _run_row(run: Json) -> list[str]:
    decision, standing = run["decision"], run["contest"] and run["contest"]["champion"]
    return [
        format_date(run["date"]),
        run["runId"],
        run["status"],
        run["metric"],
        format_score(run["best"]["value"], None) if run["best"] else "",
        f"version {decision['version']}, {decision['change']}" if decision and decision["version"] else "",
        format_score(standing["value"], standing["spread"]) if standing else "",
        "left out of warm starts" * run["isExcluded"],
    ]


def _version_row(version: Json, champion: Json | None) -> list[str]:
    remark = "" if version["output"] else "files removed"
    if champion and version["version"] == champion["version"]:
        remark = "the champion" + ", pinned" * bool(champion["pin"]) + ", retired" * champion["isRetired"]
    return [
        str(version["version"]),
        version["change"] + f" from {version['restoredFrom']}" * bool(version["restoredFrom"]),
        format_date(version["date"]),
        version["runId"],
        version["metric"] or "",
        format_score(version["value"], version["spread"]),
        format_parameters(version["parameters"]),
        remark,
    ]


def _action_row(action: Json) -> list[str]:
    subject = f"the run {action['runId']}" if "runId" in action else f"version {action['version']}"
    return [format_date(action["at"]), action["by"], f"{action['action']} {subject}"]


def _print(title: str, headings: list[str], rows: Iterable[list[str]]) -> None:
    table = Table(*headings, title=title, title_justify="left", box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    if table.row_count:
        print_table(table)
        print()
