"""The one interface to files, wherever they are."""

import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nni_airflow.runner.files import write_at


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
    def files(self, folder: str) -> list[str]:
        """The paths of all files under `folder`, sorted. Links to folders are not followed."""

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
    """A local or mounted folder, NFS included."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def address(self, path: str = "") -> str:
        return str(self.root / path)

    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        try:
            with open(os.path.join(self.root, path), "rb") as file:
                file.seek(offset if offset >= 0 else max(file.seek(0, os.SEEK_END) + offset, 0))
                return file.read(limit)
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
        write_at(self._with_parents(path), offset, data)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.root / folder) if not name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files(self, folder: str) -> list[str]:
        paths = (Path(parent, name) for parent, _, names in os.walk(self.root / folder) for name in names)
        return sorted(path.relative_to(self.root).as_posix() for path in paths if path.is_file())

    def upload(self, path: str, source: Path) -> None:
        with self._draft(path) as draft:
            shutil.copyfile(source, draft)
            draft.replace(self.root / path)

    def download(self, path: str, target: Path) -> None:
        shutil.copyfile(self.root / path, target)

    def remove(self, path: str) -> None:
        target = self.root / path
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)
        else:
            target.unlink(missing_ok=True)

    def _with_parents(self, path: str) -> Path:
        target = self.root / path
        if not os.path.isdir(os.path.dirname(target)):
            target.parent.mkdir(parents=True, exist_ok=True)
        return target

    @contextmanager
    def _draft(self, path: str) -> Iterator[Path]:
        draft = self._with_parents(path).with_name(f".{os.urandom(16).hex()}")
        try:
            yield draft
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.address(path)) from None  # not the draft's name
        finally:
            with suppress(OSError):
                draft.unlink()


class SharedFolder(Folder):
    """On a share whose other side runs as another user. So all that is made there is open to all."""

    def append(self, path: str, offset: int, data: bytes) -> None:
        super().append(path, offset, data)
        if not offset:
            _open_up(self.root / path, 0o666)

    def _with_parents(self, path: str) -> Path:
        missing = [folder for folder in (self.root / path).parents if not folder.is_dir()]
        for folder in reversed(missing):
            folder.mkdir(exist_ok=True)
            _open_up(folder, 0o777)
        return self.root / path

    @contextmanager
    def _draft(self, path: str) -> Iterator[Path]:
        with super()._draft(path) as draft:
            draft.touch()
            _open_up(draft, 0o666)
            yield draft


def _open_up(path: Path, mode: int) -> None:
    with suppress(PermissionError):  # Azure Files has one mode for the whole mount
        path.chmod(mode)


def copy_files(source: Storage, origin: str, target: Storage, path: str) -> None:
    """Copies a file, or the files under a folder. Their content goes; links, modes and empty folders do not."""
    is_file = isinstance(source, Folder) and (source.root / origin).is_file()
    for name in [origin] if is_file else source.files(origin):
        destination = path + name.removeprefix(origin)
        if isinstance(source, Folder):
            target.upload(destination, source.root / name)
            continue
        with tempfile.TemporaryDirectory(prefix="nni-airflow-") as scratch:
            source.download(name, Path(scratch, "file"))
            target.upload(destination, Path(scratch, "file"))


def open_storage(address: str) -> Storage:
    """`address` is a path, or a URL that Airflow's object storage can open."""
    if "://" not in address.removeprefix("file://"):
        return Folder(Path(address.removeprefix("file://")))
    from nni_airflow.transport.object_store import ObjectStore

    return ObjectStore(address)
