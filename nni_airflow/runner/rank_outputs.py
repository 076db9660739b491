"""What ranks other than 0 print. `standin/_nni_rank_output.py` keeps it apart, so that `objective.pattern` can too."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Iterator, Mapping

from .files import read_if_present
from .ranks import RANK_VARIABLES

_CHUNK_BYTES = 2**20


def variables_for_ranks(inherited: Mapping[str, str]) -> dict[str, str]:
    """Those that make each Python of a trial find out, as it starts, whether a launcher has given it a rank."""
    before = (f"{name}={inherited.get(name, '').replace(' ', '')}" for name in RANK_VARIABLES)
    return {"NNI_AIRFLOW_RANKS": " ".join([str(os.getpid()), *before])}


class RankOutputs:
    def __init__(self, sys_dir: Path) -> None:
        self._folder = sys_dir / "ranks"
        self._offsets: dict[Path, int] = {}

    @property
    def files(self) -> list[Path]:
        """By rank."""
        names = os.listdir(self._folder) if self._folder.is_dir() else ()
        return [self._folder / name for name in sorted(filter(str.isdecimal, names), key=int)]

    def take(self, *, is_last: bool = False) -> bytes:
        """Some of what is new, in whole lines until the ranks have ended."""
        taken = b""
        for path in self.files:
            data = read_if_present(path, self._offsets.setdefault(path, 0), _CHUNK_BYTES)
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            data = data if not end and (is_last or len(data) == _CHUNK_BYTES) else data[:end]
            self._offsets[path] += len(data)
            taken += data
        return taken


def chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
