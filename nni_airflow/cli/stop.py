"""Stop a run or one of its trials, or finish it early with the best so far."""

import argparse
import time
from contextlib import suppress

from nni_airflow.cli.common import add_run_arguments, find_run, stdout_to_stderr
from nni_airflow.cli.progress import logging_to_stderr
from nni_airflow.cli.steering import TooLateError, add_steering_arguments, steer, user
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.reading.wording import in_words
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--trial", type=int, metavar="NUMBER", help="stop only this trial")
    what.add_argument("--finish", action="store_true", help="end the search as a success, so that what follows runs")
    add_steering_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    with stdout_to_stderr(), logging_to_stderr():
        run = find_run(options)
        if options.trial is not None:
            steer(run, options, action="stopTrial", number=options.trial)
        elif options.finish:
            steer(run, options, action="finish")
        elif run.item:
            raise InputError("--item: only the whole run can be stopped. To end one item's search, add --finish.")
        else:
            with suppress(TooLateError):
                _cancel(run, options)
            release(run, f"{user()} stopped it.")  # which has nothing to do if a dispatcher has done it
            status = run.read_state().status
            outcome = "" if status == "CANCELED" else f" It had {in_words(status)} already."
            print(f"Nothing of the run {run.plan.run_id} is running now.{outcome}")
    return 0


def _cancel(run: Run, options: argparse.Namespace) -> None:
    journal = Journal(run.storage)
    if not run.is_over(journal.refresh()) and steer(run, options, action="cancel"):
        deadline = time.monotonic() + run.sweep.stop_grace_period + options.wait
        while journal.refresh().status == "RUNNING" and time.monotonic() < deadline:
            time.sleep(0.1)
