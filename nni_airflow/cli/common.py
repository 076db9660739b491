import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from rich.console import Console
from rich.table import Table

from nni_airflow.config.fields import absolute_address
from nni_airflow.config.items import find_key
from nni_airflow.config.loading import SweepFile, read_sweep
from nni_airflow.config.references import Reference
from nni_airflow.engine.planning.claiming import experiments_of, is_run_of
from nni_airflow.engine.stored.addresses import address_of
from nni_airflow.engine.stored.catalogue import latest_run_in
from nni_airflow.engine.stored.history import HISTORY, READERS, History, history_in
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError, suggest
from nni_airflow.transport import open_storage


def add_file_arguments(parser: argparse.ArgumentParser, what: str = "the sweep file") -> None:
    parser.add_argument("file", metavar="FILE", help=what)
    parser.add_argument(
        "--root",
        metavar="DIR",
        help="where runs are stored (default: experimentWorkingDirectory, [nni] root, or ~/nni-experiments)",
    )


def add_run_arguments(parser: argparse.ArgumentParser, default_run: str | None = None) -> None:
    """Without `default_run`, they are for `find_run`."""
    add_file_arguments(parser, "the sweep file" if default_run else "the sweep file, or a run's folder")
    parser.add_argument("--run-id", metavar="ID", help=f"default: {default_run or 'the latest'}")


def add_item_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--item", help="with forEach, an item's value or its key")


def root_of(options: argparse.Namespace, file: SweepFile) -> str:
    if options.root:
        return absolute_address(options.root)
    if file.sweep.experiment_working_directory:
        return file.sweep.experiment_working_directory
    from nni_airflow.settings import default_root  # importing Airflow takes seconds

    return default_root()


def names_a_run(options: argparse.Namespace) -> bool:
    """A function's sweep has no file. So FILE may be a run's folder, or the one above it."""
    return "://" in options.file or os.path.isdir(options.file)


def folders_of(file: SweepFile, root: str) -> list[str]:
    """Those that hold its runs. There are several where several DAGs run a file that has no name written out."""
    return [address_of(root, name) for name in experiments_of(file, root)]


def latest_run_of(file: SweepFile, folders: list[str]) -> Run | None:
    """A copy of the owner's file, or a new owner, has the owner's runs until it has made one."""
    own = latest_run_in(folders, lambda run: is_run_of(file, run))
    if own or file.sweep.read_only_history:
        return own
    return latest_run_in(folders, lambda run: not run.sweep.read_only_history)


def find_run(options: argparse.Namespace) -> Run:
    return for_chosen_item(_find_whole_run(options), options)


def for_chosen_item(run: Run, options: argparse.Namespace) -> Run:
    item = getattr(options, "item", None)
    return run if item is None else run.for_item(find_key(item, run.items, "--item"))


def _find_whole_run(options: argparse.Namespace) -> Run:
    if not names_a_run(options):
        try:
            file = read_sweep(options.file)
        except InputError as error:
            raise InputError(f"{error}\nIn its place, you can name a run's folder: ROOT/EXPERIMENT/RUN_ID.") from None
        folders = folders_of(file, root_of(options, file))
        if options.run_id is None and (own := latest_run_of(file, folders)):
            return own
        if options.run_id is None and (other := latest_run_in(folders)):
            raise InputError(
                f"{file.path}: the runs in {other.experiment} were not made from this file: the latest is of "
                f"{other.maker}. Run the sweep first, or name a run, as in --run-id {other.plan.run_id}."
            )
        return _run_in(folders, options.run_id, "Run the sweep first, or name its root with --root.")
    storage = open_storage(address := absolute_address(options.file).rstrip("/"))
    if not (plan := Plan.read(storage)):
        return _run_in([address], options.run_id, "A run's folder is ROOT/EXPERIMENT/RUN_ID.")
    if options.run_id not in (None, plan.run_id):
        raise InputError(
            f"{address} is the run {plan.run_id!r}, but --run-id is {options.run_id!r}. "
            "Leave out --run-id, or name the folder above."
        )
    return Run(storage, plan)


def add_history_arguments(parser: argparse.ArgumentParser) -> None:
    """For `find_history`."""
    add_file_arguments(parser, "the sweep file, or the experiment's folder, ROOT/EXPERIMENT")
    add_item_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def find_history(options: argparse.Namespace, *, to_write: bool) -> History:
    if names_a_run(options):
        folders = [absolute_address(options.file).rstrip("/")]
    elif not os.path.exists(options.file):
        raise InputError(
            f"{options.file} does not exist. Give a sweep file, or an experiment's folder under the results root, "
            "such as ~/nni-experiments/NAME."
        )
    else:
        file = read_sweep(options.file)
        folders = folders_of(file, root_of(options, file))
        if to_write and file.sweep.read_only_history:
            raise InputError(f"{file.path}: readOnlyHistory: true forbids changing the history. Give its owner's file.")
    found = [folder for folder in folders if open_storage(folder).names(HISTORY)]
    if len(found) > 1:
        raise InputError(f"Several DAGs run this file. Give the folder of one as FILE: {' or '.join(found)}")
    if not found:
        raise InputError(
            f"There is no history in {' or '.join(folders)}. Run the sweep first, or name its root with --root."
        )
    history = history_in(found[0])
    return history if options.item is None else history.of_item(find_key(options.item, history.items, "--item"))


def _run_in(folders: list[str], run_id: str | None, fix: str) -> Run:
    where = " or ".join(folders)
    if run_id is None:
        if latest := latest_run_in(folders):
            return latest
    else:
        storages = (open_storage(address_of(folder, run_id)) for folder in folders)
        runs = [Run(storage, plan) for storage in storages if (plan := Plan.read(storage))]
        if len(runs) > 1:
            choices = " or ".join(run.address for run in runs)
            raise InputError(f"Several DAGs have a run {run_id!r} of this file. Give its folder as FILE: {choices}")
        if runs:
            return runs[0]
        names = (name for folder in folders for name in open_storage(folder).names(""))
        if known := [name for name in names if name not in (HISTORY, READERS)]:
            raise InputError(f"There is no run {run_id!r} in {where}. {suggest(run_id, known[-20:])}")
    raise InputError(f"There are no runs in {where}. {fix}")


def lookup(reference: Reference) -> str:
    from nni_airflow import settings

    return settings.lookup(reference)


def print_notes(file: SweepFile) -> None:
    for note in file.notes:
        print(f"Note: {note}", file=sys.stderr)
    if any(not stage.is_exhaustive and not stage.has_a_limit for stage in file.pipeline.values()):
        print(
            "Note: without maxTrialNumber or maxExperimentDuration, it runs while the tuner has more.", file=sys.stderr
        )


def print_table(table: Table) -> None:
    """Into a pipe, no line is wrapped."""
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_numeric = re.fullmatch(r"[-+.\d]+[eE][-+]?\d+|0o\d+|[yYnN]", text)  # to other parsers, if not to this
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, "|" if "\n" in text else "'" if is_numeric else None
        )


_Dumper.add_representer(str, _Dumper.represent_text)


def print_yaml(document: Any) -> None:
    print(yaml.dump(document, Dumper=_Dumper, explicit_start=True, sort_keys=False, allow_unicode=True), end="")


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Custom tuners, NNI and Airflow all print, and stdout is for the result alone."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
