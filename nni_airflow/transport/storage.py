"""The one interface to files, wherever they are."""

import os
import posixpath
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from nni_airflow.runner.files import write_at
from nni_airflow.runner.scripts.file_server import entries_under

T = TypeVar("T")

_FILE_MODE, _FOLDER_MODE = 0o660, 0o770  # the umask then decides what the group keeps


class Storage(ABC):
    """Paths are relative and use `/`. Parent folders are made as needed. Failures raise OSError."""

    @abstractmethod
    def address(self, path: str = "") -> str:
        """How a user would name `path`."""

    @abstractmethod
    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        """None if there is no such file. A negative `offset` counts from the end."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Readers see the old content or the new, never a part."""

    @abstractmethod
    def create(self, path: str, data: bytes) -> None:
        """Writes whole and durably, only if absent: of several writers, all but one get FileExistsError."""

    @abstractmethod
    def append(self, path: str, offset: int, data: bytes) -> None:
        """Writes at `offset`, so that doing it again after a failure is harmless. Readers may see a part."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What is directly in `folder` and not hidden, sorted; nothing if it does not exist."""

    @abstractmethod
    def entries(self, folder: str) -> dict[str, str | None]:
        """The paths of all files under `folder`, and of all links, each with its target. No link is followed."""

    def files(self, folder: str) -> list[str]:
        """The paths of all files under `folder`, sorted."""
        return sorted(path for path, target in self.entries(folder).items() if target is None)

    def link(self, path: str, target: str) -> None:
        """Makes a symbolic link where nothing is yet."""
        raise OSError(f"{self.address()} cannot hold links")

    @abstractmethod
    def upload(self, path: str, source: Path) -> None:
        """Like `write`, for a file too large to hold in memory."""

    @abstractmethod
    def download(self, path: str, target: Path) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None:
        """Removes a file or a whole folder, if it exists."""

    def check(self) -> None:  # noqa: B027
        """Raises InputError if `create` cannot be trusted here."""


class Folder(Storage):
    """A local or mounted folder, NFS included. What it makes gives other users no access."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def address(self, path: str = "") -> str:
        return str(self.root / path)

    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        try:
            with _looking_twice(_open_for_reading, os.path.join(self.root, path)) as file:
                file.seek(offset if offset >= 0 else max(file.seek(0, os.SEEK_END) + offset, 0))
                return file.read(-1 if limit is None else limit)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, path: str, data: bytes) -> None:
        with self._draft(path) as draft:
            draft.write_bytes(data)
            draft.replace(self.root / path)

    def create(self, path: str, data: bytes) -> None:
        with self._draft(path) as draft:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.link(draft, os.path.join(self.root, path))  # unlike O_EXCL, atomic with its content, and on NFS too
        folder = os.open(os.path.dirname(draft), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def append(self, path: str, offset: int, data: bytes) -> None:
        write_at(self._with_parents(path), offset, data, _FILE_MODE)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(name for name in _looking_twice(os.listdir, self.address(folder)) if not name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def entries(self, folder: str) -> dict[str, str | None]:
        _refresh_lookups(self.address(folder))
        return {posixpath.join(folder, path): target for path, target in entries_under(self.address(folder)).items()}

    def link(self, path: str, target: str) -> None:
        self._with_parents(path).symlink_to(target)

    def upload(self, path: str, source: Path) -> None:
        with self._draft(path) as draft:
            shutil.copyfile(source, draft)
            draft.replace(self.root / path)

    def download(self, path: str, target: Path) -> None:
        _looking_twice(shutil.copyfile, self.address(path), target)

    def remove(self, path: str) -> None:
        target = self.root / path
        _refresh_lookups(str(target))
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)
        else:
            target.unlink(missing_ok=True)

    def _with_parents(self, path: str) -> Path:
        target = self.root / path
        if not os.path.isdir(os.path.dirname(target)):
            _refresh_lookups(str(target))
            for folder in reversed([folder for folder in target.parents if not folder.is_dir()]):
                self._make_folder(folder)
        return target

    def _make_folder(self, folder: Path) -> None:
        folder.mkdir(_FOLDER_MODE, exist_ok=True)

    @contextmanager
    def _draft(self, path: str) -> Iterator[Path]:
        draft = self._with_parents(path).with_name(f".{os.urandom(16).hex()}")
        try:
            os.close(os.open(draft, os.O_WRONLY | os.O_CREAT, _FILE_MODE))
            yield draft
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.address(path)) from None  # not the draft's name
        finally:
            with suppress(OSError):
                draft.unlink()


class SharedFolder(Folder):
    """On a share whose other side runs as another user. So all that is made there is open to all."""

    def make_private(self) -> None:
        """Makes the folder for this user alone, where the other side is known to be the same one."""
        self._with_parents("").mkdir(0o700, exist_ok=True)

    def append(self, path: str, offset: int, data: bytes) -> None:
        super().append(path, offset, data)
        if not offset:
            _open_up(self.root / path, 0o666)

    def _make_folder(self, folder: Path) -> None:
        super()._make_folder(folder)
        _open_up(folder, 0o777)

    @contextmanager
    def _draft(self, path: str) -> Iterator[Path]:
        with super()._draft(path) as draft:
            _open_up(draft, 0o666)
            yield draft


def _open_for_reading(path: str) -> BinaryIO:
    return open(path, "rb")


def _looking_twice(operation: Callable[..., T], path: str, *arguments: Any) -> T:
    """Raises FileNotFoundError only if `path` is absent now. The journal's readers and its fence depend on that."""
    try:
        return operation(path, *arguments)
    except FileNotFoundError:
        _refresh_lookups(path)
        return operation(path, *arguments)


def _refresh_lookups(path: str) -> None:
    """An NFS client remembers for up to a minute that a name is absent. Opening its folder makes it ask the server."""
    if (folder := os.path.dirname(path)) not in (path, ""):
        with suppress(OSError):
            _looking_twice(os.scandir, folder).close()


def _open_up(path: Path, mode: int) -> None:
    with suppress(PermissionError):  # Azure Files has one mode for the whole mount
        path.chmod(mode)
