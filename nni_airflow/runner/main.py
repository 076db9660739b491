"""`python runner.zip`: starts the runner of the folder that holds the zip, and returns.

The sweep's `env` arrives on standard input, so that secrets touch no file and no command line.
"""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path

from .lifetime import Lifetime, read_settings
from .messages import CLAIM, RUNNER_LOG, STATUS, STOP, Status
from .runner import write_status
from .system import guard, hand_off, try_lock


def main() -> None:
    folder = Path(sys.argv[0]).resolve().parent
    if sys.argv[1:2] == ["--container"]:
        from . import container

        container.main(folder, sys.argv[2])
    os.umask(os.umask(0o077) | 0o007)  # other users get no access to what we or the trials write
    piped = sys.stdin.buffer.read()
    if hand_off(piped, folder) or not _claim(folder):
        return
    os.chdir(folder.anchor)  # so that no folder of ours is in use when it is to be removed
    settings = Status("stopped", "it was released") if (folder / STOP).exists() else read_settings(folder)
    if isinstance(settings, Status):
        write_status(folder, settings)
        return
    life = Lifetime(folder, settings, json.loads(piped))
    guard(life.serve, life.conclude, folder / RUNNER_LOG)


def _claim(folder: Path) -> bool:
    """An environment has one runner, once. A second start returns when the first has shown itself."""
    claim = os.open(folder / CLAIM, os.O_RDWR | os.O_CREAT, 0o666)
    while not (folder / STATUS).exists():
        if try_lock(claim):
            return not (folder / STATUS).exists()
        time.sleep(0.02)
    return False
