"""Write a run's Sweep tab as one page that opens offline."""

import argparse
from pathlib import Path

from nni_airflow.cli.common import add_item_argument, add_run_arguments, find_run, stdout_to_stderr
from nni_airflow.errors import InputError
from nni_airflow.web.pages import offline_page
from nni_airflow.web.run_view import RunView


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_item_argument(parser)
    parser.add_argument("--output", type=Path, required=True, metavar="PAGE.html")


def execute(options: argparse.Namespace) -> int:
    with stdout_to_stderr():
        page = offline_page(RunView(find_run(options)))
    try:
        options.output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--output: {options.output} cannot be written: {error.strerror}. Name another.") from None
    print(options.output)
    return 0
