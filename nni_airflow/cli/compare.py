"""Show what differs between two runs: code, config, search space, inputs and results."""

import argparse
import itertools
import json
import math
from collections.abc import Iterable, Iterator

from rich.table import Table
from rich.text import Text

from nni_airflow.cli.common import (
    add_file_arguments,
    add_item_argument,
    find_history,
    find_run,
    print_json,
    print_table,
    stdout_to_stderr,
)
from nni_airflow.engine.champion.wording import format_date
from nni_airflow.engine.comparing.runs import compare_runs
from nni_airflow.engine.reading.results import as_columns
from nni_airflow.engine.stored.format import Json
from nni_airflow.errors import InputError

_PARTS = {"config": "Config", "searchSpace": "Search space", "inputs": "Inputs"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, "the sweep file, or the experiment's folder, ROOT/EXPERIMENT")
    parser.add_argument(
        "--run-id",
        metavar="ID",
        action="append",
        default=[],
        help="give it twice, the earlier first (default: the latest two)",
    )
    add_item_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(options: argparse.Namespace) -> int:
    with stdout_to_stderr():
        if not options.run_id:
            latest = itertools.islice(find_history(options, to_write=False).runs(until=math.inf), 2)
            options.run_id = [entry["runId"] for entry in latest][::-1]
        if len(options.run_id) != 2:
            raise InputError(
                f"--run-id: it takes two runs, and got {len(options.run_id)}. Write --run-id A --run-id B. "
                "`nni-airflow history` lists the runs."
            )
        comparison = compare_runs(
            *(find_run(argparse.Namespace(**vars(options) | {"run_id": id})) for id in options.run_id)
        )
    if options.json:
        print_json(comparison)
        return 0
    _print("Results", options.run_id, _results(comparison["runs"]))
    for run in (run for run in comparison["runs"] if run["contest"]):
        print(f"The contest of {run['runId']}: {run['contest']['reason']}\n")
    for part, title in _PARTS.items():
        _print(title, options.run_id, ([one["key"], *map(_text, one["values"])] for one in comparison[part]))
    _print_code(comparison["code"])
    return 0


def _results(runs: list[Json]) -> Iterator[list[str]]:
    def facts(run: Json) -> Json:
        best, contest = run["best"], run["contest"]
        found = {"date": format_date(run["date"]), "state": run["status"], "trials": run["trials"]}
        found["objective"] = f"{run['mode'] or 'measure'} {run['metric']}".removesuffix(" default")
        if best:
            found |= {"best trial": best["number"], "its score": best["value"], **as_columns(best, "parameters")}
        if contest:
            found["champion"] = f"version {contest['version']}, {contest['change']}" if contest["version"] else "none"
        if standing := contest and contest["champion"]:
            found |= {"standing champion's score": standing["value"], "standing champion's model": standing["model"]}
        if challenger := contest and contest["challenger"]:
            found |= {"challenger": f"trial {challenger['trial']}", "challenger's score": challenger["mean"]}
            found |= {f"challenger's {name}": value for name, value in as_columns(challenger, "parameters").items()}
        return found

    a, b = map(facts, runs)
    return ([name, *_told_apart(a.get(name), b.get(name))] for name in a | b)


def _told_apart(*values: object) -> list[str]:
    brief = [f"{value:.6g}" if isinstance(value, float) else _text(value) for value in values]
    return brief if len(set(brief)) > 1 or values[0] == values[1] else list(map(_text, values))


def _text(value: object) -> str:
    return "-" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _print(title: str, run_ids: list[str], rows: Iterable[list[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in (title, *run_ids):
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    if table.row_count:
        print_table(table)
    print("" if table.row_count else f"{title}: no change.\n")


def _print_code(code: Json) -> None:
    files = code["files"] or []
    names = ", ".join(f"{file['name']} is {file['change']}" for file in files)
    print(code["problem"] or f"Code: {names or 'no change'}.")
    for file in (file for file in files if file["diff"]):
        print(f"\n--- a/{file['name']}\n+++ b/{file['name']}\n{file['diff']}")
