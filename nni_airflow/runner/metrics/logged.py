"""Follows the files in which a trial logs its metrics, for `objective.file` and `objective.tensorboard`."""

from __future__ import annotations

import glob
import itertools
import math
import os
import time
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterator, Sequence

from ..files import read_if_present
from .reports import ReportError, UnfairError
from .tables import Row, TableError, names_in, rows_of
from .tensorboard import EventFile

LARGEST_TABLE = 2**27
_MOST_OTHER_METRICS = 50
_REST_PER_WORK = 20  # a table is read whole when it changes, and that may take a twentieth of a core
_EVENT_FILES = "*tfevents*"
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_MOST_FILES_DESCRIBED, _MOST_NAMES = 10, 30


class _Table:
    """A script may append to it, or write it anew with the same first rows, as Lightning does, or with others."""

    def __init__(self, path: Path, metric: str, *, was_there: bool) -> None:
        self._path, self._metric = path, metric
        self._mark = (_mark_of(path.stat()), False) if was_there else None
        self._old = self._read() if was_there else b""
        self._is_written = not was_there
        self._heard: list[int] = []
        self.last: Row | None = None

    def take(self, *, is_whole: bool) -> list[Row]:
        mark, before = (_mark_of(status := self._path.stat()), is_whole), self._mark
        if before and mark[0] != before[0]:
            # `touch` gives a file equal times of access and of change, which writing it anew does not.
            self._is_written |= mark[0][:2] != before[0][:2] or status.st_atime_ns != status.st_mtime_ns
        self._mark = mark
        if not self._is_written or mark == before:
            return []
        data = self._read()
        rows = list(rows_of(data, self._metric, is_whole=is_whole))
        del rows[: self._count_old(data, rows)]
        self.last = rows[-1] if rows else None
        digests = [hash(repr((row[self._metric], row.get("step")))) for row in rows]
        known = sum(1 for _ in itertools.takewhile(bool, map(int.__eq__, digests, self._heard)))
        self._heard = digests if rows[known:] else self._heard  # it is shorter while it is being written anew
        return rows[known:]

    def _count_old(self, data: bytes, rows: list[Row]) -> int:
        """How many of `rows` were there before the trial. None, if it has written the file anew."""
        old: list[Row] = []
        with suppress(TableError):
            old += rows_of(self._old, self._metric, is_whole=True)
        is_appended = data != self._old and data.startswith(self._old)
        return len(old) * (is_appended or (len(rows) > len(old) and repr(rows[: len(old)]) == repr(old)))

    def _read(self) -> bytes:
        if len(data := read_if_present(self._path, 0, LARGEST_TABLE + 1)) > LARGEST_TABLE:
            raise TableError(f"is larger than the limit of {LARGEST_TABLE // 2**20} MB. Log less often")
        return data


class _Events:
    def __init__(self, path: Path, metric: str, *, was_there: bool) -> None:
        self._file, self._metric = EventFile(path, path.stat().st_size * was_there), metric
        self.last: Row | None = None

    def take(self, *, is_whole: bool) -> list[Row]:
        rows = [{one.tag: one.value, "step": one.step} for one in self._file.read() if one.tag == self._metric]
        self.last = rows[-1] if rows else self.last
        return rows


class _Source:
    """The files that one metric may be in."""

    def __init__(self, metric: str, kind: str, path: str, folders: Sequence[Path]) -> None:
        self.metric, self._kind, self._path, self._folders = metric, kind, path, folders
        self._reader = _Table if kind == "file" else _Events
        self._files: dict[Path, _Table | _Events] = {}
        for file in self._matches():
            with suppress(OSError, TableError):
                self._files[file] = self._reader(file, metric, was_there=True)

    def take(self, *, is_whole: bool) -> Iterator[Row]:
        for file in self._matches():
            try:
                if file not in self._files:
                    self._files[file] = self._reader(file, self.metric, was_there=False)
                if rows := self._files[file].take(is_whole=is_whole):
                    self._check_is_its_own(file)
                yield from rows
            except FileNotFoundError:  # it is being replaced
                continue
            except TableError as error:
                raise UnfairError(f"wrote {self._name_of(file)}, which {error}") from None

    def result(self) -> Row:
        lasts = {file: reader.last for file, reader in sorted(self._files.items()) if reader.last and file.exists()}
        # The event files of one folder are one run, and their names begin with their times.
        by_place = {file if self._kind == "file" else file.parent: row for file, row in lasts.items()}
        if len({repr(row[self.metric]) for row in by_place.values()}) > 1:
            places = " and ".join(map(self._name_of, list(by_place)[:2]))
            raise UnfairError(f"logged {self.metric!r} in both {places}. Name only one in objective.{self._kind}")
        return next(iter(by_place.values()), {})

    def _matches(self) -> list[Path]:
        patterns = {self._path, glob.escape(self._path)}
        if self._kind != "file":
            patterns = {os.path.join(pattern, "**", _EVENT_FILES) for pattern in patterns}
        full = (os.path.join(glob.escape(str(folder)), pattern) for folder in self._folders for pattern in patterns)
        found = {Path(path) for pattern in full for path in glob.glob(pattern, recursive=True)}
        return sorted(path for path in found if path.is_file())

    def _check_is_its_own(self, file: Path) -> None:
        if not any(folder.resolve() in file.resolve().parents for folder in self._folders):
            raise UnfairError(
                f"has {self._name_of(file)} in common with other trials, so its metrics cannot be told from theirs. "
                "Take it out of sharedPaths"
            )

    def _name_of(self, path: Path) -> str:
        folder = next(folder for folder in self._folders if folder in (path, *path.parents))
        return path.relative_to(folder).as_posix()


