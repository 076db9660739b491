"""Puts values into a Windows command so that they stay text, and checks that a command can start.

cmd.exe has no quoting that holds for all text. So a command that does not need it runs without it, and one that
does takes only values that quotes protect.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from .shell import NO_PROGRAM_FROM_PARAMETERS, CommandError

_BUILT_IN = re.compile(r"call|cd|chdir|copy|del|dir|echo|exit|for|if|md|mkdir|move|path|pushd|rem|set|start|type", re.I)
_CANNOT_FAIL = re.compile(r"[\s(@]*(echo|set)\b", re.I)
_PLAIN_PYTHON_OR_EXE = re.compile(r'\s*(python[\d.]*|py|\S+\.exe|"[^"]+\.exe") [^&|<>%^\n]*', re.I)


class Script:
    """`compose` has seen to it that the command ends at the first program that fails, and with that one's exit code."""

    def __init__(self, command: str, record: Path, log: Path) -> None:
        self.text = command

    def failure(self) -> int | None:
        return None

    def exit_code(self, code: int | None) -> int | None:
        return code


def compose(pieces: Sequence[str], values: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The whole command line, with `values` between its `pieces`. No variables are needed."""
    needs_cmd = not _PLAIN_PYTHON_OR_EXE.fullmatch("_".join(pieces).rstrip())
    command = _with_our_python(pieces[0])
    is_quoted = False
    for before, value, after in zip(pieces, values, pieces[1:]):
        is_quoted ^= bool(before.count('"') % 2)
        if re.search(r'(\A|[&|(\n])\s*"\Z' if is_quoted else r"(\A|[&|(\n])\s*\Z", command):
            raise CommandError(NO_PROGRAM_FROM_PARAMETERS)
        if needs_cmd and re.search(r'["%\r\n]', value):
            raise CommandError(
                f"needs cmd.exe, which would not take {value!r} as text. Make it one call of python or an .exe."
            )
        # A program splits its command line itself: there, backslashes are special only before a quote.
        escaped = re.sub(r'(\\*)"', r'\1\1\\"', value)
        if not is_quoted or after.startswith('"'):
            escaped = re.sub(r"(\\+)\Z", r"\1\1", escaped)
        command += (escaped if is_quoted else f'"{escaped}"') + after
    return f'cmd.exe /d /v:off /s /c "{_as_one_line(command)}"' if needs_cmd else command.strip(), {}


def plain_words(command: str) -> list[str]:
    """The words of a command that needs no cmd.exe, and whose quotes only group; none for any other."""
    if not _PLAIN_PYTHON_OR_EXE.fullmatch(command.rstrip()) or re.search(r'[\\"]"', command) or command.count('"') % 2:
        return []
    return [word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|[^\s"])+', _with_our_python(command))]


def command_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words)


def _with_our_python(command: str) -> str:
    """The command for a `trialFunction` is written for any system, and Windows has no python3."""
    return re.sub(r"\Apython3(?= -m nni\._function )", "python", command)


def _as_one_line(command: str) -> str:
    """`if`, `for` and `rem` would swallow what follows them, and `set` would keep a space before `&&`."""
    lines = [line.strip() for line in command.splitlines() if not re.match(r"\s*(rem\b|::|$)", line, re.I)]
    return "&&".join(map(_ending_at_a_failure, lines))


def _ending_at_a_failure(line: str) -> str:
    """cmd.exe keeps only the last exit code of `a | b`, of `a & b` and of a loop, and has no way to get the others."""
    bare = re.sub(r'"[^"]*"?|\^.|[<>]&\d', "_", line)
    for command, joint in re.findall(r"([^&|]*)(&&|\|\||[&|])", bare):
        if joint == "|" and not _CANNOT_FAIL.match(command):
            raise CommandError(
                f"has a pipe in {line!r}, and cmd.exe would hide a failure before it. "
                "Write to a file instead: a > out.txt && b < out.txt. The trial's log keeps all output anyway."
            )
        if joint == "&" and ("&&" in bare or not _CANNOT_FAIL.match(command)):
            raise CommandError(f"has a single & in {line!r}, and cmd.exe would hide a failure before it. Write &&.")
    loop = re.search(r"(?:^|[&|(])\s*@?for\s.*?\sdo\b(.*)", bare, re.I)
    if loop and "||" not in loop[1] and ("&" in loop[1] or not _CANNOT_FAIL.match(loop[1])):
        raise CommandError(f"has a loop in {line!r}, and cmd.exe would hide a failure in it. End it with || exit 1.")
    # Without brackets, a line's || or & would also take the failure of the lines before it.
    return f"({line})" if re.match(r"(if|for)\b", line, re.I) or re.search(r"\|\||(?<!&)&(?!&)", bare) else line


def find_program(command: str, folder: Path, variables: Mapping[str, str]) -> str | None:
    """By the trial's PATH. Left to itself, Windows would search the runner's."""
    first = re.match(r'\s*(?:"([^"]*)"|(\S*))', command)
    assert first
    name = first[1] or first[2]
    if os.path.dirname(name):
        return shutil.which(folder / name)
    return shutil.which(name, path=f"{folder};{variables.get('PATH', '')}")


def check(pieces: Sequence[str], folder: Path | None, variables: Mapping[str, str]) -> None:
    compose(pieces, ["0"] * (len(pieces) - 1))
    words = re.match(r"\s*([\w.-]+)(?:\s+([\w./\\-]+\.py)(?=\s|$)|\s|$)", _with_our_python("_".join(pieces)))
    if folder is None or not words or _BUILT_IN.fullmatch(words[1]):
        return
    program, script = words.groups()
    if not find_program(program, folder, variables):
        fix = "On Windows, Python is `python`" if program == "python3" else "Correct it, or set pythonPath"
        raise CommandError(f"runs {program!r}, which is not on PATH. {fix}.")
    if script and program.startswith("python") and not (folder / script).exists():
        raise CommandError(f"runs {script!r}, which is not in trialCodeDirectory. Check the name and .nniignore.")
