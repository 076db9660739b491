"""A prefix in an object store, through Airflow's file systems: `s3://CONNECTION@BUCKET/PREFIX`."""

import functools
import logging
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any, TypeVar

from nni_airflow.compat import ask_airflow, get_connection, get_fs
from nni_airflow.errors import InputError
from nni_airflow.transport.storage import Storage

T = TypeVar("T")

# fsspec's own way to create a file only if absent is to look and then write. These ask the store instead.
_WITH_CONDITIONAL_WRITES = ("s3", "s3a", "abfs", "abfss", "az", "adl", "gs", "gcs")

# Azure's client logs thirty lines for each request. Other code may share this process, so only ours are dropped.
_is_our_request = ContextVar("is_our_request", default=False)
logging.getLogger("azure.core.pipeline.policies.http_logging_policy").addFilter(lambda _: not _is_our_request.get())


class _Client:
    """The file system of one connection. A triggerer or an API server keeps it for weeks, while keys are rotated."""

    def __init__(self, scheme: str, conn_id: str | None) -> None:
        self._scheme, self._conn_id, self._mutex = scheme, conn_id, threading.Lock()
        self._login: object = self._current_login()
        self.fs: Any = ask_airflow(lambda: get_fs(scheme, conn_id))

    def replace(self, failed: Any) -> bool:
        """Called when that file system has failed. True if the connection has changed, and `fs` is a new one."""
        with self._mutex, suppress(Exception):  # the store's own error says more than the connection's would
            if self.fs is failed and (login := self._current_login()) and login != self._login:
                self.fs, self._login = ask_airflow(lambda: get_fs(self._scheme, self._conn_id)), login
        return self.fs is not failed

    def _current_login(self) -> object:
        with suppress(Exception):  # the provider decides what a missing connection means
            found = get_connection(self._conn_id) if self._conn_id else None
            return found and (found.host, found.port, found.login, found.password, found.extra)
        return None


_client_for = functools.cache(_Client)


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
            self._client = _client_for(scheme, connection or None)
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
        def read(fs: Any, key: str) -> bytes | None:
            with suppress(FileNotFoundError):
                if not offset and limit is None:
                    return bytes(fs.cat_file(key))
                size = fs.size(key)
                start = offset if offset >= 0 else max(size + offset, 0)
                end = size if limit is None else min(start + limit, size)
                return bytes(fs.cat_file(key, start=start, end=end)) if start < end else b""
            return None

        return self._at(path, read)

    def write(self, path: str, data: bytes) -> None:
        self._at(path, lambda fs, key: fs.pipe_file(key, data))

    def create(self, path: str, data: bytes) -> None:
        try:
            self._at(path, lambda fs, key: fs.pipe_file(key, data, mode="create"))
        except OSError:
            if self.read(path) not in (None, data):  # stores differ in how they say that it exists
                raise FileExistsError(self.address(path)) from None
            raise

    def append(self, path: str, offset: int, data: bytes) -> None:
        old = self.read(path) or b""
        self.write(path, old[:offset] + data + old[offset + len(data) :])

    def names(self, folder: str) -> list[str]:
        def names(fs: Any, key: str) -> list[str]:
            with suppress(FileNotFoundError):
                inside = (entry.removeprefix(key).strip("/") for entry in fs.ls(key, detail=False))
                return sorted(name for name in inside if name and not name.startswith("."))
            return []

        return self._at(folder, names)

    def entries(self, folder: str) -> dict[str, str | None]:
        found = self._at(folder, lambda fs, key: [entry for entry in fs.find(key) if entry.startswith(f"{key}/")])
        return {entry.removeprefix(f"{self._prefix}/"): None for entry in found}

    def upload(self, path: str, source: Path) -> None:
        self._at(path, lambda fs, key: fs.put_file(str(source), key))

    def download(self, path: str, target: Path) -> None:
        self._at(path, lambda fs, key: fs.get_file(key, str(target)))

    def remove(self, path: str) -> None:
        def remove(fs: Any, key: str) -> None:
            with suppress(FileNotFoundError):
                fs.rm_file(key)

        for file in self.files(path) or [path]:  # one by one, since fsspec's rm takes a name for a pattern
            self._at(file, remove)

    def _at(self, path: str, operation: Callable[[Any, str], T]) -> T:
        """Calls `operation` with the file system and the path's key, and once more if its login was outdated."""
        key = f"{self._prefix}/{path}".rstrip("/")
        for is_last_try in (False, True):
            (fs := self._client.fs).invalidate_cache()  # others write here too
            try:
                (context := copy_context()).run(_is_our_request.set, True)
                return context.run(operation, fs, key)
            except Exception as error:  # each store's client has its own family of exceptions
                problem = str(error) or type(error).__name__
                if is_last_try or not self._client.replace(fs):
                    break
        raise OSError(f"{self.address(path)}: {problem}")
