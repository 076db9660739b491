"""One SSH connection to one machine, reused, and reopened with backoff."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import paramiko

TIMEOUT = 30.0
"""For any one answer. After that the link counts as dropped."""
_LONGEST_PAUSE = 15.0
_SESSIONS = 4  # sshd allows ten to a connection by default

logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # it logs a traceback for each error that it then raises


class _Talkative:
    """A channel without what the login shell printed first. Text has no NUL, and SFTP's first byte is one."""

    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._has_begun = False

    def recv(self, size: int) -> bytes:
        while not self._has_begun:
            if (byte := self._channel.recv(1)) in (b"\0", b""):
                self._has_begun = True
                return byte
        return self._channel.recv(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._channel, name)


class SshLink:
    """Safe to use from several threads. Whatever goes wrong with the link is a ConnectionError."""

    def __init__(self, log_in: Callable[[], paramiko.SSHClient]) -> None:
        self._log_in = log_in
        self._client: paramiko.SSHClient | None = None
        self._idle: list[paramiko.SFTPClient] = []
        self._connecting = threading.Lock()
        self._sessions = threading.Semaphore(_SESSIONS)
        self._problem, self._pause, self._retry_at = "", 0.0, 0.0

    def run(self, command: str, stdin: bytes, timeout: float) -> str:
        """All that the command prints."""
        with (
            self._sessions,
            self._in_use() as transport,
            self._session(transport, lambda c: c.exec_command(command)) as channel,
        ):
            channel.settimeout(timeout)
            channel.set_combine_stderr(True)
            with suppress(OSError):  # a command that does not exist reads nothing
                channel.sendall(stdin)
                channel.shutdown_write()
            output = channel.makefile("rb").read()
            if not transport.is_active():
                raise EOFError
        return output.decode(errors="replace")

    @contextmanager
    def sftp(self) -> Iterator[paramiko.SFTPClient]:
        """A session for this thread alone. Errors about files pass as the OSError that they are."""
        with self._sessions, self._in_use() as transport:
            client = self._take_idle(transport) or self._open_sftp(transport)
            try:
                yield client
            except UnicodeError as error:
                raise OSError(f"a file's name is not UTF-8: {error.args[1]!r}. Rename it.") from None
            finally:
                self._idle.append(client)

    def dial(self, port: int) -> paramiko.Channel:
        """A connection to the machine's own loopback."""
        with self._in_use() as transport:
            channel = transport.open_channel("direct-tcpip", ("127.0.0.1", port), ("127.0.0.1", 0), timeout=TIMEOUT)
        vars(channel).update(family=socket.AF_UNSPEC, setsockopt=lambda *_: None)  # all that it lacks to be a socket
        return channel

    def close(self) -> None:
        if self._client:
            self._client.close()

    @contextmanager
    def _in_use(self) -> Iterator[paramiko.Transport]:
        transport = self._connect()
        try:
            yield transport
        except paramiko.ChannelException as error:  # the server refused this one thing, and the link is fine
            raise ConnectionError(f"the SSH server refused a channel: {error.text}") from None
        except (paramiko.SSHException, paramiko.SFTPError, EOFError, TimeoutError) as error:
            transport.close()
            raise ConnectionError(f"the SSH link dropped ({str(error) or type(error).__name__})") from None

    def _take_idle(self, transport: paramiko.Transport) -> paramiko.SFTPClient | None:
        with suppress(IndexError):
            while True:
                channel = (client := self._idle.pop()).get_channel()
                if channel and not channel.closed and channel.get_transport() is transport:
                    return client
        return None

    def _open_sftp(self, transport: paramiko.Transport) -> paramiko.SFTPClient:
        channel = self._session(transport, lambda channel: channel.invoke_subsystem("sftp"))
        channel.settimeout(TIMEOUT)
        return paramiko.SFTPClient(_Talkative(channel))  # type: ignore[arg-type]

    @staticmethod
    def _session(transport: paramiko.Transport, request: Callable[[paramiko.Channel], None]) -> paramiko.Channel:
        try:
            channel = transport.open_session(timeout=TIMEOUT)
        except paramiko.ChannelException:
            raise ConnectionError(f"sshd refused a session. Its MaxSessions must be {2 * _SESSIONS} or more.") from None
        watchdog = threading.Timer(TIMEOUT, transport.close)  # paramiko would wait for the answer for ever
        watchdog.daemon = True
        watchdog.start()
        try:
            request(channel)
        finally:
            watchdog.cancel()
        return channel

    def _connect(self) -> paramiko.Transport:
        with self._connecting:
            transport = self._client.get_transport() if self._client else None
            if transport and transport.is_active():
                return transport
            if time.monotonic() < self._retry_at:
                raise ConnectionError(self._problem)
            try:
                self._client = self._log_in()
            except OSError as error:
                self._problem = str(error)
                self._pause = min(self._pause * 2 or 0.25, _LONGEST_PAUSE)
                self._retry_at = time.monotonic() + self._pause
                raise ConnectionError(self._problem) from None
            self._pause = 0
            transport = self._client.get_transport()
            assert transport
            return transport
