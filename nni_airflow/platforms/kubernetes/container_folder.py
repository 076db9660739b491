"""A folder in a container, reached through a small file server that is started there."""

import io
import json
import posixpath
import socket
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

from nni_airflow.runner.scripts import file_server
from nni_airflow.transport.storage import Storage

_CHUNK = 2**20  # so that polls get their turn during a large transfer
_LONGEST_ANSWER = 64 * 2**20
_SOURCE = Path(file_server.__file__).read_bytes()
BOOTSTRAP = f"import sys; exec(sys.stdin.buffer.read({len(_SOURCE)})); serve()"


class Pipe(Protocol):
    """The standard streams of a Python that runs BOOTSTRAP. When it ends or stalls, both raise ConnectionError."""

    def send(self, data: bytes) -> None: ...
    def receive(self, *, without_timeout: bool = False) -> bytes: ...
    def close(self) -> None: ...


class _Session:
    def __init__(self, pipe: Pipe) -> None:
        self.pipe = pipe
        self.unread = bytearray()
        pipe.send(_SOURCE)

    def ask(self, verb: str, arguments: tuple[Any, ...], data: bytes) -> bytes:
        self.pipe.send(json.dumps({"verb": verb, "arguments": arguments, "size": len(data)}).encode() + b"\n" + data)
        while b"\n" not in self.unread:
            self._take_in()
        try:
            answer = json.loads(self._cut(self.unread.index(b"\n") + 1))
            size, error = int(answer["size"]), answer.get("error")
        except (ValueError, KeyError, TypeError):
            raise ConnectionError("the container's Python printed something else than its answer") from None
        if error:
            raise OSError(*error)
        while len(self.unread) < size:
            self._take_in()
        return self._cut(size)

    def _take_in(self) -> None:
        if len(self.unread) > _LONGEST_ANSWER:
            raise ConnectionError(f"the container's answer is longer than {_LONGEST_ANSWER // 2**20} MB")
        self.unread += self.pipe.receive()

    def _cut(self, size: int) -> bytes:
        data = bytes(self.unread[:size])
        del self.unread[:size]
        return data


class ContainerFolder(Storage):
    """`connect` raises FileNotFoundError if the container is not running. The folder then reads as empty."""

    def __init__(self, connect: Callable[[], Pipe], root: str, *, is_private: bool = False) -> None:
        """One that `is_private` is made for the container's user alone, before anything is written into it."""
        self._must_be_made = is_private
        self._connect = connect
        self._root = root
        self._session: _Session | None = None
        self._mutex = threading.Lock()

    def address(self, path: str = "") -> str:
        return posixpath.join(self._root, path).rstrip("/")

    def read(self, path: str, offset: int = 0, limit: int | None = None) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if limit is not None or offset < 0:
                return self._ask("read", self.address(path), offset, -1 if limit is None else limit)
            self._copy_out(path, offset, buffer := io.BytesIO())
            return buffer.getvalue()
        return None

    def write(self, path: str, data: bytes) -> None:
        self._copy_in(path, io.BytesIO(data), only_if_absent=False)

    def create(self, path: str, data: bytes) -> None:
        self._copy_in(path, io.BytesIO(data), only_if_absent=True)

    def append(self, path: str, offset: int, data: bytes) -> None:
        self._ask("put", self.address(path), offset, data=data)

    def names(self, folder: str) -> list[str]:
        return sorted(name for name in self._list("names", folder) if not name.startswith("."))

    def entries(self, folder: str) -> dict[str, str | None]:
        found = dict(self._list("entries", folder))
        return {f"{folder}/{path}": found[path] for path in found if not {"", ".", ".."} & {*path.split("/")}}

    def link(self, path: str, target: str) -> None:
        self._ask("link", self.address(path), target)

    def upload(self, path: str, source: Path) -> None:
        with source.open("rb") as file:
            self._copy_in(path, file, only_if_absent=False)

    def download(self, path: str, target: Path) -> None:
        with target.open("wb") as file:
            self._copy_out(path, 0, file)

    def remove(self, path: str) -> None:
        self._ask("remove", self.address(path))

    def dial(self, port: int) -> socket.socket:
        """A connection to the container's own loopback."""
        session = _Session(self._connect())
        near, far = socket.socketpair()

        def pump(receive: Callable[[], bytes], send: Callable[[bytes], None]) -> None:
            with suppress(OSError):
                while data := receive():
                    send(data)
            session.pipe.close()
            with suppress(OSError):
                far.shutdown(socket.SHUT_RDWR)

        try:
            session.ask("dial", (port,), b"")
        except OSError:
            session.pipe.close()
            raise
        inwards = (lambda: far.recv(2**16), session.pipe.send)
        outwards = (lambda: session.pipe.receive(without_timeout=True), far.sendall)
        for ends in (inwards, outwards):
            threading.Thread(target=pump, args=ends, daemon=True).start()
        return near

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.pipe.close()

    def _list(self, verb: str, folder: str) -> Any:
        try:
            return json.loads(self._ask(verb, self.address(folder)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _copy_in(self, path: str, source: IO[bytes], *, only_if_absent: bool) -> None:
        draft, offset = f"{posixpath.dirname(self.address(path))}/.{uuid.uuid4().hex}", 0
        while (chunk := source.read(_CHUNK)) or not offset:
            self._ask("put", draft, offset, data=chunk)
            offset += _CHUNK
        self._ask("publish", draft, self.address(path), only_if_absent)

    def _copy_out(self, path: str, offset: int, target: IO[bytes]) -> None:
        while target.write(self._ask("read", self.address(path), offset, _CHUNK)) == _CHUNK:
            offset += _CHUNK

    def _ask(self, verb: str, *arguments: Any, data: bytes = b"") -> bytes:
        with self._mutex:
            try:
                session = self._session = self._session or _Session(self._connect())
                if self._must_be_made and verb in ("put", "link"):  # these make the folders that are missing
                    session.ask("make_private", (self._root,), b"")
                    self._must_be_made = False
                return session.ask(verb, arguments, data)
            except ConnectionError:
                self.close()
                raise
