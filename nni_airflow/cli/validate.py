"""Check a sweep file without contacting anything, and print it normalised."""

import argparse
import sys

import yaml

from nni_airflow.cli.common import print_json, print_notes
from nni_airflow.engine.support import unsupported
from nni_airflow.spec.loading import load_sweep
from nni_airflow.spec.masking import masked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the sweep file")
    parser.add_argument("--json", action="store_true", help="print JSON, unset keys included")


def execute(options: argparse.Namespace) -> int:
    file = load_sweep(options.file)
    print_notes(file)
    for problem in unsupported(file):
        print(f"Note: this file is valid, but will not run: {problem}", file=sys.stderr)
    document = masked(file.sweep)
    if options.json:
        print_json(document)
    else:
        shown = {key: value for key, value in document.items() if value not in (None, {})}
        print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, default_flow_style=None), end="")
    print(f"{file.path} is valid.", file=sys.stderr)
    return 0
