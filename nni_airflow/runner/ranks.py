"""Which rank is heard when several run one trial, on one machine or on several nodes."""

from __future__ import annotations

from typing import Generic, Hashable, Mapping, TypeVar

Report = TypeVar("Report")

# torchrun, Accelerate and DeepSpeed set the first two, and Lightning only the second. MPI and Slurm set the others.
# The stand-in's trial.py sends these and WORLD_SIZE with each report, and torch.distributed's rank as "torch".
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_VARIABLES = (*RANK_VARIABLES, "torch")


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
