"""`python runner.zip --container ID`: the runner as a container's main process, which lasts as long as it does."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .crew import node_folder, read_status
from .lifetime import Lifetime, read_settings
from .messages import ADDRESS_VARIABLE, CLAIM, INDEX_VARIABLE, ROLE_VARIABLE, SEALED_VARIABLE, Status
from .posix import supervise
from .runner import write_status

_TERMINATION_LOG = "/dev/termination-log"  # Kubernetes shows the first 4 KB of it in the Pod's status


def main(folder: Path, identifier: str) -> NoReturn:
    os.umask(0)  # Airflow reads and removes these files, and is seldom the same user
    status = _serve(folder, identifier)
    _leave(status, exit_code=int(status.state != "stopped"))


def _leave(status: Status, exit_code: int) -> NoReturn:
    last_words = f"{status.state}: {status.reason}"
    print(last_words, file=sys.stderr)
    with suppress(OSError), open(_TERMINATION_LOG, "r+b") as log:
        log.write(last_words.encode()[:4000])
    sys.exit(exit_code)


def _serve(folder: Path, identifier: str) -> Status:
    settings = read_settings(folder)
    if isinstance(settings, Status):
        write_status(folder, settings)
        return settings
    if settings.environment != identifier:
        return Status("failed", f"{folder} belongs to the environment {settings.environment}, not to {identifier}")
    place = os.environ[ROLE_VARIABLE], int(os.environ[INDEX_VARIABLE])
    rank = [(node["role"], node["index"]) for node in settings.nodes].index(place)
    own = node_folder(folder, rank)
    own.mkdir(parents=True, exist_ok=True)
    try:
        (own / CLAIM).touch(exist_ok=False)
    except FileExistsError:
        _leave(_refuse_second_life(own), exit_code=0)  # any other would bring on a third
    given = json.loads(bytes.fromhex(os.environ.pop(SEALED_VARIABLE, "")) or '{"env": {}, "secrets": []}')
    life = Lifetime(folder, settings, given, rank, os.environ.pop(ADDRESS_VARIABLE, ""))
    return life.conclude(supervise(life.serve))


def _refuse_second_life(own: Path) -> Status:
    """A platform's own retry would report a trial's steps again. The dispatcher reruns it as a new attempt."""
    status = read_status(own)
    if not status or not status.has_ended:
        status = Status("lost", "the platform restarted its container")
        write_status(own, status)
    return status
