"""A snapshot of a code folder, so that a deployment in mid-sweep changes no trial."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from nni_airflow.environments.base import Code
from nni_airflow.errors import InputError
from nni_airflow.spec.loading import SweepFile
from nni_airflow.spec.masking import files_with_secrets

MAX_BYTES = 2**30
MAX_FILES = 50_000
_IGNORE_FILE = ".nniignore"

_Rules = list[tuple[str, GitIgnoreSpec]]


def take_snapshot(
    folder: Path, results: Collection[Path], staging: Path, file: SweepFile, *, is_whole: bool = True
) -> Code:
    """Writes the archive under `staging`, named by its content. `results` are folders to pass over.

    Unless it `is_whole`, it has only the files that were made for the sweep.
    """
    shipped_apart = [Path(path) for path in file.sweep.resources.values() if isinstance(path, str)]
    walk = _Walk(folder, results, withheld=[*files_with_secrets(file), *shipped_apart])
    draft = staging / "draft.zip"
    try:
        entries = [name for name in walk.entries() if name not in file.made_files] if is_whole else []
        with zipfile.ZipFile(draft, "w") as archive:
            for name in entries:
                _add(archive, folder / name, name)
            for name, text in file.made_files.items():
                archive.writestr(zipfile.ZipInfo(name), text)
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be copied with the code: {error.strerror}. List it in {_IGNORE_FILE}."
        ) from None
    with draft.open("rb") as content:
        name = f"code/{hashlib.file_digest(content, 'sha256').hexdigest()[:20]}.zip"
    (staging / "code").mkdir(exist_ok=True)
    draft.replace(staging / name)
    return Code(name, walk.left_out)


def _add(archive: zipfile.ZipFile, path: Path, name: str) -> None:
    member = zipfile.ZipInfo(name)  # with a fixed date, so that equal content gives an equal archive
    member.external_attr = (0o755 if os.access(path, os.X_OK) else 0o644) << 16
    if name.endswith("/"):
        archive.writestr(member, b"")
        return
    with path.open("rb") as source, archive.open(member, "w") as target:
        shutil.copyfileobj(source, target)


class _Walk:
    def __init__(self, root: Path, results: Collection[Path], withheld: Collection[Path]) -> None:
        self._withheld = {os.path.realpath(path) for path in withheld}
        self._root = root
        self._results = {os.path.realpath(path) for path in results}
        self._sizes: dict[str, int] = {}
        self._bytes = self._files = 0
        self.left_out: list[str] = []

    def entries(self, prefix: str = "", rules: _Rules | None = None, above: Collection[str] = ()) -> Iterator[str]:
        """Names relative to the root, with a slash after each folder's. Links are followed."""
        folder = self._root / prefix
        rules = [*(rules or []), *self._own_rules(folder, prefix)]
        above = {*above, os.path.realpath(folder)}
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = prefix + entry.name + ("/" if entry.is_dir() else "")
            if entry.name == "__pycache__" or (entry.is_dir() and os.path.realpath(entry) in {*above, *self._results}):
                continue
            if self._is_left_out(entry, name, rules) or (self._withheld and os.path.realpath(entry) in self._withheld):
                self.left_out.append(name.rstrip("/"))
                continue
            self._count(name, 0 if entry.is_dir() else entry.stat().st_size)
            yield name
            if entry.is_dir():
                yield from self.entries(name, rules, above)

    @staticmethod
    def _own_rules(folder: Path, prefix: str) -> _Rules:
        file = folder / _IGNORE_FILE
        if not file.is_file():
            return []
        try:
            spec = GitIgnoreSpec.from_lines(file.read_text(encoding="utf-8-sig").splitlines())
        except ValueError as error:
            raise InputError(f"{file}: {error}. Write gitignore patterns, saved as UTF-8.") from None
        # Git reads a nested file's patterns from its own folder, and NNI from the root. Both work.
        return [("", spec), (prefix, spec)]

    @staticmethod
    def _is_left_out(entry: os.DirEntry[str], name: str, rules: _Rules) -> bool:
        is_virtualenv = entry.is_dir() and os.path.exists(os.path.join(entry, "pyvenv.cfg"))
        is_special = not entry.is_dir() and not entry.is_file()
        if entry.name == ".git" or is_virtualenv or is_special or not name.isprintable():
            return True
        verdicts = (spec.check_file(name.removeprefix(base)).include for base, spec in reversed(rules))
        return next((verdict for verdict in verdicts if verdict is not None), False)

    def _count(self, name: str, size: int) -> None:
        self._bytes += size
        self._files += 1
        top = name.partition("/")[0]
        self._sizes[top] = self._sizes.get(top, 0) + size + MAX_BYTES // MAX_FILES
        if self._bytes > MAX_BYTES or self._files > MAX_FILES:
            largest = max(self._sizes, key=self._sizes.__getitem__)
            raise InputError(
                f"{self._root} holds more than {MAX_BYTES // 2**30} GB or {MAX_FILES:,} files, the limit for code. "
                f"Most of it is {largest!r}: list that in {_IGNORE_FILE}. Local trials still see what is listed."
            )
