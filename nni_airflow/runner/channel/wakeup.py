"""A socket that carries no data: a byte on it says "read the file now", in either direction."""

from __future__ import annotations

import select
import socket
from contextlib import suppress
from pathlib import Path


class WakeupSocket:
    """The runner's end. Where no one is connected, or sockets are not to be had, `wait` is a timer."""

    def __init__(self, folder: Path) -> None:
        self._inside, self._knocker = socket.socketpair()
        self._knocker.setblocking(False)
        self._visitors: list[socket.socket] = []
        self._doors: list[socket.socket] = []
        self.address: str | None = None
        with suppress(OSError, AttributeError):
            door = socket.socket(socket.AF_UNIX)
            door.bind(str(folder / "doorbell"))
            door.listen()
            self._doors, self.address = [door], door.getsockname()

    @property
    def has_clients(self) -> bool:
        return bool(self._visitors)

    def wait(self, timeout: float) -> None:
        for ready in select.select([self._inside, *self._doors, *self._visitors], [], [], timeout)[0]:
            if ready in self._doors:
                visitor, _ = ready.accept()
                visitor.setblocking(False)
                self._visitors.append(visitor)
            elif not _drain(ready):
                self._visitors.remove(ready)
                ready.close()

    def interrupt(self) -> None:
        """Ends a `wait`, from another thread or a signal handler."""
        ring(self._knocker)

    def ring(self) -> None:
        """With no visitor to tell, it ends our own `wait`, so that the next can be shorter."""
        for visitor in list(self._visitors) or [self._knocker]:
            ring(visitor)


def ring(connection: socket.socket) -> None:
    with suppress(OSError):  # a full buffer has rung already, and a closed one has no listener
        connection.send(b"!", getattr(socket, "MSG_DONTWAIT", 0))


def _drain(connection: socket.socket) -> bool:
    try:
        return bool(connection.recv(4096))
    except OSError:
        return False
