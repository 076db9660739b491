"""Check Airflow and a sweep's storage and machines, and find environments that dead runs have left."""

import argparse
import logging
from collections.abc import Iterator

from nni_airflow.cli.common import add_file_arguments, lookup, root_of, stdout_to_stderr
from nni_airflow.cli.installation import check_airflow
from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.planning.checkup import Finding, check_root, check_services, find_leftovers
from nni_airflow.engine.planning.claiming import experiments_of
from nni_airflow.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--clean", action="store_true", help="remove what dead runs have left")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="for an environment to be ready")


def execute(options: argparse.Namespace) -> int:
    logging.getLogger("nni_airflow").setLevel(logging.ERROR)  # the findings say it all
    findings, is_fine = _findings(options), True
    while True:
        with stdout_to_stderr():
            finding = next(findings, None)
        if not finding:
            return int(not is_fine)
        print(f"{'ok  ' if finding.is_fine else 'FAIL'}  {finding.subject}: {finding.text}", flush=True)
        is_fine &= finding.is_fine


def _findings(options: argparse.Namespace) -> Iterator[Finding]:
    file = load_sweep(options.file)
    root = root_of(options, file)
    yield check_airflow(root)
    yield (storage := check_root(root, file.name))
    try:
        yield from check_services(file, lookup, options.timeout, root if storage.is_fine else "")
    except InputError as error:
        yield Finding("before any machine", False, str(error))
    names = experiments_of(file, root) if storage.is_fine else []
    for leftover in (leftover for name in names for leftover in find_leftovers(root, name)):
        if isinstance(leftover, Finding):
            yield leftover
            continue
        subject = f"the run {leftover.run.plan.run_id}"
        if not options.clean:
            yield Finding(subject, False, f"{leftover}. Resume it, or close it with --clean.")
            continue
        release(leftover.run, "Its dispatcher had gone, and `doctor --clean` closed it.", "FAILED")
        state = leftover.run.read_state()
        if left := state.environments:
            yield Finding(subject, False, f"{', '.join(left)} cannot be reached. Try again when it answers.")
        else:
            removed = f"{', '.join(leftover.environments)} removed; " * bool(leftover.environments)
            yield Finding(subject, True, f"{removed}it is recorded as {state.status}")
