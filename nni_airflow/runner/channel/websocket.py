"""The runner's end of the WebSocket channel: it copies bytes between the socket and the channel's two files.

This is the server half of RFC 6455, as far as our own client uses it. The `websockets` package, which is that
client, no longer runs on the oldest Python that a worker may have.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import os
import re
import secrets
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Callable

from ..files import read_if_present, write_at
from ..messages import COMMANDS, EVENTS, FRAME_HEADER, MAX_READ, TOKEN

_ACCEPT_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10
_REQUEST = re.compile(rb"GET /(\d+)/(\d+) ")  # the epoch, and the offset in the events


class WebSocketServer:
    """Listens on loopback. Only who can read the environment's token file gets in."""

    def __init__(self, folder: Path, on_commands: Callable[[], None], token_mode: int = 0o600) -> None:
        self._folder = folder
        self._on_commands = on_commands
        self._token = secrets.token_hex(32).encode()
        with open(folder / TOKEN, "wb", opener=lambda path, flags: os.open(path, flags, token_mode)) as file:
            file.write(self._token)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sessions: list[_Session] = []
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_connected(self) -> bool:
        return bool(self._sessions)

    def announce_events(self) -> None:
        for session in list(self._sessions):
            session.news.set()

    def _accept(self) -> None:
        while True:
            with suppress(ConnectionError):
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError, struct.error), connection, connection.makefile("rb") as stream:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(10)
            request = self._shake_hands(connection, stream)
            if not request:
                return
            connection.settimeout(None)
            session = _Session(connection, self._folder, *request)
            self._sessions.append(session)
            try:
                session.run(stream, self._on_commands)
            finally:
                self._sessions.remove(session)

    def _shake_hands(self, connection: socket.socket, stream: IO[bytes]) -> tuple[int, int] | None:
        request, headers = _REQUEST.match(stream.readline(1024)), {}
        for _ in range(50):
            name, colon, value = stream.readline(1024).partition(b":")
            if not colon:
                break
            headers[name.lower()] = value.strip()
        if not request or not hmac.compare_digest(headers.get(b"authorization", b""), b"Bearer " + self._token):
            connection.sendall(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
            return None
        accept = base64.b64encode(hashlib.sha1(headers.get(b"sec-websocket-key", b"") + _ACCEPT_SUFFIX).digest())
        connection.sendall(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept
        )
        return int(request[1]), int(request[2])


class _Session:
    def __init__(self, connection: socket.socket, folder: Path, epoch: int, offset: int) -> None:
        self.news = threading.Event()
        self._connection = connection
        self._commands = folder / COMMANDS / f"{epoch}.jsonl"
        self._events = folder / EVENTS
        self._offset = offset
        self._stored = 0
        self._sending = threading.Lock()
        self._is_over = False

    def run(self, stream: IO[bytes], on_commands: Callable[[], None]) -> None:
        threading.Thread(target=self._push_events, daemon=True).start()
        try:
            while (frame := _read_frame(stream))[0] != _CLOSE:
                kind, payload = frame
                if kind == _PING:
                    self._send(_PONG, payload)
                elif kind == _BINARY:
                    (offset, _), data = FRAME_HEADER.unpack_from(payload), payload[FRAME_HEADER.size :]
                    write_at(self._commands, offset, data)
                    self._stored = offset + len(data)
                    on_commands()
            self._send(_CLOSE, b"")
        finally:
            self._is_over = True
            self.news.set()

    def _push_events(self) -> None:
        with suppress(OSError):
            while not self._is_over:
                self.news.clear()
                while data := read_if_present(self._events, self._offset, MAX_READ):
                    self._send(_BINARY, FRAME_HEADER.pack(self._offset, self._stored) + data)
                    self._offset += len(data)
                self.news.wait()

    def _send(self, kind: int, payload: bytes) -> None:
        size = len(payload)
        length = struct.pack(">B", size) if size < 126 else struct.pack(">BH", 126, size) if size < 2**16 else None
        with self._sending:
            self._connection.sendall(bytes([0x80 | kind]) + (length or struct.pack(">BQ", 127, size)) + payload)


def _read_frame(stream: IO[bytes]) -> tuple[int, bytes]:
    first, second = struct.unpack(">BB", stream.read(2))
    size = second & 0x7F
    if size >= 126:
        size = int.from_bytes(stream.read(2 if size == 126 else 8), "big")
    mask, masked = stream.read(4), stream.read(size)
    if len(masked) < size:
        raise ConnectionResetError
    key = (mask * (size // 4 + 1))[:size]
    return first & 0x0F, (int.from_bytes(masked, "big") ^ int.from_bytes(key, "big")).to_bytes(size, "big")
