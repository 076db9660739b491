"""Where the command line and the web tab leave requests, since only the dispatcher writes the journal."""

import functools
import json
import logging
import secrets
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from nni_airflow.config.requests import Request, parse_request
from nni_airflow.engine.steering.validation import check
from nni_airflow.engine.stored.format import FORMAT, migrated
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.errors import InputError, SweepError
from nni_airflow.runner.codec import to_line

log = logging.getLogger(__name__)

INBOX = "inbox"
MAX_PENDING = 100


class Submission(NamedTuple):
    id: str
    by: str
    request: Request


def submit(run: Run, state: State, document: Any, by: str) -> str:
    """Returns the request's id. What can be seen to be wrong with it is refused at once."""
    request = parse_request(document)
    if run.is_over(state):
        raise InputError(
            "The run has ended. To go on, raise its limits, and clear its plan task or use `run --resume`."
        )
    check(run, state, request)
    if len(run.storage.names(INBOX)) >= MAX_PENDING:
        raise InputError(f"{MAX_PENDING} requests are waiting already. See whether the dispatch task is running.")
    id = f"{time.time_ns()}-{secrets.token_hex(2)}"
    run.storage.write(
        f"{INBOX}/{id}", to_line({"format": FORMAT, "by": by, "request": request.model_dump(mode="json")})
    )
    return id


def unanswered(run: Run, state: State) -> list[str]:
    return [id for id in run.storage.names(INBOX) if id not in state.requests]


def read_submissions(run: Run, state: State) -> Iterator[Submission]:
    for id in unanswered(run, state):
        try:
            stored = json.loads(run.storage.read(f"{INBOX}/{id}") or "{}")
            document = migrated(stored, "request", functools.partial(run.storage.address, f"{INBOX}/{id}"))
            yield Submission(id, str(document["by"]), parse_request(document["request"]))
        except (ValueError, KeyError, TypeError, SweepError) as error:
            log.warning("The request %s cannot be read, and is dropped: %s", id, error)
            run.storage.remove(f"{INBOX}/{id}")
