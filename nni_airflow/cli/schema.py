"""Print the JSON Schema of sweep files, for editors."""

import argparse

from nni_airflow.cli.common import print_json
from nni_airflow.config.schema import sweep_schema


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def execute(options: argparse.Namespace) -> int:
    print_json(sweep_schema())
    return 0
