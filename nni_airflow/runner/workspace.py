"""The environment's copy of the code, which is the working directory of set-up and trials."""

from __future__ import annotations

import os
import zipfile
from contextlib import suppress
from pathlib import Path, PurePath

from .messages import Settings

_PARENTS_SHOWN = 2
_MAX_NEIGHBOURS = 1000


def unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as files:
        for member in files.infolist():
            path = files.extract(member, folder)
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

    def remove(self) -> None:
        """Removes the copy and the links. Files that set-up or trials added stay."""
        with suppress(OSError), zipfile.ZipFile(self._archive) as files:
            for name in files.namelist():
                with suppress(OSError):
                    (self.code / name).unlink()
        for folder, subfolders, names in os.walk(self._top, topdown=False):
            for path in (Path(folder, name) for name in subfolders + names):
                if self._is_our_link(path) or path.suffix == ".pyc":
                    path.unlink()
            with suppress(OSError):
                os.rmdir(folder)

    def _is_our_link(self, path: Path) -> bool:
        if not self._settings.origin or not path.is_symlink():
            return False
        original = os.path.join(self._settings.origin, os.path.relpath(path, self.code))
        return os.readlink(path) == os.path.normpath(original)
