"""The files that differ between two runs' snapshots, with a diff of those that are source."""

import difflib
import itertools
import operator
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from nni_airflow.engine.comparing.secrets import secrets_in_code
from nni_airflow.engine.planning.versions import is_source
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.runner.jobs.log import Masker

LARGEST_DIFFED, MOST_DIFFED = 256 * 2**10, 2 * 2**20
_MOST_PAIRS = 20_000_000  # of an old line and a new one, in all files. At worst, difflib takes two seconds for them
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _File(NamedTuple):
    archive: zipfile.ZipFile
    member: zipfile.ZipInfo

    @property
    def mark(self) -> tuple[int, int]:
        return self.member.file_size, self.member.CRC

    def text(self) -> str:
        return self.archive.read(self.member).decode("utf-8-sig", errors="replace")


def compare_code(a: Run, b: Run) -> Json:
    """Its `files` are None if a snapshot cannot be read, and then `problem` says why."""
    if _archives(a) == _archives(b):
        return {"files": [], "problem": None}
    with ExitStack() as stack:
        try:
            return {"files": list(_changes(_files(a, stack), _files(b, stack))), "problem": None}
        except (SweepError, zipfile.BadZipFile) as error:
            return {"files": None, "problem": f"The code cannot be compared: {error}."}


def relative_to_sweep_file(run: Run, path: str) -> str:
    """Each version of a DAG bundle is in a folder of its own, which is no change to the sweep."""
    return os.path.relpath(path, run.plan.source_folder or os.path.dirname(run.plan.source))


def _archives(run: Run) -> dict[str, str]:
    by_folder = run.plan.algorithm_code | {folder: code.archive for folder, code in run.plan.code.items()}
    return {relative_to_sweep_file(run, folder): archive for folder, archive in by_folder.items()}


def _files(run: Run, stack: ExitStack) -> dict[str, _File]:
    files = {}
    for folder, name in _archives(run).items():
        places = (run.storage, run.own_history.of_sweep.storage, run.history.of_sweep.storage)  # for a pruned run
        if not (storage := next((place for place in places if place.read(name, limit=1) is not None), None)):
            raise SweepError(f"the snapshot of the run {run.plan.run_id} is no longer stored")
        storage.download(name, copy := Path(stack.enter_context(tempfile.TemporaryDirectory()), "code.zip"))
        archive = stack.enter_context(zipfile.ZipFile(copy))
        for member in (member for member in archive.infolist() if not member.is_dir()):
            files[os.path.normpath(f"{folder}/{member.filename}")] = _File(archive, member)
    return files


def _changes(before: dict[str, _File], after: dict[str, _File]) -> Iterator[Json]:
    room, pairs_left = MOST_DIFFED, _MOST_PAIRS
    for name in sorted({*before, *after}, key=lambda name: (not is_source(name), name)):
        old, new = before.get(name), after.get(name)
        if old and new and old.mark == new.mark:
            continue
        size = max(file.member.file_size for file in (old, new) if file)
        is_diffed = (is_source(name) or name.endswith((".json", ".txt"))) and size <= min(LARGEST_DIFFED, room)
        diff = None
        if is_diffed:
            texts = old.text() if old else "", new.text() if new else ""
            if (pairs := _pairs_to_try(*(text.splitlines() for text in texts))) <= pairs_left:
                room, pairs_left, diff = room - size, pairs_left - pairs, _diff(name, *texts)
        yield {"name": name, "change": "edited" if old and new else "added" if new else "removed", "diff": diff}


def _pairs_to_try(old: list[str], new: list[str]) -> int:
    """Of the lines between the start and the end that the two have in common."""
    ends = map(operator.eq, old, new), map(operator.eq, reversed(old), reversed(new))
    same = sum(sum(itertools.takewhile(bool, end)) for end in ends)
    return max(len(old) - same, 0) * max(len(new) - same, 0)


def _diff(name: str, old: str, new: str) -> str:
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]
    secrets = (secret for text in (old, new) for secret in secrets_in_code(text, is_python=name.endswith(".py")))
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", Masker(secrets).mask_text("\n".join(lines)))
