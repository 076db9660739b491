"""The channel to a runner that is far away, or has a WebSocket. A thread does all the waiting."""

import logging
import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from nni_airflow.runner.messages import (
    COMMANDS,
    EVENTS,
    FRAME_HEADER,
    MAX_READ,
    TOKEN,
    Command,
    Event,
    Hello,
    ProtocolError,
    encode,
)
from nni_airflow.transport.channel import Channel, decode_events
from nni_airflow.transport.storage import Storage

log = logging.getLogger(__name__)

_REDIAL_SECONDS = 5.0
_MOST_FAULTS = 240  # in a row, a quarter of a second apart


class RelayChannel(Channel):
    """Both ways, it moves the bytes of a file by their offset: over the socket if that is up, else by storage.

    So the two can take over from each other at any byte, and nothing is lost or doubled.
    """

    def __init__(
        self,
        site: Storage,
        folder: str,
        epoch: int,
        offset: int,
        wake: Callable[[], None],
        dial: Callable[[], socket.socket] | None,
        sign: Callable[[bytes], bytes] = bytes,
    ) -> None:
        self.offset, self._sign = offset, sign
        self._site, self._folder, self._epoch, self._wake, self._dial = site, folder, epoch, wake, dial
        self._mutex = threading.Lock()
        self._inbound = b""  # fetched from `offset` on, and not yet received
        self._outbound = sign(encode([Hello()]))  # from `_stored` on: not yet known to be in the runner's file
        self._stored = 0
        self._nudges: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._last_traffic = time.monotonic()
        self._is_closed = False
        self._fault: Exception | None = None
        self.is_on_socket = False
        threading.Thread(target=self._run, daemon=True).start()

    def send(self, commands: Sequence[Command]) -> None:
        with self._mutex:
            self._outbound += b"".join(self._sign(encode([command])) for command in commands)
        self._nudges.put(None)

    def receive(self) -> list[Event]:
        if self._fault:
            raise ProtocolError(str(self._fault))
        with self._mutex:
            events, length = decode_events(self._inbound)
            self._inbound, self.offset = self._inbound[length:], self.offset + length
        return events

    def close(self) -> None:
        self._is_closed = True
        self._nudges.put(None)

    def _run(self) -> None:
        try:
            self._relay()
        except Exception as error:
            self._fault = error
            self._wake()

    def _relay(self) -> None:
        next_dial, faults = 0.0, 0
        while not self._is_closed:
            if self._dial and time.monotonic() >= next_dial:
                try:
                    self._use_socket(self._dial)
                except (OSError, EOFError, WebSocketException) as error:
                    log.log(logging.DEBUG if next_dial else logging.INFO, "Using files, without a WebSocket: %s", error)
                self.is_on_socket, next_dial = False, time.monotonic() + _REDIAL_SECONDS
            try:
                self._use_files()
                # After any traffic, more is likely at once. In a long trial, two polls a second will do.
                self._pause(min(0.002 + (time.monotonic() - self._last_traffic) / 10, 0.5))
                faults = 0
            except OSError as error:
                faults += not isinstance(error, ConnectionError)  # a dropped link is for the status polls to judge
                if faults > _MOST_FAULTS:
                    raise
                time.sleep(0.25)

    def _use_files(self) -> None:
        with self._mutex:
            start, data = self._stored, self._outbound
        if data:
            self._site.append(f"{self._folder}/{COMMANDS}/{self._epoch}.jsonl", start, data)
            self._confirm(start + len(data))
        if len(self._inbound) < MAX_READ:
            start = self._fetched()
            self._take(start, self._site.read(f"{self._folder}/{EVENTS}", start, MAX_READ) or b"")

    def _use_socket(self, dial: Callable[[], socket.socket]) -> None:
        token = (self._site.read(f"{self._folder}/{TOKEN}") or b"").decode()
        with connect(
            f"ws://runner/{self._epoch}/{self._fetched()}",
            sock=dial(),
            additional_headers={"Authorization": f"Bearer {token}"},
            compression=None,
            max_size=2 * MAX_READ,
            close_timeout=1,
            logger=QUIET,
        ) as connection:
            reader = threading.Thread(target=self._read_socket, args=(connection,), daemon=True)
            self.is_on_socket, sent = True, self._stored
            reader.start()
            while self.is_on_socket and not self._is_closed:
                with self._mutex:
                    data = self._outbound[sent - self._stored :]
                if data:
                    connection.send(FRAME_HEADER.pack(sent, 0) + data)
                    sent += len(data)
                self._pause(1)
        reader.join()

    def _read_socket(self, connection: ClientConnection) -> None:
        with suppress(OSError, WebSocketException):
            for frame in connection:
                assert isinstance(frame, bytes)
                start, stored = FRAME_HEADER.unpack_from(frame)
                self._confirm(stored)
                self._take(start, frame[FRAME_HEADER.size :])
        self.is_on_socket = False
        self._nudges.put(None)

    def _fetched(self) -> int:
        with self._mutex:
            return self.offset + len(self._inbound)

    def _take(self, start: int, data: bytes) -> None:
        with self._mutex:
            known = self.offset + len(self._inbound) - start
            if not 0 <= known < len(data):
                return
            self._inbound += data[known:]
        self._last_traffic = time.monotonic()
        self._wake()

    def _confirm(self, stored: int) -> None:
        with self._mutex:
            if stored > self._stored:
                self._outbound, self._stored = self._outbound[stored - self._stored :], stored
                self._last_traffic = time.monotonic()

    def _pause(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._nudges.get(timeout=seconds)


QUIET = logging.Logger("websocket", logging.CRITICAL)  # a dropped socket is routine here, and its log has the token
