"""Finds the files that have changed since a stage began."""

import os
import re
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from nni_airflow.engine.planning import incidental
from nni_airflow.engine.planning.baseline import Baseline, DraftInputs
from nni_airflow.engine.planning.mentions import Mentions
from nni_airflow.engine.planning.versions import describe_change, differences, is_source, listing_path
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.errors import SweepError


class Changes:
    """What differs between an existing run and today's files. Each is in words, such as `data/a.csv is edited`."""

    def __init__(self, old: Run, state: State, inputs: DraftInputs, staging: Path) -> None:
        self._old, self._state, self._inputs, self._staging = old, state, inputs, staging
        self._folders = [Path(folder) for folder in sorted(inputs.draft.plan.code)]
        self._opened: dict[str, zipfile.ZipFile | None] = {}
        self._baselines: dict[str, Baseline] = {}

    def close(self) -> None:
        for archive in filter(None, self._opened.values()):
            archive.close()

    def standing(self, stage: str) -> Baseline:
        """The baseline that an unchanged stage goes on with."""
        stored = Baseline.read(self._old, stage)
        return stored or replace(self._inputs.baseline(stage), archives=self._baseline(stage).archives)

    def in_code(self, stage: str) -> list[str] | None:
        """None if it has changed, and the run no longer has the listing that would tell how."""
        old, new = self._old.code_version(stage), self._inputs.draft.code_version(stage)
        if old == new:
            return []
        if (before := self._old.storage.read(listing_path(old))) is None:
            return None
        found = differences(before, (self._staging / listing_path(new)).read_bytes())
        return [words for name, words in found.items() if not self._is_harmless(stage, name)]

    def in_modules(self, stage: str) -> list[str]:
        baseline, now = self._baseline(stage), self._inputs.modules[stage]
        names = (name for name in sorted({*baseline.modules, *now}) if baseline.modules.get(name) != now.get(name))
        is_listed = Baseline.read(self._old, stage) is not None
        return [
            describe_change(name, name in baseline.modules or not is_listed, name in now)
            for name in names
            if is_listed or _changed_at(self._path(name)) > (baseline.unlisted_since or 0)
        ]

    def in_data(self, stage: str) -> list[str]:
        before, now = self._baseline(stage).withheld, self._inputs.withheld
        settings = (describe_change(name, True, True) for name in now if before.get(name, now[name]) != now[name])
        return [*self._in_snapshot(stage), *self._in_linked_files(stage), *settings]

    def _comes_with_an_item(self, name: str) -> bool:
        """Whether its path has the value of an item that has come or gone, and of none that has stayed."""
        before, now = self._old.items, self._inputs.draft.items
        if before.keys() == now.keys():
            return False
        parts = f" {_in_words(name)} "
        named = {
            key for key, item in (before | now).items() if any(f" {_in_words(v)} " in parts for v in item.values())
        }
        return bool(named) and not named & before.keys() & now.keys()

    def _is_harmless(self, stage: str, name: str) -> bool:
        """Whether a file of the snapshot differs in no way that concerns results."""
        if self._is_only_left_out(stage, name):
            return True
        if is_source(name):
            return False
        before, after = (self._start_of(name, each) for each in (self._baseline(stage).archives, self._inputs.archives))
        is_ours = incidental.is_our_output(self._path(name), (before or b"") if after is None else after)
        return (is_ours or (before == b"" and after is None and "/" not in name)) and not self._inputs.mentions[
            stage
        ].names(name)

    def _is_only_left_out(self, stage: str, name: str) -> bool:
        """Whether it is as it was, though today's snapshot does not hold it. A credential may also be rotated."""
        if self._start_of(name, self._inputs.archives) is not None or not (path := self._path(name)).is_file():
            return False
        if name in self._inputs.withheld:
            before = self._start_of(name, self._baseline(stage).archives) or b""
            return incidental.public_part(name, before) == self._inputs.withheld[name]
        checksum = 0
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                checksum = zlib.crc32(chunk, checksum)
        archives = filter(None, map(self._open, self._baseline(stage).archives))
        return any(name in archive.NameToInfo and checksum == archive.getinfo(name).CRC for archive in archives)

    def _baseline(self, stage: str) -> Baseline:
        """A run that has none is judged by its snapshot, and by what has changed since the stage's first trial."""
        if stage not in self._baselines:
            plan, trials = self._old.plan, [t for search in self._state.searches_of(stage) for t in search.trials]
            began = min((t.attempt.started for t in trials if t.attempt and t.attempt.started), default=time.time())
            has_moved = plan.code.keys() != self._inputs.draft.plan.code.keys()  # and so the times tell nothing
            archives = sorted({code.archive for code in plan.code.values()})
            inferred = Baseline(archives, {}, {}, time.time() if has_moved else began)
            self._baselines[stage] = Baseline.read(self._old, stage) or inferred
        return self._baselines[stage]

    def _in_snapshot(self, stage: str) -> Iterator[str]:
        inputs, archives = self._inputs, self._baseline(stage).archives
        if archives == inputs.archives or not all(map(self._open, archives)):
            return
        before, after, mentions = self._checksums(archives), self._checksums(inputs.archives), inputs.mentions[stage]
        for name in sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
            if not inputs.sources.is_data(name) or incidental.is_no_data(name, mentions):
                continue
            is_of_others = any(other.leads_to(name) for other in inputs.mentions.values())
            is_a_new_document = name not in before and incidental.is_a_document(name)
            may_count = mentions.may_read(name) or not (is_of_others or is_a_new_document)
            is_an_items = (name in before) != (name in after) and self._comes_with_an_item(name)
            if may_count and not is_an_items and not self._is_harmless(stage, name):
                yield describe_change(name, name in before, self._path(name).exists())

    def _in_linked_files(self, stage: str) -> Iterator[str]:
        baseline, mentions, seen = self._baseline(stage), self._inputs.mentions[stage], set()
        kinds = set(map(_kind, baseline.linked))
        for name, path, mark in self._inputs.linked(stage):
            is_settled = name in seen or baseline.linked.get(name) == mark
            seen.add(name)
            is_an_items = name not in baseline.linked and self._comes_with_an_item(name)
            if is_settled or is_an_items or incidental.is_no_data(name, mentions):
                continue
            is_unknown = name not in baseline.linked and baseline.unlisted_since is not None
            if is_unknown and _changed_at(path) <= (baseline.unlisted_since or 0):
                continue
            is_more_data = name in baseline.linked or _kind(name) in kinds
            if not self._is_by_trials(name, path, is_more_data) and not _is_ours(name, path, mentions):
                yield describe_change(name, name in baseline.linked or is_unknown, True)
        for name in sorted(baseline.linked.keys() - seen):
            is_gone = not os.path.exists(path := self._path(name)) and not self._comes_with_an_item(name)
            if is_gone and not incidental.is_no_data(name, mentions) and not self._is_by_trials(name, path, True):
                yield describe_change(name, True, False)

    def _is_by_trials(self, name: str, path: Path, is_like_its_data: bool) -> bool:
        """Trials can write to what they share. But the user may have mended the data there while they ran."""
        shared = ("../", *(f"{path.rstrip('/')}/" for path in self._old.sweep.shared_paths))
        if not f"{name}/".startswith(shared):
            return False
        if is_like_its_data and not incidental.looks_like_an_output(name):
            return False
        moment = _changed_at(path)
        return any(start <= moment <= end for start, end in self._lifetimes)

    @cached_property
    def _lifetimes(self) -> list[tuple[float, float]]:
        return list(incidental.local_lifetimes(self._old, self._state))

    def _path(self, name: str) -> Path:
        paths = [Path(os.path.normpath(folder / name)) for folder in self._folders]
        return next(filter(os.path.exists, paths), paths[0])

    def _open(self, archive: str) -> zipfile.ZipFile | None:
        """None if the run no longer has it."""
        if archive not in self._opened:
            path = self._staging / archive
            if not path.exists() and self._old.storage.read(archive, limit=1) is not None:
                self._old.storage.download(archive, path := path.with_suffix(".old"))
            try:
                self._opened[archive] = zipfile.ZipFile(path) if path.exists() else None
            except zipfile.BadZipFile:
                address = self._old.storage.address(archive)
                raise SweepError(f"{address} is damaged. Restore it, or start over with --force.") from None
        return self._opened[archive]

    def _checksums(self, archives: list[str]) -> dict[str, set[tuple[int, int]]]:
        found: dict[str, set[tuple[int, int]]] = {}
        for archive in filter(None, map(self._open, archives)):
            for member in (member for member in archive.infolist() if not member.is_dir()):
                found.setdefault(member.filename, set()).add((member.file_size, member.CRC))
        return found

    def _start_of(self, name: str, archives: list[str]) -> bytes | None:
        for archive in filter(None, map(self._open, archives)):
            with suppress(KeyError), archive.open(name) as content:
                return content.read(incidental.SAMPLE_BYTES)
        return None


def _kind(name: str) -> tuple[str, str]:
    return name.rpartition("/")[0], PurePosixPath(name).suffix


def _is_ours(name: str, path: Path, mentions: Mentions) -> bool:
    with suppress(OSError):
        if path.is_file() and not mentions.names(name):
            with path.open("rb") as file:
                return incidental.is_our_output(path, file.read(incidental.SAMPLE_BYTES))
    return False


def _changed_at(path: Path) -> float:
    """Unlike the time of its content, a copy or an archive cannot date this back. For what is gone, its folder's."""
    return next(place for place in (path, *path.parents) if os.path.exists(place)).stat().st_ctime


def _in_words(value: object) -> str:
    return " ".join(re.findall(r"[^\W_]+", str(value)))
