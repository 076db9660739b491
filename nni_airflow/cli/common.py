import argparse
import json
import os
import sys
from contextlib import redirect_stdout
from typing import Any

from nni_airflow.spec.loading import SweepFile
from nni_airflow.spec.references import Reference


def add_run_arguments(parser: argparse.ArgumentParser, default_run: str) -> None:
    parser.add_argument("file", metavar="FILE", help="the sweep file")
    parser.add_argument(
        "--root",
        metavar="DIR",
        help="where runs are stored (default: experimentWorkingDirectory, [nni] root, or ~/nni-experiments)",
    )
    parser.add_argument("--run-id", metavar="ID", help=f"default: {default_run}")


def root_of(options: argparse.Namespace, file: SweepFile) -> str:
    if options.root:
        return str(options.root if "://" in options.root else os.path.abspath(os.path.expanduser(options.root)))
    if file.sweep.experiment_working_directory:
        return file.sweep.experiment_working_directory
    with redirect_stdout(sys.stderr):  # importing Airflow takes seconds, and it logs to stdout
        from nni_airflow.settings import default_root

        return default_root()


def lookup(reference: Reference) -> str:
    from nni_airflow import settings

    return settings.lookup(reference)


def print_notes(file: SweepFile) -> None:
    for note in file.notes:
        print(f"Note: {note}", file=sys.stderr)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
