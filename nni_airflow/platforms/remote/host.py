"""A machine that is reached over SSH."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from nni_airflow.platforms.remote.config import Login
from nni_airflow.platforms.remote.sftp import SftpFolder
from nni_airflow.transport.storage import Storage

if TYPE_CHECKING:
    from nni_airflow.platforms.remote.ssh import SshLink


class SshHost:
    """It connects when it is first used, and again after a break. A failure of that is a ConnectionError."""

    def __init__(self, login: Callable[[], Login]) -> None:
        """`login` is called for each connection, so it may read secrets."""
        self._login = login
        self._link: SshLink | None = None
        self._mutex = threading.Lock()

    @classmethod
    def of_connection(cls, conn_id: str) -> "SshHost":
        return cls(lambda: Login.model_validate({"connId": conn_id}))

    def run(self, command: str, stdin: bytes, timeout: float) -> str:
        """All that the command prints, after whatever the login shell does."""
        return self.link().run(command, stdin, timeout)

    def folder(self, path: str) -> Storage:
        """A relative path starts at the user's home."""
        return SftpFolder(self.link, path)

    def close(self) -> None:
        if self._link:
            self._link.close()

    def link(self) -> "SshLink":
        # They import paramiko and Airflow, which merely listing trials need not.
        from nni_airflow.platforms.remote.connecting import connect
        from nni_airflow.platforms.remote.ssh import SshLink

        with self._mutex:
            self._link = self._link or SshLink(lambda: connect(self._login()))
        return self._link
