"""A socket that carries no data: a byte on it says "read the file now", in either direction."""

from __future__ import annotations

import select
import socket
from contextlib import suppress
from pathlib import Path


class WakeupSocket:
    """The runner's end. Where no one is connected, or sockets are not to be had, `wait` is a timer."""

    def __init__(self, folder: Path) -> None:
        self._inside, self._outside = socket.socketpair()
        self._outside.setblocking(False)
        self._clients: list[socket.socket] = []
        self._listeners: list[socket.socket] = []
        self.address: str | None = None
        with suppress(OSError, AttributeError):
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(str(folder / "wakeup"))
            listener.listen()
            self._listeners, self.address = [listener], listener.getsockname()

    @property
    def has_clients(self) -> bool:
        return bool(self._clients)

    def wait(self, timeout: float) -> None:
        for ready in select.select([self._inside, *self._listeners, *self._clients], [], [], timeout)[0]:
            if ready in self._listeners:
                client, _ = ready.accept()
                client.setblocking(False)
                self._clients.append(client)
            elif not _drain(ready):
                self._clients.remove(ready)
                ready.close()

    def interrupt(self) -> None:
        """Ends a `wait`, from another thread or a signal handler."""
        notify(self._outside)

    def notify(self) -> None:
        """With no client to tell, it ends our own `wait`, so that the next can be shorter."""
        for client in list(self._clients) or [self._outside]:
            notify(client)


def notify(connection: socket.socket) -> None:
    with suppress(OSError):  # a full buffer already holds a notification, and a closed one has no listener
        connection.send(b"!", getattr(socket, "MSG_DONTWAIT", 0))


def _drain(connection: socket.socket) -> bool:
    try:
        return bool(connection.recv(4096))
    except OSError:
        return False
