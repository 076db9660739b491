"""The Python that trials get from `python` and `requirements`. A virtual environment is built once on each machine."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Iterator, Mapping

from .host import Host
from .preparation import PreparationError, prepend, run_step
from .system.current import try_lock

_PROGRAMS, _PYTHON = ("Scripts", "python.exe") if sys.platform == "win32" else ("bin", "python3")
_VERSION = re.compile(r"\d+(\.\d+)*")
_IS_BUILT = "nni-airflow-built"


def provide_python(host: Host, folder: Path, variables: Mapping[str, str], abandon: threading.Event) -> dict[str, str]:
    """Returns the variables that make it the `python` of set-up and trials. Raises PreparationError."""
    settings = host.settings
    if not settings.python and not settings.requirements:
        return {}
    uv = shutil.which("uv", path=variables.get("PATH")) if settings.requirements else None
    python = _find(settings.python, variables, has_uv=bool(uv))
    if not settings.requirements:
        path = prepend(variables, "PATH", os.path.dirname(python))
        return {"PATH": prepend(path, "PATH", _folder_that_runs(python, host.scratch))["PATH"]}
    home = _cache(host, variables) / _digest(host, python)
    with home.with_suffix(".lock").open("ab") as lock:
        while not try_lock(lock.fileno()):  # another environment is building it
            if abandon.wait(0.2):
                return {}
        if not (home / _IS_BUILT).exists() or not (home / _PROGRAMS / _PYTHON).exists():
            shutil.rmtree(home, ignore_errors=True)
            (listing := host.scratch / "requirements.txt").write_bytes("\n".join(settings.requirements).encode())
            for command in _commands_to_build(home, python, listing, uv, needs_pip=bool(settings.setup_command)):
                run_step("installing the requirements", command, host, folder, variables, abandon)
            if not abandon.is_set():
                (home / _IS_BUILT).touch()
    return {"PATH": prepend(variables, "PATH", str(home / _PROGRAMS))["PATH"], "VIRTUAL_ENV": str(home)}


def _find(wanted: str | None, variables: Mapping[str, str], *, has_uv: bool) -> str:
    """A program's path, or else a version for uv to find."""
    is_version = bool(wanted and _VERSION.fullmatch(wanted))
    program = f"python{wanted}" if is_version else os.path.expanduser(wanted or _PYTHON)
    if os.path.isdir(program):  # a virtual environment
        program = os.path.join(program, _PROGRAMS, _PYTHON)
    if found := shutil.which(program, path=variables.get("PATH")):
        return os.path.abspath(found)
    if wanted and is_version and has_uv:
        return wanted
    raise PreparationError(f"python: there is no program {program}. Give the full path of one that this machine has.")


def _folder_that_runs(python: str, scratch: Path) -> str:
    """One in which `python` and `python3` are that program. A link would lose its virtual environment."""
    if sys.platform == "win32":
        return os.path.dirname(python)
    (folder := scratch / "python").mkdir()
    for name in ("python", "python3"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n', encoding="utf-8")
        (folder / name).chmod(0o700)
    return str(folder)


def _cache(host: Host, variables: Mapping[str, str]) -> Path:
    folder = Path(variables.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "nni-airflow", "virtualenvs")
    with suppress(OSError):
        if folder.is_absolute():
            folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else host.scratch  # a container's user may have no home


def _digest(host: Host, python: str) -> str:
    """Of all that decides its content. `setupCommand` may install more into it."""
    settings, hash = host.settings, hashlib.sha256()
    base = os.path.realpath(python) if os.path.isabs(python) else python
    hash.update(ascii([settings.requirements, settings.setup_command, base, platform.machine()]).encode())
    for file in _local_files(settings.requirements, host.workspace.code):
        hash.update(file.read_bytes())
    return hash.hexdigest()[:16]


def _local_files(requirements: list[str], code: Path) -> Iterator[Path]:
    """Those of the wheels and projects that are named by their paths."""
    for line in requirements:
        path = code / re.sub(r"^.*?file://|\[.*\]$", "", line)
        if re.search(r"^\.|/|\.whl$", line) and os.path.exists(path):
            files = sorted(path.rglob("*")) if path.is_dir() else [path]
            yield from (file for file in files if file.is_file() and not _is_built(file.relative_to(path)))


def _is_built(path: Path) -> bool:
    return any(part in ("build", "__pycache__") or part.endswith(".egg-info") or part[0] == "." for part in path.parts)


def _commands_to_build(home: Path, python: str, listing: Path, uv: str | None, *, needs_pip: bool) -> list[list[str]]:
    own, install = str(home / _PROGRAMS / _PYTHON), ["pip", "install", "--requirement", str(listing)]
    if uv:  # trials may be kept from writing bytecode, and would then compile it each time
        return [
            [uv, "venv", "--no-project", *["--seed"] * needs_pip, "--python", python, str(home)],
            [uv, *install, "--python", own, "--compile-bytecode"],
        ]
    return [[python, "-m", "venv", str(home)], [own, "-m", *install, "--disable-pip-version-check"]]
