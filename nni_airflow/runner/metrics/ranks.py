"""Which rank's metrics count when several run one trial, and what the other ranks print."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Generic, Hashable, Iterator, Mapping, TypeVar

from ..files import read_if_present

_CHUNK_BYTES = 2**20
Report = TypeVar("Report")

# torchrun, Accelerate and DeepSpeed set the first two, and Lightning only the second. MPI and Slurm set the others.
# The stand-in's trial.py sends these and WORLD_SIZE with each report, and torch.distributed's rank as "torch".
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_VARIABLES = (*RANK_VARIABLES, "torch")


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


def rank_of(variables: Mapping[str, object], inherited: Mapping[str, str]) -> tuple[int, ...]:
    """A variable that the trial was started with says nothing of its ranks, unless a launcher has set it again."""
    is_launched = variables.get("WORLD_SIZE") != inherited.get("WORLD_SIZE") and variables.get("LOCAL_RANK") != "0"
    texts = (str(variables.get(n)) if is_launched or variables.get(n) != inherited.get(n) else "" for n in _VARIABLES)
    return tuple(int(text) if text.isdecimal() and len(text) < 10 else 0 for text in texts)


class LowestRank(Generic[Report]):
    """Reports count once. Of a kind that rank 0 never makes, those of the lowest rank that does count, at the end."""

    def __init__(self) -> None:
        self._of_rank_zero: set[Hashable] = set()
        self._held: dict[Hashable, tuple[tuple[int, ...], list[Report]]] = {}

    def hear(self, rank: tuple[int, ...], kind: Hashable, report: Report) -> bool:
        """Whether it counts at once."""
        if not any(rank):
            self._of_rank_zero.add(kind)
            return True
        if kind not in self._of_rank_zero:
            if kind not in self._held or rank < self._held[kind][0]:
                self._held[kind] = rank, []
            if rank == self._held[kind][0]:
                self._held[kind][1].append(report)
        return False

    @property
    def count(self) -> int:
        """Of the reports that it holds."""
        return sum(len(reports) for _, reports in self._held.values())

    def holds(self, kind: Hashable) -> bool:
        return kind in self._held and kind not in self._of_rank_zero

    def release(self) -> list[Report]:
        held, self._held = self._held, {}
        return [report for kind, (_, reports) in held.items() if kind not in self._of_rank_zero for report in reports]
