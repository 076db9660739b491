"""The dispatcher's side of the channel to one runner."""

import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress

from nni_airflow.runner.channel import wakeup
from nni_airflow.runner.messages import (
    COMMANDS,
    EVENTS,
    MAX_READ,
    Command,
    Event,
    Hello,
    ProtocolError,
    Status,
    decode,
    encode,
)
from nni_airflow.transport.storage import Storage


def decode_events(data: bytes) -> tuple[list[Event], int]:
    events, length = decode(data)
    if not length and len(data) >= MAX_READ:
        raise ProtocolError(f"a message is longer than the limit of {MAX_READ:,} bytes")
    return events, length


def read_events(site: Storage, folder: str, offset: int) -> tuple[list[Event], int]:
    """Some of the events from `offset` on, and the offset after them."""
    events, length = decode_events(site.read(f"{folder}/{EVENTS}", offset, MAX_READ) or b"")
    return events, offset + length


class Channel(ABC):
    """Delivers commands in order and at least once, and events in order and exactly once.

    Neither `send` nor `receive` waits for the runner.
    """

    offset: int
    """How much of the runner's event file has been received."""

    @abstractmethod
    def send(self, commands: Sequence[Command]) -> None: ...

    @abstractmethod
    def receive(self) -> list[Event]: ...

    @abstractmethod
    def close(self) -> None: ...


class FileChannel(Channel):
    """Over a local folder, without a thread in between. Each side notifies the other when it has written."""

    def __init__(
        self, site: Storage, folder: str, status: Status, epoch: int, offset: int, wake: Callable[[], None]
    ) -> None:
        self.offset = offset
        self._site = site
        self._folder = folder
        self._commands = f"{folder}/{COMMANDS}/{epoch}.jsonl"
        self._wake = wake
        self._wakeup = socket.socket(socket.AF_UNIX)
        self._closed = threading.Event()
        self._sent = 0
        self._write(encode([Hello()]))
        with suppress(OSError):
            self._wakeup.connect(status.wakeup_socket or "")
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, commands: Sequence[Command]) -> None:
        self._write(encode(commands))
        wakeup.notify(self._wakeup)

    def receive(self) -> list[Event]:
        before = self.offset
        events, self.offset = read_events(self._site, self._folder, before)
        if self.offset - before > MAX_READ // 2:
            self._wake()
        return events

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self._wakeup.shutdown(socket.SHUT_RDWR)

    def _write(self, data: bytes) -> None:
        self._site.append(self._commands, self._sent, data)
        self._sent += len(data)

    def _listen(self) -> None:
        with self._wakeup, suppress(OSError):
            while self._wakeup.recv(4096):
                self._wake()
        while not self._closed.wait(0.05):
            self._wake()
