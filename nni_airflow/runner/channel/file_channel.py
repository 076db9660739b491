"""The runner's side of the file channel, and its lease."""

from __future__ import annotations

import errno
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from ..files import read_if_present, write_at
from ..messages import COMMANDS, EVENTS, FINISH, LEASE, LONGEST_LEASE, STAY, Command, Event, Hello, decode, encode
from ..signing import Signer

_FULL_DISK_SECONDS = 60


class ChannelFiles:
    def __init__(self, environment: Path, own: Path, signer: Signer | None = None) -> None:
        self._signer = signer
        self._commands = environment / COMMANDS
        self._commands.mkdir(exist_ok=True)
        self._epoch = -1
        self._offset = 0
        self._events = own / EVENTS
        self._sent = 0
        self._mutex = threading.Lock()
        self._append(encode([Hello()]))

    def receive(self) -> list[Command]:
        """New commands from the newest dispatcher. It repeats whatever its predecessors left open."""
        stems = (name.partition(".")[0] for name in os.listdir(self._commands))
        newest = max((int(stem) for stem in stems if stem.isdigit()), default=-1)
        if newest > self._epoch:
            self._epoch, self._offset = newest, 0
        data = read_if_present(self._commands / f"{self._epoch}.jsonl", self._offset)
        lines = data[: data.rfind(b"\n") + 1].splitlines(keepends=True)
        commands = decode(b"".join(self._signer.verify(COMMANDS, line) if self._signer else line for line in lines))[0]
        self._offset += sum(map(len, lines))
        return commands

    def send(self, event: Event) -> None:
        self._append(encode([event]))

    def _append(self, data: bytes) -> None:
        with self._mutex:
            deadline = time.monotonic() + _FULL_DISK_SECONDS
            while True:
                try:
                    write_at(self._events, self._sent, data)  # which closes the file, so that NFS shows the write
                    break
                except OSError as error:
                    if error.errno not in (errno.ENOSPC, errno.EDQUOT) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.5)
            self._sent += len(data)


class Lease:
    def __init__(self, folder: Path, duration: float) -> None:
        self._file = folder / LEASE
        self._duration = duration
        self._content = b""
        self._renewed = time.monotonic()

    def has_expired(self, is_busy: bool) -> bool:
        with suppress(OSError):
            if (content := read_if_present(self._file)) and content != self._content:
                self._content, self._renewed = content, time.monotonic()
        term = self._content.partition(b" ")[2]
        is_extended = term == STAY.encode() or (term == FINISH.encode() and is_busy)
        return time.monotonic() - self._renewed > max(self._duration, LONGEST_LEASE * is_extended)
