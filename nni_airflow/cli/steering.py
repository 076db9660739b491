"""What the commands that steer a run have in common."""

import argparse
import getpass
import socket
import sys
import time
from typing import Any

from nni_airflow.cli.common import add_item_argument
from nni_airflow.engine.steering.inbox import INBOX, submit
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError, SweepError


class TooLateError(SweepError):
    pass


def add_steering_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stage", help="in a pipeline, the stage that it is for")
    add_item_argument(parser)
    parser.add_argument("--wait", type=float, default=30, metavar="SECONDS", help="for the run to answer (default: 30)")


def user() -> str:
    return f"{getpass.getuser()}@{socket.gethostname()}"


def steer(run: Run, options: argparse.Namespace, **request: Any) -> bool:
    """Returns whether the run has taken the request in. If not, it will when a dispatcher next looks."""
    journal = Journal(run.storage)
    id = submit(run, journal.refresh(), {"stage": options.stage, "item": run.item or None, **request}, user())
    deadline = time.monotonic() + options.wait
    while not (answer := journal.refresh().requests.get(id)):
        if run.is_over(journal.state):
            run.storage.remove(f"{INBOX}/{id}")
            raise TooLateError(f"The run {run.plan.run_id} has ended before it could take the request in.")
        if time.monotonic() >= deadline:
            print("No dispatcher has answered yet. The request waits for the next one.", file=sys.stderr)
            return False
        time.sleep(0.1)
    if answer.refusal:
        raise InputError(answer.refusal)
    print(f"The run {run.plan.run_id} has taken the request to {answer.words}.", file=sys.stderr)
    return True
