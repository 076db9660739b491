"""Logs in as `ssh NAME` would. The hook reads the Airflow connection, and OpenSSH itself reads `~/.ssh/config`."""

import getpass
import os
import pwd
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paramiko

from nni_airflow.compat import ask_airflow, get_connection, ssh_hook
from nni_airflow.platforms.remote.config import Login
from nni_airflow.platforms.remote.known_hosts import (
    Entry,
    KnownHost,
    UnknownHostError,
    WrongHostKeyError,
    entries_at,
)

_CONNECT_SECONDS = 10


def connect(login: Login) -> paramiko.SSHClient:
    """Raises ConnectionError, with the cause and its fix."""
    try:
        attempt = _Attempt(login)
    except Exception as error:
        raise ConnectionError(f"its SSH settings cannot be used: {error}") from None
    try:
        return attempt.connect()
    except Exception as error:
        raise ConnectionError(attempt.explain(error)) from None


class _Attempt:
    """What the sweep file gives goes before the connection, and that before `~/.ssh/config`."""

    def __init__(self, login: Login) -> None:
        password = login.password and login.password.get_secret_value()
        key_file = None if password or login.ssh_passphrase else login.ssh_key_file
        given = {"remote_host": login.host or "", "username": login.user, "port": login.port, "key_file": key_file}
        self._hook = hook = ssh_hook(login.conn_id, password=password or None, **given)
        if password:
            hook.look_for_keys = False
        elif login.ssh_passphrase:
            passphrase: Any = login.ssh_passphrase.get_secret_value().encode()  # its annotation says str
            hook.pkey = paramiko.PKey.from_path(Path(login.ssh_key_file or "~/.ssh/id_rsa").expanduser(), passphrase)
        connection = get_connection(login.conn_id) if login.conn_id else None
        user, port = login.user or (connection and connection.login), login.port or (connection and connection.port)
        extra = ask_airflow(lambda: connection.extra_dejson) if connection else {}
        self._key_file = key_file or extra.get("key_file")  # the hook's own may be the config's first
        self._config = config = _read_config(hook.remote_host, user, port)
        self._host = (config["hostname"] or [hook.remote_host])[0]
        self._user = next(iter(config["user"]), hook.username)
        self._port = int(next(iter(config["port"]), hook.port or 22))
        self._proxy: _Proxy | None = None

    def connect(self) -> paramiko.SSHClient:
        hook, client, known = self._hook, paramiko.SSHClient(), self._known_host()

        class Transport(paramiko.Transport):
            @property
            def preferred_keys(self) -> tuple[str, ...]:
                return known.in_order(super().preferred_keys)

            @property
            def preferred_ciphers(self) -> tuple[str, ...]:
                return tuple(hook.ciphers or super().preferred_ciphers)

        self._proxy = _Proxy(command) if (command := self._proxy_command()) else None
        client.set_missing_host_key_policy(known)
        try:
            client.connect(
                self._host,
                self._port,
                self._user,
                password=hook.password.strip() if hook.password else None,
                pkey=hook.pkey,
                key_filename=self._key_files(),  # type: ignore[arg-type]
                timeout=hook.conn_timeout or _CONNECT_SECONDS,
                look_for_keys=hook.look_for_keys,
                sock=self._proxy.socket if self._proxy else None,
                banner_timeout=hook.banner_timeout,
                auth_timeout=hook.auth_timeout,
                disabled_algorithms=hook.disabled_algorithms,
                transport_factory=Transport,  # type: ignore[arg-type]
            )
        except BaseException:
            client.close()
            raise
        transport = client.get_transport()
        assert transport
        transport.set_keepalive(hook.keepalive_interval)
        if not self._proxy:  # small messages must not wait for one another
            transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
        return client

    def explain(self, error: Exception) -> str:
        host, port = self._host, self._port
        if isinstance(error, WrongHostKeyError):
            return (
                f"the host key of {host} {error}. If the machine was reinstalled, "
                "replace the key in ~/.ssh/known_hosts, or in the connection's host_key extra."
            )
        if isinstance(error, UnknownHostError):
            scan = f"ssh-keyscan -p {port} {host} >> ~/.ssh/known_hosts"  # which knows no jump host
            learning = f"ssh {self._hook.remote_host} true" if self._proxy else scan
            return (
                f"the host key of {host} is not known. Check it, then add it where Airflow's tasks and triggerer run: "
                f"`{learning}`, or put it in the connection's host_key extra."
            )
        if isinstance(error, paramiko.AuthenticationException) or "authentication methods" in str(error):
            return f"{self._user}@{host} refused the login ({error}). Check the user, and the key or the password."
        if self._proxy and (complaint := self._proxy.complaint()):
            fix = f" Check that `ssh {self._hook.remote_host} true` works here. It asks about any unknown key."
            return f"{host}, port {port}, cannot be reached through its jump host or proxy: {complaint}{fix}"
        return f"{host}, port {port}, cannot be reached over SSH: {str(error) or type(error).__name__}"

    def _known_host(self) -> KnownHost:
        hook, config = self._hook, self._config
        host = next(iter(config["hostkeyalias"]), self._host).lower()
        name = host if self._port == 22 or config["hostkeyalias"] else f"[{host}]:{self._port}"
        listed = " ".join([*config["userknownhostsfile"], *config["globalknownhostsfile"]]).split()
        files = list(map(self._path, listed or ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")))
        entries = [] if hook.allow_host_key_change else entries_at(host, name, files)
        if hook.host_key:
            entries = [Entry("", hook.host_key.get_name(), hook.host_key.get_base64())]
        accepts_unknown = hook.no_host_key_check or hook.allow_host_key_change
        revoked = next((self._path(name) for name in config["revokedhostkeys"] if name != "none"), None)
        return KnownHost(host, entries, revoked, accepts_unknown=accepts_unknown)

    def _path(self, name: str) -> Path:
        """OpenSSH takes `~` from the user database, and Airflow from HOME."""
        return Path(re.sub(rf"^{re.escape(_home_of_openssh())}(?=/\.ssh/)", "~", self._expanded(name))).expanduser()

    def _expanded(self, text: str, quote: Callable[[str], str] = str) -> str:
        """With its tokens filled in, which `ssh -G` leaves to us."""
        tokens = {"%": "%", "h": self._host, "p": self._port, "r": self._user, "n": self._hook.remote_host}
        tokens |= {"d": Path.home(), "u": getpass.getuser(), "l": socket.gethostname()}
        return re.sub(r"%([%hprndul])", lambda match: quote(str(tokens[match[1]])), text)

    def _key_files(self) -> list[str]:
        hook = self._hook
        if self._key_file:
            return [os.path.expanduser(self._key_file)]
        listed = [str(path) for path in map(self._path, self._config["identityfile"]) if path.is_file()]
        return [] if hook.password or hook.pkey else listed

    def _proxy_command(self) -> list[str] | None:
        """OpenSSH logs in to the jump hosts, with all that it can do."""
        if jumps := self._config["proxyjump"]:
            *earlier, last = self._expanded(jumps[0]).split(",")
            through = ["-J", ",".join(earlier)] if earlier else []
            options = ["-o", "BatchMode=yes", "-o", f"ConnectTimeout={_CONNECT_SECONDS}", *through]
            return ["ssh", *_config_option(), *options, "-W", f"[{self._host}]:{self._port}", f"ssh://{last}"]
        if not (line := next(iter(self._config["proxycommand"]), self._hook.host_proxy_cmd)):
            return None
        return ["sh", "-c", f"exec {self._expanded(line, shlex.quote)}"]


class _Proxy:
    """A program that carries the connection. It ends when `socket` is closed."""

    def __init__(self, command: list[str]) -> None:
        self.socket, far = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with far:
            process = subprocess.Popen(command, stdin=far.fileno(), stdout=far.fileno(), stderr=self._errors)
        threading.Thread(target=process.wait, daemon=True).start()

    def complaint(self) -> str:
        self._errors.seek(0)
        return " ".join(self._errors.read().decode(errors="replace").split())[-500:]


def _home_of_openssh() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:  # as in a container that runs under any uid. OpenSSH does not start then
        return ""


def _config_option() -> list[str]:
    """Naming the user's file makes OpenSSH pass over the system's, so that is done only if it would not find it."""
    file = Path("~/.ssh/config").expanduser()
    return ["-F", str(file)] if file.is_file() and Path.home() != Path(_home_of_openssh()) else []


def _read_config(host: str, user: object, port: object) -> dict[str, list[str]]:
    """Each option in lower case, with its values for that host. There are none without OpenSSH."""
    options: dict[str, list[str]] = defaultdict(list)
    if _home_of_openssh() and shutil.which("ssh"):
        given = [*(["-l", str(user)] if user else []), *(["-p", str(port)] if port else [])]
        done = subprocess.run(["ssh", "-G", *_config_option(), *given, "--", host], capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr.strip())
        for name, _, value in (line.partition(" ") for line in done.stdout.splitlines()):
            options[name].append(value)
    return options
