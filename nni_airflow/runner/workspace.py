"""The environment's copy of the code, which is the working directory of set-up and trials."""

from __future__ import annotations

import os
import zipfile
from contextlib import suppress
from pathlib import Path, PurePath

from .messages import Settings

_PARENTS_SHOWN = 2
_MAX_NEIGHBOURS = 1000
_UNTOUCHED = 946684800  # the time given to unpacked files, which tells them from those that a trial has written


def unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as files:
        for member in files.infolist():
            path = files.extract(member, folder)
            os.utime(path, (_UNTOUCHED, _UNTOUCHED))
            if member.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


class Workspace:
    """On the machine that has the original, what was not copied is linked.

    NNI runs local trials in the project's own folder, so scripts expect `data/` and `../common` to be there.
    """

    def __init__(self, folder: Path, archive: Path, settings: Settings) -> None:
        self._top = folder / "work"
        self._archive = archive
        self._settings = settings
        self._names = PurePath(settings.origin or "/code").parts[1:][-_PARENTS_SHOWN:]
        self.code = self._top.joinpath(*self._names)

    def create(self) -> None:
        self.code.mkdir(parents=True, exist_ok=True)
        unpack(self._archive, self.code)
        if not self._settings.origin:
            return
        origin = Path(self._settings.origin)
        links = {self.code / name: origin / name for name in self._settings.left_out}
        for level in range(len(self._names)):
            with suppress(OSError):
                neighbours = os.listdir(origin.parents[level])
                if len(neighbours) <= _MAX_NEIGHBOURS:
                    links.update({self.code.parents[level] / n: origin.parents[level] / n for n in neighbours})
        for link, target in links.items():
            with suppress(OSError):  # the path down to the copy is there already
                link.symlink_to(target)

    def offer(self, package: Path) -> None:
        """Makes a package importable even by a command that overwrites PYTHONPATH."""
        if not (self.code / f"{package.name}.py").exists():
            with suppress(OSError):
                (self.code / package.name).symlink_to(package)

    def remove(self) -> None:
        """Removes the copy and the links. Files that set-up or trials made or changed stay."""
        for folder, subfolders, names in os.walk(self._top, topdown=False):
            for path in (Path(folder, name) for name in subfolders + names):
                with suppress(OSError):
                    if self._is_ours(path):
                        path.unlink()
            with suppress(OSError):
                os.rmdir(folder)

    def _is_ours(self, path: Path) -> bool:
        if not path.is_symlink():
            return path.suffix == ".pyc" or path.stat().st_mtime == _UNTOUCHED
        original = os.path.join(self._settings.origin or "", os.path.relpath(path, self.code))
        return not path.exists() or os.readlink(path) == os.path.normpath(original)
