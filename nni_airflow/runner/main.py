"""`python runner.zip`: starts the runner of the folder that holds the zip, and returns.

The sweep's `env` arrives on standard input, so that secrets touch no file and no command line. With
`--node FOLDER` it is a node's main process instead, lasts as long as the runner, and reads `env` from a variable.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import stat
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .files import read_if_present
from .folders.workspace import Workspace
from .messages import (
    ADDRESS_VARIABLE,
    CLAIM,
    ENCODED_VARIABLES,
    INDEX_VARIABLE,
    ROLE_VARIABLE,
    RUNNER_LOG,
    SETTINGS,
    STATUS,
    STOP,
    ProtocolError,
    RunnerState,
    Settings,
    Status,
    check_protocol,
)
from .nodes import node_folder, read_status
from .runner import Runner, write_status
from .signing import ForgeryError, Signer
from .system.current import guard, hand_off, on_sigterm, try_lock

_TERMINATION_LOG = "/dev/termination-log"  # Kubernetes shows the first 4 KB of it in the Pod's status


def main() -> None:
    folder = Path(sys.argv[0]).resolve().parent
    os.umask(os.umask(0o077) | 0o007)  # other users get no access to what we or the trials write
    if sys.argv[1:2] == ["--node"]:
        status, exit_code = _serve_on_a_node(Path(sys.argv[2]).resolve())
        shutil.rmtree(folder, ignore_errors=True)  # the private copy of the zip, which `boot_script` has made
        _leave(status, exit_code)
    piped = sys.stdin.buffer.read()
    if hand_off(piped, folder) or not _claim(folder):
        return
    os.chdir(folder.anchor)  # so that no folder of ours is in use when it is to be removed
    settings = Status(RunnerState.STOPPED, "it was released") if (folder / STOP).exists() else read_settings(folder)
    if isinstance(settings, Status):
        write_status(folder, settings)
        return
    life = Supervisor(folder, settings, json.loads(piped))
    guard(life.serve, life.conclude, folder / RUNNER_LOG)


def read_settings(folder: Path, signer: Signer | None = None) -> Settings | Status:
    """The settings, or else the end that they amount to."""
    data = (folder / SETTINGS).read_bytes()
    try:
        document = json.loads(signer.verify(SETTINGS, data) if signer else data)
        check_protocol(document.get("protocol"))
    except (ProtocolError, ForgeryError) as error:
        return Status(RunnerState.FAILED, str(error))
    return Settings(**document)


class Supervisor:
    """Runs the runner in a child process, and publishes its end once nothing of it is left."""

    def __init__(self, folder: Path, settings: Settings, given: Any, rank: int = 0, address: str = "") -> None:
        self._folder, self._settings, self._given, self._rank, self._address = folder, settings, given, rank, address
        self._own = node_folder(folder, rank)
        self._scratch = Path(tempfile.mkdtemp(prefix="nni-airflow-"))
        self._verdict = self._scratch / "verdict.json"
        # A share is slow, is common to all nodes, and may have neither links nor modes.
        parent = self._scratch if settings.nodes else folder
        signer = Signer(given["key"], "any") if settings.signs_written_files else None  # other environments read them
        self._workspace = Workspace(parent, folder.parent.parent / settings.code, settings, self._scratch, signer)
        write_status(self._own, Status(RunnerState.STARTING, "starting its runner"))

    def serve(self) -> None:
        runner = Runner(self._folder, self._settings, self._scratch, self._workspace, self._given, self._rank)
        on_sigterm(
            lambda: runner.end(RunnerState.LOST, "its runner was sent SIGTERM"), is_a_node=bool(self._settings.nodes)
        )
        self._verdict.write_text(json.dumps(vars(runner.serve(self._address))))

    def conclude(self, exit_code: int) -> Status:
        # The end is published last, so that whoever reads it knows that nothing is left.
        verdict = read_if_present(self._verdict)
        status = Status(**json.loads(verdict)) if verdict else self._death(exit_code)
        self._workspace.remove()
        shutil.rmtree(self._scratch, ignore_errors=True)
        write_status(self._own, status)
        return status

    def _death(self, exit_code: int) -> Status:
        how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
        last_words = read_if_present(self._own / RUNNER_LOG)[-1000:].decode(errors="replace")
        return Status(RunnerState.LOST, f"its runner {how}\n{last_words}".strip())


def _claim(folder: Path) -> bool:
    """An environment has one runner, once. A second start returns when the first has shown itself."""
    claim = os.open(folder / CLAIM, os.O_RDWR | os.O_CREAT, 0o666)
    while not (folder / STATUS).exists():
        if try_lock(claim):
            return not (folder / STATUS).exists()
        time.sleep(0.02)
    return False


def _leave(status: Status, exit_code: int) -> NoReturn:
    last_words = f"{status.state}: {status.reason}"
    print(last_words, file=sys.stderr)
    with suppress(OSError), open(_TERMINATION_LOG, "r+b") as log:
        log.write(last_words.encode()[:4000])
    sys.exit(exit_code)


def _serve_on_a_node(folder: Path) -> tuple[Status, int]:
    """How it has ended, and the exit code for that."""
    from .system.posix import supervise  # Windows cannot import it

    if folder.stat().st_mode & stat.S_IWOTH:
        os.umask(0)  # Airflow may be another user, and reads and removes these files
    given = {"env": {}, "secrets": [], "key": ""}
    given.update(json.loads(bytes.fromhex(os.environ.pop(ENCODED_VARIABLES, "")) or "{}"))
    settings = read_settings(folder, Signer(str(given["key"]), folder.name))
    if isinstance(settings, Status):
        write_status(folder, settings)
        return settings, 1
    place = os.environ[ROLE_VARIABLE], int(os.environ[INDEX_VARIABLE])
    rank = [(node["role"], node["index"]) for node in settings.nodes].index(place)
    own = node_folder(folder, rank)
    own.mkdir(parents=True, exist_ok=True)
    try:
        (own / CLAIM).touch(exist_ok=False)
    except FileExistsError:
        return _refuse_second_life(own), 0  # any other code would bring on a third
    life = Supervisor(folder, settings, given, rank, os.environ.pop(ADDRESS_VARIABLE, socket.gethostname()))
    status = life.conclude(supervise(life.serve))
    return status, int(status.state != RunnerState.STOPPED)


def _refuse_second_life(own: Path) -> Status:
    """A platform's own retry would report a trial's steps again. The dispatcher reruns it as a new attempt."""
    status = read_status(own)
    if not status or not status.has_ended:
        status = Status(RunnerState.LOST, "the platform restarted its container")
        write_status(own, status)
    return status
