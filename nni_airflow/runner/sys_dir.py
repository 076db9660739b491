"""A job's NNI_SYS_DIR: the folder through which NNI's file protocol passes parameters in, and metrics out."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from typing import Any

from .files import replace_file, write_at
from .host import Host

_PARAMETERS = "parameter.cfg"


class SysDir:
    """One that a job leaves as it found it serves the next, since making and deleting it outlasts a short trial."""

    def __init__(self, job: str, host: Host) -> None:
        self._host = host
        self._is_new = not host.spare_folders
        self.path = host.scratch / job if self._is_new else host.spare_folders.pop()
        self.metrics = self.path / ".nni" / "metrics"
        self.failure = self.path / "failure"  # for `Script`

    def fill(self, number: int, parameters: dict[str, Any]) -> None:
        if self._is_new:
            self.metrics.parent.mkdir(parents=True)
        write_at(self.path / _PARAMETERS, 0, record := self._record(number, parameters, 0))
        os.truncate(self.path / _PARAMETERS, len(record))  # emptying it first would make ext4 flush it

    def add_phase(self, number: int, parameters: dict[str, Any] | None, phase: int) -> None:
        replace_file(self.path / f"parameter_{phase}.cfg", self._record(number, parameters, phase))

    def give_back(self) -> None:
        with suppress(OSError):
            if sorted(os.listdir(self.path)) == [".nni", _PARAMETERS]:
                self.metrics.write_bytes(b"")  # after os.truncate, ext4 would flush the next trial's write
                self._host.spare_folders.append(self.path)
                return
        shutil.rmtree(self.path, ignore_errors=True)

    def _record(self, number: int, parameters: dict[str, Any] | None, phase: int) -> bytes:
        record = {
            "parameter_id": number,
            "parameter_source": "algorithm",
            "parameters": parameters,
            "parameter_index": phase,
        }
        return json.dumps(record).encode()
