"""What happens once in an environment, before its first trial."""

from __future__ import annotations

import json
import os
import pkgutil
import py_compile
import threading
from contextlib import suppress
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from typing import Mapping

from .folders.layout import describe_alteration
from .host import Host
from .jobs.log import Log
from .jobs.process import Process
from .messages import LINKS_VARIABLE, SETUP_LOG
from .system.current import ProcessTree, Script, check, command_line, compose, describe_exit
from .system.shell import CommandError

_AT_PYTHONS_START = ("sitecustomize", "_nni_linked_files", "_nni_rank_output", "_nni_software")


class PreparationError(Exception):
    pass


def trial_variables(inherited: Mapping[str, str], given: Mapping[str, str], path_prefix: str | None) -> dict[str, str]:
    variables = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", **inherited, **given}
    variables.pop("NNI_TRIAL_COMMAND_CHANNEL", None)  # it would send metrics to some NNI manager
    return prepend(variables, "PATH", os.path.expanduser(path_prefix)) if path_prefix else variables


def standin_package(scratch: Path) -> Path:
    return scratch / "standin" / "nni"


def install_standin(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Makes `import nni` find the stand-in. It is compiled here, because trials may not write bytecode."""
    package = standin_package(folder)
    package.mkdir(parents=True)
    found = pkgutil.iter_modules([str(standin_package(Path(__file__).parent))])  # which may be in a zip
    for module in (*_AT_PYTHONS_START, "nni/__init__", *(f"nni/{entry.name}" for entry in found)):
        path = package.parent / f"{module}.py"
        path.write_bytes(pkgutil.get_data(__package__, f"standin/{module}.py") or b"")
        if bytecode := _shipped_bytecode(module):
            (cache := Path(cache_from_source(str(path)))).parent.mkdir(exist_ok=True)
            cache.write_bytes(bytecode)
        else:
            py_compile.compile(str(path))
    return prepend(variables, "PYTHONPATH", str(package.parent))


def _shipped_bytecode(module: str) -> bytes | None:
    """The runner's zip has it for the version of Python that Airflow runs on."""
    with suppress(OSError):
        if (bytecode := pkgutil.get_data(__package__, f"standin/{module}.pyc")) and bytecode.startswith(MAGIC_NUMBER):
            return bytecode
    return None


def run_setup(host: Host, folder: Path, variables: Mapping[str, str], abandon: threading.Event) -> None:
    """Runs `setupCommand`. A server that it starts in the background lives as long as the environment."""
    if host.settings.setup_command:
        if host.workspace.has_large_files:
            variables = {**variables, LINKS_VARIABLE: "1"}
        run_step("setupCommand", host.settings.setup_command, host, folder, variables, abandon)
        if altered := host.workspace.altered():
            raise PreparationError(f"setupCommand {describe_alteration(altered)}.")


def check_functions(host: Host, folder: Path, abandon: threading.Event) -> None:
    for command, *expected in host.settings.functions:
        variables = {**host.variables, "NNI_EXPECTED_CALL": json.dumps(expected)}
        run_step(
            f"the check of the function {command.split()[-1]}", f"{command} --check", host, folder, variables, abandon
        )


def run_step(
    what: str,
    command: str | list[str],
    host: Host,
    folder: Path,
    variables: Mapping[str, str],
    abandon: threading.Event,
) -> None:
    """Runs a shell line, or a program with its arguments. Raises PreparationError."""
    try:
        text = compose([command], [])[0] if isinstance(command, str) else command_line(command)
        script = Script(text, host.scratch / "setup-failure", folder / SETUP_LOG)
    except CommandError as error:
        raise PreparationError(f"{what} {error}") from None
    log = Log(folder / SETUP_LOG, host.masker)
    tree = ProcessTree(script.text, host.workspace.code, variables, f"{host.settings.environment}/setup")
    has_exited = threading.Event()
    process = Process(tree, log.feed, has_exited.set, log.close)
    while not has_exited.wait(0.2):
        if abandon.is_set():
            process.end(0)
            break
    if code := script.failure() or script.exit_code(tree.process.returncode):
        process.await_output(0.5)
        raise PreparationError(f"{what} {describe_exit(code)}.\n{log.tail()}".strip())


def check_python_path(folder: str | None) -> None:
    if folder and not os.path.isdir(os.path.expanduser(folder)):
        raise PreparationError(f"pythonPath {folder} is not a folder. Name the one that holds python.")


def check_command(host: Host) -> None:
    try:
        for pieces in host.settings.commands[host.role]:
            check(pieces, host.workspace.code, host.variables)
    except CommandError as error:
        raise PreparationError(f"trialCommand {error}") from None


def prepend(variables: Mapping[str, str], name: str, entry: str) -> dict[str, str]:
    return {**variables, name: os.pathsep.join(filter(None, [entry, variables.get(name)]))}
