"""Give an experiment's history to another DAG, task group or sweep file, as after a rename."""

import argparse
import re

from nni_airflow.cli.common import stdout_to_stderr
from nni_airflow.config.fields import absolute_address
from nni_airflow.config.loading import read_sweep
from nni_airflow.engine.planning.claiming import claimant_of, hand_over
from nni_airflow.engine.stored.owners import Owner
from nni_airflow.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="the experiment's folder, ROOT/EXPERIMENT")
    owner = parser.add_mutually_exclusive_group(required=True)
    owner.add_argument("--to-dag", type=_airflow_id, metavar="DAG_ID", help="the DAG that is to own it")
    owner.add_argument("--to-file", metavar="FILE", help="the sweep file that is to own it, outside Airflow")
    parser.add_argument("--group", type=_airflow_id, metavar="ID", help="the sweep's task group; none for build_dag")


def execute(options: argparse.Namespace) -> int:
    if options.group and not options.to_dag:
        raise InputError("--group names a task group of a DAG. Leave it out, or use --to-dag.")
    address = absolute_address(options.folder).rstrip("/")
    if options.to_dag:
        owner = Owner(None, options.to_dag, options.group or "")
    else:
        file = read_sweep(options.to_file)
        if file.sweep.read_only_history:
            raise InputError(
                f"{file.path}: readOnlyHistory: true forbids writing the history, so with this owner nothing could. "
                "Remove the key, and hand it over again."
            )
        owner = claimant_of(file)
    with stdout_to_stderr():
        before = hand_over(address, owner)
    print(f"The history in {address} now belongs to {owner}." + f" It belonged to {before}." * bool(before))
    return 0


def _airflow_id(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an id, which has only letters, digits, '_', '.' and '-'")
    return text
