"""Check a sweep file without contacting anything, and print it normalised."""

import argparse
import os
import sys

import yaml
from croniter import croniter

from nni_airflow.cli.common import print_json, print_notes
from nni_airflow.config.loading import SweepFile, load_sweep
from nni_airflow.config.masking import masked
from nni_airflow.engine.planning.support import unsupported
from nni_airflow.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the sweep file")
    parser.add_argument("--json", action="store_true", help="print JSON, unset keys included")


def execute(options: argparse.Namespace) -> int:
    file = load_sweep(options.file)
    _check_schedule(file)
    print_notes(file)
    for name, path in file.sweep.resources.items():
        if isinstance(path, str) and not os.path.exists(path):
            print(f"Note: resources.{name}: {path} must exist by the time that a run starts.", file=sys.stderr)
    for problem in unsupported(file):
        print(f"Note: this file is valid, but will not run: {problem}", file=sys.stderr)
    document = masked(file.sweep)
    if options.json:
        print_json(document)
    else:
        shown = {key: value for key, value in document.items() if value not in (None, {})}
        print(
            yaml.dump(shown, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, default_flow_style=None),
            end="",
        )
    print(f"{file.path} is valid.", file=sys.stderr)
    return 0


def _check_schedule(file: SweepFile) -> None:
    schedule = file.sweep.airflow.schedule
    is_preset = schedule in ("@once", "@continuous", "@quarterly")  # Airflow's own, beside cron's
    if isinstance(schedule, str) and not is_preset and not croniter.is_valid(schedule):
        raise InputError(
            f"{file.path}: airflow.schedule: {schedule!r} is not valid. Write it like '0 3 * * *' or @daily."
        )
