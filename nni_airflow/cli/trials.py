"""List a run's trials."""

import argparse
import json
import sys

from rich.table import Table
from rich.text import Text

from nni_airflow.cli.common import (
    add_item_argument,
    add_run_arguments,
    find_run,
    print_json,
    print_table,
    stdout_to_stderr,
)
from nni_airflow.engine.champion.wording import format_score
from nni_airflow.engine.reading.results import describe_trials
from nni_airflow.engine.reading.spreadsheet import csv_records
from nni_airflow.engine.reading.wording import format_parameters, in_one_line
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.summary import summarize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_item_argument(parser)
    parser.add_argument("--format", type=str.lower, choices=["table", "json", "csv", "nni"], default="table")


def execute(options: argparse.Namespace) -> int:
    with stdout_to_stderr():
        run = find_run(options)
        state = run.read_state()
    trials = describe_trials(state, run)
    match options.format:
        case "json":
            print_json(trials)
        case "nni":
            scored = (trial for trial in trials if trial["value"] is not None)
            print_json([_as_nni_export(trial, run) for trial in scored if trial["stage"] == run.last.name])
        case "csv":
            sys.stdout.writelines(csv_records(trials))
        case _:
            _print_table(trials, summarize(state, run))
    return 0


def _as_nni_export(trial: Json, run: Run) -> Json:
    metrics = trial["metrics"] | {"default": trial["value"]}
    return {
        "parameter": trial["parameters"],
        "value": json.dumps(metrics if len(metrics) > 1 else trial["value"]),
        "trialJobId": f"{run.plan.experiment_id}_{trial['number']}",
    }


def _print_table(trials: list[Json], summary: Json) -> None:
    table = Table("trial", "state", "value", "seconds", "parameters", box=None, pad_edge=False)
    has_stages = len({trial["stage"] for trial in trials}) > 1
    has_reasons = any(trial["reason"] for trial in trials)
    has_means = any(trial.get("spread") is not None for trial in trials)
    for heading in ["mean of its repeats"] * has_means + ["reason"] * has_reasons:
        table.add_column(heading)
    summaries = {one.get("item"): one for one in summary.get("items", [summary])}
    for trial in trials:
        best = summaries[trial.get("item")]["stages"].get(trial["stage"], {}).get("best")
        is_best = best and best["number"] == trial["number"]
        origins = ", ".join(f"{name} {number}" for name, number in trial["upstream"].items())
        cells = [
            f"{trial.get('item')} " * ("items" in summary)
            + f"{trial['stage']} " * has_stages
            + f"{trial['number']}{' (best)' if is_best else ''}",
            trial["state"],
            "" if trial["value"] is None else f"{trial['value']:.6g}",
            f"{trial['ended'] - trial['started']:.1f}" if trial["ended"] and trial["started"] else "",
            format_parameters(trial["parameters"]) + f" (from {origins})" * bool(origins),
            *(
                [format_score(trial.get("mean"), trial.get("spread")) if trial.get("spread") is not None else ""]
                if has_means
                else []
            ),
            *([format_parameters(in_one_line(trial["reason"] or ""))] if has_reasons else []),
        ]
        table.add_row(*map(Text, cells), style="bold" if is_best else None)
    print(f"{summary['run']}: {summary['status']}")
    print_table(table)
