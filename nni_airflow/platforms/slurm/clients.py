"""Runs Slurm's commands, on this machine or on a login node."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Protocol

from nni_airflow.platforms.sdk import SshHost

_SECONDS = 120.0
_MARK = "nni-airflow answers:"  # tells the answer from whatever the login shell prints
# A job gets the variables that sbatch has, and Slurm stores them. Airflow's own are none of its business.
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TZ|LD_LIBRARY_PATH|KRB5CCNAME|MODULEPATH|SLURM_CONF\w*|SBATCH_\w+"
)


class Client(Protocol):
    def call(self, arguments: Sequence[str], stdin: str = "", variables: Mapping[str, str] = {}) -> str:
        """What the command prints. Raises OSError in its own words, if it fails."""


class LocalClient:
    def call(self, arguments: Sequence[str], stdin: str = "", variables: Mapping[str, str] = {}) -> str:
        env = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        if (ours := os.path.dirname(sys.executable)) not in os.get_exec_path():  # its environment was never activated
            env["PATH"] = os.pathsep.join([ours, *os.get_exec_path()])
        try:
            done = subprocess.run(
                arguments,
                input=stdin,
                env=env | dict(variables),
                cwd="/",
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise OSError(f"{arguments[0]} timed out") from None
        except FileNotFoundError:
            raise OSError(f"{arguments[0]} is not installed here. Give connId, to use a login node.") from None
        return _checked(arguments, done.returncode, done.stdout + done.stderr)


class SshClient:
    def __init__(self, host: SshHost) -> None:
        self._host = host

    def call(self, arguments: Sequence[str], stdin: str = "", variables: Mapping[str, str] = {}) -> str:
        """A login shell has the cluster's PATH. All else travels on standard input, so it may be secret."""
        lines = [
            'unset "${!SQUEUE_@}" "${!SCANCEL_@}"',  # a user's defaults would hide jobs
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            f"cd; printf '\\n{_MARK}'; printf %s {shlex.quote(stdin)} | {shlex.join(arguments)} 2>&1",
            f'echo "{_MARK}$?"',
        ]
        printed = self._host.run("bash -l -s", "\n".join(lines).encode() + b"\n", _SECONDS)
        if not (match := re.search(rf"\n{_MARK}(.*){_MARK}(\d+)", printed, re.S)):
            raise OSError(f"bash did not run {arguments[0]} on the login node: {printed.strip()[-300:]}")
        return _checked(arguments, int(match[2]), match[1])


def _checked(arguments: Sequence[str], exit_code: int, output: str) -> str:
    if exit_code:
        raise OSError(" ".join(output.split())[-1000:] or f"{arguments[0]} exited with code {exit_code}")
    return output
