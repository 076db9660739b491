"""Who makes runs, and so may own a history: a task group of a DAG, or outside Airflow a sweep file."""

import itertools
import operator
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from nni_airflow.config.masking import public_checksum


@dataclass(frozen=True)
class Owner:
    file: str | None
    """Where its sweep file was last seen. This identifies only an owner that is no DAG."""
    dag_id: str | None = None
    group_id: str | None = ""
    """Empty for the tasks of `build_dag`, and None where the runs that would tell are deleted."""
    checksum: int | None = None
    """Of the file's text, by which it is known again after a move."""
    asset: str | None = None
    """The Asset that its file has written out."""

    @classmethod
    def of_file(cls, path: Path, dag_id: str | None = None, group_id: str = "", asset: str | None = None) -> Self:
        return cls(str(path), dag_id, group_id, public_checksum(path), asset)

    def __str__(self) -> str:
        if not self.dag_id:
            return f"the sweep file {self.file}"
        return f"the task group {self.group_id} of " * bool(self.group_id) + f"the DAG {self.dag_id}"

    @property
    def label(self) -> str:
        """Tells it from the others that have its default name, which has the file's own folder already."""
        if self.dag_id:
            return ".".join(filter(None, [self.dag_id, self.group_id]))
        return Path(self.file or "").parent.parent.name or "file"

    def is_now(self, later: "Owner") -> bool:
        if self.dag_id or later.dag_id:
            is_same_group = self.group_id == later.group_id or None in (self.group_id, later.group_id)
            return self.dag_id == later.dag_id and is_same_group
        return self.has_file_of(later)

    def has_file_of(self, later: "Owner") -> bool:
        """Whether that is the same file, or this one is gone and may have moved there."""
        if not self.file or not later.file:
            return False
        old, new = Path(self.file), Path(later.file)
        if os.path.realpath(old) == os.path.realpath(new):
            return True
        # Where a project with several sweep files has moved, each is the one that has kept most of its path.
        endings = (old.parts[-length:] for length in range(_common_ending(old, new) + 1, len(old.parts)))
        rivals = (folder.joinpath(*ending) for ending in endings for folder in new.parents)
        return _is_gone(old) and os.path.isfile(new) and not any(map(os.path.isfile, rivals))

    def resembles(self, later: "Owner") -> bool:
        """Whether the two files share more than a default name does: their text, or one more folder."""
        if not self.file or not later.file:
            return False
        return self.checksum in (None, later.checksum) or _common_ending(Path(self.file), Path(later.file)) > 2


@dataclass(frozen=True)
class Ownership:
    owner: Owner
    former: list[Owner] = field(default_factory=list)
    """Those that it has taken the history over from, with their runs."""
    foreign: list[int] = field(default_factory=list)
    """The entries that other sweeps made in the champion's registry, before an owner was recorded."""

    def covers(self, maker: Owner) -> bool:
        return any(map(maker.is_now, [self.owner, *self.former]))

    def passed_to(self, owner: Owner) -> "Ownership":
        is_same = self.owner.is_now(owner) if owner.dag_id else not self.owner.dag_id and self.owner.file == owner.file
        return Ownership(owner, self.former if is_same else [*self.former, self.owner], self.foreign)


def group_of(plan_task_id: str) -> str:
    return plan_task_id.rpartition(".")[0]


def _common_ending(one: Path, other: Path) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, reversed(one.parts), reversed(other.parts))))


def _is_gone(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:  # in another user's folder, it may well be there
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
