"""A prefix in an object store, through Airflow's `ObjectStoragePath`: `s3://CONNECTION@BUCKET/PREFIX`."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from airflow.sdk import ObjectStoragePath
from airflow.sdk.io.store import attach

from nni_airflow.errors import InputError
from nni_airflow.transport.storage import Storage

# fsspec's own way to create a file only if absent is to look and then write. These ask the store instead.
_WITH_CONDITIONAL_WRITES = ("s3", "s3a", "abfs", "abfss", "az", "adl", "gs", "gcs")

logging.getLogger("azure").setLevel(logging.WARNING)  # it logs thirty lines for each poll


class ObjectStore(Storage):
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        scheme, _, location = self._url.partition("://")
        if scheme not in _WITH_CONDITIONAL_WRITES:
            raise InputError(
                f"{url}: {scheme} cannot create a file only if it is absent, which keeps two dispatchers apart. "
                "Use a folder, s3://, abfs:// or gs://."
            )
        bucket, slash, prefix = location.partition("/")
        connection, _, bucket = bucket.rpartition("@")
        self._prefix = bucket + slash + prefix
        try:
            attach(scheme, connection or None).fs  # noqa: B018  (ObjectStoragePath would swallow this error)
            self._fs = ObjectStoragePath(f"{scheme}://{bucket}/", conn_id=connection or None).fs
        except Exception as error:
            raise InputError(
                f"{url} cannot be opened: {error}. Check the connection, and that its Airflow provider is installed."
            ) from None

    def address(self, path: str = "") -> str:
        return f"{self._url}/{path}".rstrip("/")

    def check(self) -> None:
        """Some stores that speak S3 accept the condition, and ignore it."""
        probe = f".probe-{uuid.uuid4().hex}"
        self.create(probe, b"first")
        try:
            with suppress(FileExistsError):
                self.create(probe, b"second")
                raise InputError(
                    f"{self._url} overwrites a file that it is told to create only if absent, so two dispatchers "
                    "could both write there. Use a store that honours If-None-Match, or a folder."
                )
        finally:
            self.remove(probe)

    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        with self._at(path) as key, suppress(FileNotFoundError):
            if not offset and limit is None:
                return bytes(self._fs.cat_file(key))
            size = self._fs.size(key)
            start = offset if offset >= 0 else max(size + offset, 0)
            end = size if limit is None else min(start + limit, size)
            return bytes(self._fs.cat_file(key, start=start, end=end)) if start < end else b""
        return None

    def write(self, path: str, data: bytes) -> None:
        with self._at(path) as key:
            self._fs.pipe_file(key, data)

    def create(self, path: str, data: bytes) -> None:
        try:
            with self._at(path) as key:
                self._fs.pipe_file(key, data, mode="create")
        except OSError:
            if self.read(path) not in (None, data):  # stores differ in how they say that it exists
                raise FileExistsError(self.address(path)) from None
            raise

    def append(self, path: str, offset: int, data: bytes) -> None:
        old = self.read(path) or b""
        self.write(path, old[:offset] + data + old[offset + len(data) :])

    def names(self, folder: str) -> list[str]:
        with self._at(folder) as key, suppress(FileNotFoundError):
            inside = (entry.removeprefix(key).strip("/") for entry in self._fs.ls(key, detail=False))
            return sorted(name for name in inside if name and not name.startswith("."))
        return []

    def entries(self, folder: str) -> dict[str, str | None]:
        with self._at(folder) as key:
            found = self._fs.find(key)
        return {entry.removeprefix(f"{self._prefix}/"): None for entry in found if entry.startswith(f"{key}/")}

    def upload(self, path: str, source: Path) -> None:
        with self._at(path) as key:
            self._fs.put_file(str(source), key)

    def download(self, path: str, target: Path) -> None:
        with self._at(path) as key:
            self._fs.get_file(key, str(target))

    def remove(self, path: str) -> None:
        for file in self.files(path) or [path]:  # one by one, since fsspec's rm takes a name for a pattern
            with self._at(file) as key, suppress(FileNotFoundError):
                self._fs.rm_file(key)

    @contextmanager
    def _at(self, path: str) -> Iterator[str]:
        self._fs.invalidate_cache()  # others write here too
        try:
            yield f"{self._prefix}/{path}".rstrip("/")
        except Exception as error:  # each store's client has its own family of exceptions
            raise OSError(f"{self.address(path)}: {str(error) or type(error).__name__}") from None
