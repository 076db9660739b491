"""Calls `ssh_helper` in a host's Python, whether its login shell is a POSIX one, cmd.exe or PowerShell."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nni_airflow.platforms.base import StartError
from nni_airflow.runner.scripts import ssh_helper

if TYPE_CHECKING:
    from nni_airflow.platforms.remote.ssh import SshLink

_CALL_SECONDS = 300.0  # removing a large folder takes a while


class HostPython:
    """The shell is never identified. Ways to start Python are tried in turn, and the one that answers is kept."""

    def __init__(self, link: Callable[[], "SshLink"], folder: str | None) -> None:
        self._link = link
        self._commands = [*_in_folder(folder), "python3 -", "python -", "py -3 -"]

    def call(self, function: str, *arguments: Any) -> Any:
        """The arguments travel on standard input, so they may be secret."""
        call = json.dumps([function, arguments])
        script = f"{Path(ssh_helper.__file__).read_text()}\nCALL = {call!r}\nanswer(CALL)\n".encode()
        complaints = []
        for command in self._commands:
            output = self._link().run(command, script, _CALL_SECONDS)
            _, found, answer = output.rpartition(f"\n{ssh_helper.ANSWER}")
            if found:
                self._commands = [command]
                if "error" in (outcome := json.loads(answer.splitlines()[0])):
                    raise StartError(f"its Python could not {function}: {outcome['error']}")
                return outcome["result"]
            last_line = [line for line in ("no output", *output.splitlines()) if line.strip()][-1]
            complaints.append(f"`{command.removesuffix(' -')}` gave: {last_line[:200]}")
        raise StartError(
            "no Python 3.8 or later answered there. Install one, or name its folder in pythonPath.\n"
            + "\n".join(complaints)
        )


def _in_folder(folder: str | None) -> list[str]:
    if not folder:
        return []
    if folder.startswith("~/"):  # an SSH command starts at home
        folder = f".{folder[1:]}"
    is_windows = "\\" in folder or folder[1:2] == ":"
    program = f"{folder.rstrip(chr(92))}\\python.exe" if is_windows else f"{folder}/python3"
    for_powershell = "& '{}' -".format(program.replace("'", "''"))
    return [f'"{program}" -' if is_windows else f"{shlex.quote(program)} -", for_powershell]
