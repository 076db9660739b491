"""A stand-in for a container runtime: a process under bubblewrap, with its own processes and files."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

PEERS = Path(__file__).resolve().parents[2] / ".peers"
PROGRAMS = PEERS / "kubernetes" / "bin"
_SYSTEM = "--ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64"
_PRIVATE = "--ro-bind /etc /etc --dev /dev --proc /proc --perms 1777 --tmpfs /tmp --chdir /tmp"


def search_path(image: str) -> str | None:
    """`python…` and NNI's image have Python 3.8, `pytorch…` has this Python, and `busybox` none. No other exists."""
    if image.startswith("pytorch"):
        return f"{sys.prefix}/bin:/usr/bin"
    if image.startswith(("python", "msranni/nni")):
        return "/opt/python/bin:/usr/bin"
    return "/opt/busybox" if image.startswith("busybox") else None


class Container:
    def __init__(
        self,
        image: str,
        command: Sequence[str],
        variables: Mapping[str, str],
        mounts: Mapping[str, Path],
        user: int | None = None,
    ) -> None:
        self.variables = {"PATH": str(search_path(image)), **variables}
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._user = ["/usr/bin/setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
        arguments = [*_SYSTEM.split(), *_PRIVATE.split(), "--perms", "755", "--dir", "/opt"]
        arguments += ["--ro-bind", str(PEERS / "python38"), "/opt/python", "--perms", "755", "--dir", "/opt/busybox"]
        for program in ("sh", "sleep"):
            arguments += ["--symlink", f"/usr/bin/{program}", f"/opt/busybox/{program}"]
        if image.startswith("pytorch"):
            mounts = {**mounts, **{prefix: Path(prefix) for prefix in (sys.prefix, sys.base_prefix)}}
        for path, source in mounts.items():
            for parent in reversed(Path(path).parents[:-1]):
                arguments += ["--perms", "755", "--dir", str(parent)]
            arguments += ["--bind", str(source), path]
        reader, writer = os.pipe()
        arguments += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--info-fd", str(writer)]
        self._process = subprocess.Popen(
            [PROGRAMS / "bwrap", *arguments, *self._user, *command],
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            pass_fds=[writer],
        )
        os.close(writer)
        with open(reader) as info:
            self._pid = int(json.load(info)["child-pid"])

    def wait(self, timeout: float | None = None) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout)
        return None

    def output(self) -> str:
        return os.pread(self._output.fileno(), 2**20, 0).decode(errors="replace")

    def stop(self, grace_period: float) -> None:
        for number, seconds in ((signal.SIGTERM, grace_period), (signal.SIGKILL, None)):
            if self._process.poll() is None and seconds != 0:
                with suppress(ProcessLookupError):
                    os.kill(self._pid, number)
                self.wait(seconds)

    def execute(self, command: Sequence[str]) -> subprocess.Popen[bytes]:
        as_owner = ["--user", "--preserve-credentials"] if os.getuid() else []
        enter = ["/usr/bin/nsenter", f"--target={self._pid}", *as_owner, "--mount", "--pid", "--root", "--wd"]
        pipe = subprocess.PIPE
        return subprocess.Popen([*enter, *self._user, *command], env=self.variables, stdin=pipe, stdout=pipe, bufsize=0)
