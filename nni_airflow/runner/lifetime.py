"""A runner's life as its guardian sees it, on a machine or in a container."""

from __future__ import annotations

import json
import shutil
import signal
import tempfile
from pathlib import Path
from typing import Any

from .crew import node_folder
from .files import read_if_present
from .messages import RUNNER_LOG, SETTINGS, ProtocolError, Settings, Status, check_protocol
from .runner import Runner, write_status
from .workspace import Workspace


def read_settings(folder: Path) -> Settings | Status:
    """The settings, or else the end that they amount to."""
    document = json.loads((folder / SETTINGS).read_bytes())
    try:
        check_protocol(document.get("protocol"))
    except ProtocolError as error:
        return Status("failed", str(error))
    return Settings(**document)


class Lifetime:
    def __init__(self, folder: Path, settings: Settings, given: Any, rank: int = 0, address: str = "") -> None:
        self._folder, self._settings, self._given, self._rank, self._address = folder, settings, given, rank, address
        self._own = node_folder(folder, rank)
        self._scratch = Path(tempfile.mkdtemp(prefix="nni-airflow-"))
        self._verdict = self._scratch / "verdict.json"
        # A share is slow, is common to all nodes, and may have neither links nor modes.
        parent = self._scratch if settings.nodes else folder
        self._workspace = Workspace(parent, folder.parent.parent / settings.code, settings, self._scratch)
        write_status(self._own, Status("starting", "starting its runner"))

    def serve(self) -> None:
        runner = Runner(self._folder, self._settings, self._scratch, self._workspace, self._given, self._rank)
        signal.signal(signal.SIGTERM, lambda *_: runner.end("lost", "its runner was sent SIGTERM"))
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
        return Status("lost", f"its runner {how}\n{last_words}".strip())
