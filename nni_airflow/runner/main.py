"""`python runner.zip`: starts the runner of the folder that holds the zip, and returns.

The sweep's `env` arrives on standard input, so that secrets touch no file and no command line.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from .files import read_if_present
from .messages import CLAIM, RUNNER_LOG, SETTINGS, STATUS, ProtocolError, Settings, Status, check_protocol
from .runner import Runner, write_status
from .system import guard, hand_off, try_lock
from .workspace import Workspace


def main() -> None:
    folder = Path(sys.argv[0]).resolve().parent
    piped = sys.stdin.buffer.read()
    if hand_off(piped, folder) or not _claim(folder):
        return
    os.chdir(folder.anchor)  # so that no folder of ours is in use when it is to be removed
    given = json.loads(piped)
    document = json.loads((folder / SETTINGS).read_bytes())
    try:
        check_protocol(document.get("protocol"))
    except ProtocolError as error:
        write_status(folder, Status("failed", str(error)))
        return
    settings = Settings(**document)
    scratch = Path(tempfile.mkdtemp(prefix="nni-airflow-"))
    verdict = scratch / "verdict.json"
    write_status(folder, Status("starting", "starting its runner"))

    def serve() -> None:
        runner = Runner(folder, settings, scratch, given["env"], given["secrets"])
        signal.signal(signal.SIGTERM, lambda *_: runner.end("lost", "its runner was sent SIGTERM"))
        verdict.write_text(json.dumps(vars(runner.serve())))

    def conclude(exit_code: int) -> None:
        # The end is published last, so that whoever reads it knows that nothing is left.
        status = Status(**json.loads(read_if_present(verdict) or "null") or _death(folder, exit_code))
        shutil.rmtree(scratch, ignore_errors=True)
        Workspace(folder, folder.parent.parent / settings.code, settings).remove()
        write_status(folder, status)

    guard(serve, conclude, folder / RUNNER_LOG)


def _claim(folder: Path) -> bool:
    """An environment has one runner, once. A second start returns when the first has shown itself."""
    claim = os.open(folder / CLAIM, os.O_RDWR | os.O_CREAT, 0o666)
    while not (folder / STATUS).exists():
        if try_lock(claim):
            return not (folder / STATUS).exists()
        time.sleep(0.02)
    return False


def _death(folder: Path, exit_code: int) -> dict[str, str]:
    how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
    last_words = read_if_present(folder / RUNNER_LOG)[-1000:].decode(errors="replace")
    return {"state": "lost", "reason": f"its runner {how}\n{last_words}".strip()}
