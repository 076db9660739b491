"""Serves a container's files and ports on standard input and output, for an Airflow that does not mount them.

This file is piped to the container's Python by itself, so it imports nothing of ours. A request or an answer is a
line of JSON, followed by as many bytes as its `size` says.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import sys
import threading
from contextlib import suppress


def read(path: str, offset: int, limit: int, data: bytes) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset if offset >= 0 else max(file.seek(0, os.SEEK_END) + offset, 0))
        return file.read(limit)


def put(path: str, offset: int, data: bytes) -> bytes:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.seek(offset)
        file.write(data)
    return b""


def publish(draft: str, path: str, only_if_absent: bool, data: bytes) -> bytes:
    try:
        (os.link if only_if_absent else os.replace)(draft, path)
    finally:
        remove(draft, data)
    return b""


def names(folder: str, data: bytes) -> bytes:
    return json.dumps(os.listdir(folder)).encode()


def entries_under(folder: str) -> dict[str, str | None]:
    """Each file under `folder`, and each link with its target."""
    found: dict[str, str | None] = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            if os.path.islink(path):
                found[os.path.relpath(path, folder)] = os.readlink(path)
            elif os.path.isfile(path):
                found[os.path.relpath(path, folder)] = None
    return found


def entries(folder: str, data: bytes) -> bytes:
    return json.dumps(entries_under(folder)).encode()


def link(path: str, target: str, data: bytes) -> bytes:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.symlink(target, path)
    return b""


def make_private(folder: str, data: bytes) -> bytes:
    os.makedirs(folder, 0o700, exist_ok=True)
    return b""


def remove(path: str, data: bytes) -> bytes:
    with suppress(FileNotFoundError):
        (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
    return b""


def dial(port: int, data: bytes) -> bytes:
    """From here on, the two streams are a connection to that port."""
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def pass_inwards() -> None:
        with suppress(OSError):
            while chunk := os.read(0, 2**16):
                connection.sendall(chunk)
        os._exit(0)

    _answer({})
    threading.Thread(target=pass_inwards, daemon=True).start()
    with suppress(OSError):
        while chunk := connection.recv(2**16):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    os._exit(0)


def serve() -> None:
    os.umask(0)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            _answer({}, globals()[request["verb"]](*request["arguments"], sys.stdin.buffer.read(request["size"])))
        except OSError as error:
            _answer({"error": [error.errno, error.strerror, error.filename]})


def _answer(fields: dict[str, object], data: bytes = b"") -> None:
    sys.stdout.buffer.write(json.dumps({**fields, "size": len(data)}).encode() + b"\n" + data)
    sys.stdout.buffer.flush()
