"""The environment's copy of the code. Set-up runs in it, and each trial's working folder is then copied from it."""

from __future__ import annotations

import itertools
import os
import shutil
import threading
import zipfile
from contextlib import suppress
from pathlib import Path, PurePath

from ..messages import Settings
from ..signing import Signer, verified_copy
from .layout import Credentials, Layout, remove
from .shared_places import MOST_NEIGHBOURS, ParentFolder, SharedPlaces
from .working_folder import NOTE_SUFFIX, WorkingFolder, recover_files

WORK = "work"
_PARENTS_SHOWN = 2


def unpack(archive: Path, folder: Path) -> None:
    """A member's comment is its file's time in nanoseconds."""
    with zipfile.ZipFile(archive) as files:
        paths = [(member, files.extract(member, folder)) for member in files.infolist()]
    for member, path in paths:
        if member.comment:
            os.utime(path, ns=(int(member.comment),) * 2)
        if member.external_attr >> 16 & 0o100 and not member.is_dir():
            mode = os.stat(path).st_mode
            os.chmod(path, mode | (mode & 0o444) >> 2)


class Workspace:
    """On the machine that has the original, it also gets what the snapshot left out, and the folder's neighbours.

    NNI runs local trials in the project's own folder, so scripts expect `data/` and `../common` to be there.
    It and each working folder lie under a number of their own, with the names of the original and of its parent.
    """

    def __init__(
        self, folder: Path, archive: Path, settings: Settings, scratch: Path, signer: Signer | None = None
    ) -> None:
        self._signer = signer
        self._credentials = Credentials(settings.withheld, str(scratch))
        self._top = folder / WORK
        self._archive = archive
        self._settings = settings
        self._shared = [path.rstrip("/") for path in settings.shared_paths]
        self._names = PurePath(settings.origin or "/code").parts[1:][-_PARENTS_SHOWN:] or ("code",)
        self.code = self._top.joinpath("0", *self._names)
        self._left_out = Layout("", ())
        self._layout: Layout | None = None
        self._spare: list[WorkingFolder] = []
        self._numbers = itertools.count(1)
        self._mutex = threading.Lock()

    def create(self) -> None:
        self.code.mkdir(parents=True, exist_ok=True)
        digest, copy = self._settings.code_digest, self._top / "code.zip"
        unpack(verified_copy(self._archive, digest, copy) if digest else self._archive, self.code)
        copy.unlink(missing_ok=True)
        origin = self._settings.origin
        for path in self._settings.shared_paths:
            (self.code / path).parent.mkdir(parents=True, exist_ok=True)
            _make_shared(Path(origin or self.code, path), is_folder=path.endswith("/") or not PurePath(path).suffix)
        if not origin:
            return
        run, experiment, root = list(self._top.parents)[2:5]  # they may lie in what is left out
        results = [os.path.relpath(place, origin) for place in (run, experiment, root)]
        self._left_out = Layout(origin, self._settings.left_out, {*self._shared, *results}, self._credentials)
        self._left_out.fill(str(self.code))
        links = {self.code / path: Path(origin, path) for path in self._shared}
        for level, parent in enumerate(list(Path(origin).parents)[: len(self._names)]):
            with suppress(OSError):
                if len(neighbours := os.listdir(parent)) <= MOST_NEIGHBOURS:
                    links.update({self.code.parents[level] / name: parent / name for name in neighbours})
        for link, target in links.items():
            with suppress(OSError):  # the path down to the copy is there already
                link.symlink_to(target)

    @property
    def has_large_files(self) -> bool:
        return self._left_out.has_large_files

    def altered(self) -> list[str]:
        """The linked originals that have been changed in place."""
        return self._left_out.altered()

    def offer(self, package: Path) -> None:
        """Makes a package importable even by a command that overwrites PYTHONPATH."""
        if not (self.code / f"{package.name}.py").exists():
            with suppress(OSError):
                (self.code / package.name).symlink_to(package)

    def take(self, use: object) -> WorkingFolder:
        """One that was last taken for the same `use` comes first, since an interpreter may be waiting in it."""
        with self._mutex:
            if not self._layout:
                names = [name for name in os.listdir(self.code) if name != "__pycache__"]
                self._layout = Layout(str(self.code), [*names, *self._shared], self._shared, self._credentials)
            self._spare.sort(key=lambda spare: spare.last_use == use)
            folder = self._spare.pop() if self._spare else None
        folder = folder or self._make(self._layout, self._top.joinpath(str(next(self._numbers)), *self._names))
        folder.last_use = use
        return folder

    def give_back(self, folder: WorkingFolder) -> None:
        with self._mutex:
            self._spare.append(folder)

    def remove(self) -> None:
        """Only the links to `sharedPaths` stay, and what was made above the code and has gone nowhere else."""
        try:
            recover_files(
                notes := list(self._top.glob(f"*{NOTE_SUFFIX}")), self._settings.withheld, signer=self._signer
            )
        except (OSError, ValueError):  # the trial's next attempt tries again
            return
        for path in (self._top / ".inputs", *notes):
            with suppress(OSError):
                remove(str(path))
        for number in ("0", *(note.stem for note in notes)):
            shutil.rmtree(code := self._top.joinpath(number, *self._names), ignore_errors=True)
            for folder in list(code.parents)[: len(self._names)]:
                with suppress(OSError):
                    for path in folder.iterdir():
                        if path.is_symlink() or path.name == "__pycache__":
                            remove(str(path))
                    folder.rmdir()
            # MLflow and the like have recorded paths that lead through these links.
            if self._settings.origin and number != "0":
                with suppress(OSError):
                    SharedPlaces(str(code), self._shared_targets()).prepare()
        with suppress(OSError):
            self._top.rmdir()

    def _shared_targets(self) -> dict[str, str]:
        return {name: str(Path(self._settings.origin or self.code, name)) for name in self._shared}

    def _make(self, layout: Layout, path: Path) -> WorkingFolder:
        folder = WorkingFolder(layout, path, self._top, self._signer)
        for name in self._shared:
            remove(str(path / name))  # it leads through set-up's copy
        folder.shared.append(SharedPlaces(str(path), self._shared_targets()))
        real = Path(self._settings.origin or self.code)
        for level, own_name in enumerate(reversed(self._names[: len(real.parents)])):
            places = (
                place for place in self.code.parents[level].iterdir() if place.name not in (own_name, "__pycache__")
            )
            of_set_up = {
                place.name: str(place)
                for place in places
                if not place.is_symlink() or os.readlink(place) != str(real.parents[level] / place.name)
            }
            above, shown_as = str(path.parents[level]), "../" * (level + 1)
            folder.shared.append(ParentFolder(above, own_name, str(real.parents[level]), of_set_up, shown_as))
        return folder


def _make_shared(path: Path, *, is_folder: bool) -> None:
    """A link can lead to a file that a trial will make, but `mkdir` fails on a link to nothing."""
    if not os.path.lexists(path):
        (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
