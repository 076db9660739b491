"""A real sshd on loopback, behind a link that can be cut or slowed. For the tests and the benchmarks."""

import getpass
import os
import queue
import shlex
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tools.local_airflow import free_port

SFTP_SERVER = "/usr/lib/openssh/sftp-server"


class Link:
    """Forwards a port, `delay` seconds late in each direction."""

    def __init__(self, target: int, delay: float) -> None:
        self.is_up = True
        self.connections = 0
        self._target, self._delay = target, delay
        self._sockets: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Drops every connection, and refuses new ones until `is_up` is set again."""
        self.is_up = False
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError), self._listener:
            while near := self._listener.accept()[0]:
                if not self.is_up:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self.connections += 1
                self._sockets += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                    threading.Thread(target=self._take, args=(source, in_flight), daemon=True).start()
                    threading.Thread(target=self._give, args=(sink, in_flight), daemon=True).start()

    def _take(self, source: socket.socket, in_flight: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while data := source.recv(2**16):
                in_flight.put((time.monotonic() + self._delay, data))
        in_flight.put((0, b""))

    @staticmethod
    def _give(sink: socket.socket, in_flight: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while (packet := in_flight.get())[1]:
                time.sleep(max(packet[0] - time.monotonic(), 0))
                sink.sendall(packet[1])
            sink.shutdown(socket.SHUT_RDWR)


class LocalSshd:
    """It lets the current user in, with a home of its own. `login` is the shell line that runs each command."""

    def __init__(
        self,
        folder: Path,
        login: str = 'exec sh -c "$SSH_ORIGINAL_COMMAND"',
        *,
        delay: float = 0,
        options: Sequence[str] = (),
        wrapper: Sequence[str] = (),
    ) -> None:
        self.folder, self.home, self.key = folder, folder / "home", folder / "id"
        self.home.mkdir(parents=True)
        for name in ("host", "id"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        self.host_key = " ".join((folder / "host.pub").read_text().split()[:2])
        self.direct_port = free_port()
        (folder / "login").write_text(f"export HOME={shlex.quote(str(self.home))}; cd\n{login}\n")
        settings = [
            *options,  # the first value of a setting counts
            f"ListenAddress 127.0.0.1:{self.direct_port}",
            f"HostKey {folder / 'host'}",
            f"AuthorizedKeysFile {folder / 'id.pub'}",
            f"ForceCommand sh {folder / 'login'}",
            f"Subsystem sftp {SFTP_SERVER}",
            *("PidFile none", "StrictModes no", "UsePAM no", "PasswordAuthentication no"),
        ]
        (folder / "sshd_config").write_text("\n".join(settings) + "\n")
        self._wrapper = wrapper
        self.link = Link(self.direct_port, delay)

    def __enter__(self) -> Self:
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        sshd = shutil.which("sshd") or "/usr/sbin/sshd"
        with (self.folder / "log").open("w") as log:
            command = [*self._wrapper, sshd, "-D", "-e", "-f", str(self.folder / "sshd_config")]
            self._process = subprocess.Popen(command, stderr=log)
        while "listening" not in (self.folder / "log").read_text():
            if self._process.poll() is not None:
                raise RuntimeError(f"sshd has exited: {(self.folder / 'log').read_text()}")
            time.sleep(0.01)
        return self

    def __exit__(self, *_: object) -> None:
        self.link.close()
        self._process.terminate()
        self._process.wait()

    def connection(self, port: int | None = None) -> dict[str, Any]:
        """As an Airflow connection."""
        extra = {"key_file": str(self.key), "host_key": self.host_key, "look_for_keys": False}
        address = {"host": "127.0.0.1", "port": port or self.link.port}
        return {"conn_type": "ssh", **address, "login": getpass.getuser(), "extra": extra}
