"""A folder on another machine."""

import posixpath
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from nni_airflow.transport.storage import Storage

if TYPE_CHECKING:
    from paramiko import SFTPClient

    from nni_airflow.platforms.remote.ssh import SshLink

T = TypeVar("T")


class SftpFolder(Storage):
    """Folders that it makes are open to the SSH user alone."""

    def __init__(self, link: Callable[[], "SshLink"], root: str) -> None:
        self._link = link
        self._root = root

    def address(self, path: str = "") -> str:
        return posixpath.join(self._root, path).rstrip("/")

    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        with self._link().sftp() as sftp, suppress(FileNotFoundError):
            if offset > 0 and (sftp.stat(self.address(path)).st_size or 0) <= offset:
                return b""  # the usual answer to a poll, in one round trip
            with sftp.open(self.address(path), "rb") as file:
                size = file.stat().st_size or 0
                start = offset if offset >= 0 else max(size + offset, 0)
                length = min(size - start, size if limit is None else limit)
                if length > file.MAX_REQUEST_SIZE:
                    return b"".join(file.readv([(start, length)]))
                file.seek(start)
                return file.read(length) if length > 0 else b""
        return None

    def write(self, path: str, data: bytes) -> None:
        with self._link().sftp() as sftp, self._draft(sftp, path) as draft:
            self._put(sftp, draft, data)
            sftp.posix_rename(draft, self.address(path))

    def create(self, path: str, data: bytes) -> None:
        with self._link().sftp() as sftp, self._draft(sftp, path) as draft:
            self._put(sftp, draft, data)
            try:
                sftp.rename(draft, self.address(path))  # SFTP's own rename never overwrites
            except OSError:
                sftp.stat(self.address(path))
                raise FileExistsError(self.address(path)) from None

    def append(self, path: str, offset: int, data: bytes) -> None:
        with self._link().sftp() as sftp:
            try:
                with sftp.open(self.address(path), "r+b") as file:
                    file.seek(offset)
                    file.write(data)
            except FileNotFoundError:
                if offset:
                    raise
                self._put(sftp, self.address(path), data)

    def names(self, folder: str) -> list[str]:
        with self._link().sftp() as sftp, suppress(FileNotFoundError):
            return sorted(name for name in sftp.listdir(self.address(folder)) if not name.startswith("."))
        return []

    def entries(self, folder: str) -> dict[str, str | None]:
        with self._link().sftp() as sftp:
            return dict(self._walk(sftp, folder))

    def link(self, path: str, target: str) -> None:
        with self._link().sftp() as sftp:
            self._in_folder(sftp, self.address(path), lambda: sftp.symlink(target, self.address(path)))

    def upload(self, path: str, source: Path) -> None:
        with self._link().sftp() as sftp, self._draft(sftp, path) as draft:
            self._in_folder(sftp, draft, lambda: sftp.put(str(source), draft))
            sftp.posix_rename(draft, self.address(path))

    def download(self, path: str, target: Path) -> None:
        with self._link().sftp() as sftp:
            sftp.get(self.address(path), str(target), max_concurrent_prefetch_requests=64)

    def remove(self, path: str) -> None:
        with self._link().sftp() as sftp, suppress(FileNotFoundError):
            self._remove(sftp, self.address(path), sftp.lstat(self.address(path)).st_mode or 0)

    def _remove(self, sftp: "SFTPClient", address: str, mode: int) -> None:
        if not stat.S_ISDIR(mode):
            sftp.remove(address)
            return
        for entry in sftp.listdir_attr(address):
            self._remove(sftp, f"{address}/{entry.filename}", entry.st_mode or 0)
        sftp.rmdir(address)

    def _walk(self, sftp: "SFTPClient", folder: str) -> Iterator[tuple[str, str | None]]:
        with suppress(FileNotFoundError):
            for entry in sftp.listdir_attr(self.address(folder)):
                path, mode = f"{folder}/{entry.filename}", entry.st_mode or 0
                if "/" in entry.filename or entry.filename in (".", ".."):  # a name that would lead out of the folder
                    continue
                if stat.S_ISDIR(mode):
                    yield from self._walk(sftp, path)
                elif stat.S_ISREG(mode):
                    yield path, None
                elif stat.S_ISLNK(mode):
                    yield path, sftp.readlink(self.address(path)) or ""

    def _put(self, sftp: "SFTPClient", address: str, data: bytes) -> None:
        with self._in_folder(sftp, address, lambda: sftp.open(address, "wb")) as file:
            file.write(data)

    def _in_folder(self, sftp: "SFTPClient", address: str, action: Callable[[], T]) -> T:
        """Does `action`, making the folder of `address` if that is what it lacks."""
        try:
            return action()
        except FileNotFoundError:
            folder = posixpath.dirname(address)
            if folder in ("", "/"):
                raise
            try:
                self._in_folder(sftp, folder, lambda: sftp.mkdir(folder, 0o700))
            except OSError as error:
                try:
                    sftp.stat(folder)  # another thread may have made it
                except FileNotFoundError:
                    raise OSError(f"{folder} cannot be made: {error}") from None
            return action()

    @contextmanager
    def _draft(self, sftp: "SFTPClient", path: str) -> Iterator[str]:
        draft = f"{posixpath.dirname(self.address(path))}/.{uuid.uuid4().hex}"
        try:
            yield draft
        except OSError as error:
            if not isinstance(error, TimeoutError):
                with suppress(OSError):
                    sftp.remove(draft)
            if error.args == ("Failure",):  # all that SFTP has to say of a full disk
                raise OSError(f"{self.address(path)} cannot be written. Is the disk full?") from None
            raise