class LoggedMetrics:
    """It is made before the trial starts, so that it knows which files were there already."""

    def __init__(self, sources: Sequence[Sequence[str]], folders: Sequence[Path], mask: Callable[[str], str]) -> None:
        """`sources` are a `Start`'s `metric_files`, and `folders` the trial's working folder and its output."""
        self._sources = [_Source(metric, kind, path, folders) for metric, kind, path in sources]
        self._mask = mask
        self._rows: deque[Row] = deque()
        self._next_look = 0.0
        self._is_closed = False

    def take(self) -> list[Row]:
        """Some of the new rows. Those of the first metric are the intermediates."""
        if self._sources and not self._rows and not self._is_closed and time.monotonic() >= self._next_look:
            began = time.thread_time()
            self._look(is_whole=False)
            self._next_look = time.monotonic() + (time.thread_time() - began) * _REST_PER_WORK
        return [self._rows.popleft() for _ in range(min(len(self._rows), 1000))]

    def close(self, *, has_succeeded: bool) -> None:
        """A trial that has failed or was stopped may have left half a row."""
        self._is_closed = True
        self._look(is_whole=has_succeeded)

    def result(self) -> Row:
        """Each metric from its own last row, with the other numbers of those rows."""
        rows = {source.metric: self._cleaned(row) for source in self._sources if (row := source.result())}
        others = {name: value for row in reversed(rows.values()) for name, value in row.items()}
        return {**others, **{metric: next(iter(row.values())) for metric, row in rows.items()}}

    def _look(self, *, is_whole: bool) -> None:
        try:
            for position, source in enumerate(self._sources):
                rows = list(source.take(is_whole=is_whole))
                self._rows += map(self._cleaned, () if position else rows)
        except ReportError as error:
            raise type(error)(self._mask(str(error))) from None
        except OSError as error:
            raise ReportError(f"has a file of metrics that cannot be read: {error}") from None

    def _cleaned(self, row: Row) -> Row:
        """As strict JSON, without secrets. A row's first entry is its metric."""
        kept = [*list(row.items())[: _MOST_OTHER_METRICS + 1], *([("step", row["step"])] if "step" in row else [])]
        return {self._mask(name): value if abs(value) < math.inf else str(value) for name, value in kept}


def describe_files(folder: Path, mask: Callable[[str], str]) -> dict[str, list[str]]:
    """For the reason of a trial that gave no score: the first files in `folder`, each with the metrics that it has."""
    found: dict[str, list[str]] = defaultdict(list)
    with suppress(OSError):
        for path in itertools.islice((path for path in folder.rglob("[!.]*") if path.is_file()), 200):
            name = path.relative_to(folder)
            if path.match(_EVENT_FILES):
                tags = (scalar.tag for scalar in itertools.islice(EventFile(path).read(), 1000))
                found[f"{name.parent.as_posix()}/"] += dict.fromkeys(tags)
            else:
                is_table = path.suffix.lower() in _TABLES
                found[name.as_posix()] = names_in(read_if_present(path, 0, 2**16)) if is_table else []
    in_order = sorted(found.items(), key=lambda entry: (not entry[1], entry[0]))[:_MOST_FILES_DESCRIBED]
    return {mask(name): [mask(metric)[:80] for metric in metrics[:_MOST_NAMES]] for name, metrics in in_order}


def _mark_of(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
