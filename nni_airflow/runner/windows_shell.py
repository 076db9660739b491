"""Puts values into a cmd.exe command so that they stay text, and checks that a command can start.

A value travels in a variable with delayed expansion, which cmd.exe does after it has parsed the line.
"""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from typing import Mapping, Sequence

from .shell import NO_PROGRAM_FROM_PARAMETERS, CommandError

_PARSES_AGAIN = re.compile(r"(?<!\|)\|(?!\|)|\.(bat|cmd)\b|\b(call|cmd|powershell|pwsh|conda)\b", re.I)
_BUILT_IN = re.compile(r"call|cd|chdir|copy|del|dir|echo|exit|for|if|md|mkdir|move|path|pushd|rem|set|start|type", re.I)


def compose(pieces: Sequence[str], values: Sequence[str]) -> tuple[str, dict[str, str]]:
    command, variables = pieces[0], {}
    for index, (value, piece) in enumerate(zip(values, pieces[1:])):
        is_quoted = command.count('"') % 2
        if re.search(r'(\A|[&|(\n])\s*"\Z' if is_quoted else r"(\A|[&|(\n])\s*\Z", command):
            raise CommandError(NO_PROGRAM_FROM_PARAMETERS)
        if re.search(r'["&|<>^%!$`;\r\n]', value) and _PARSES_AGAIN.search(" ".join(pieces)):
            raise CommandError(f"has a pipe, a batch file or a second shell, which would run part of {value!r}.")
        # A program splits its command line itself: there, backslashes are special only before a quote.
        meets_quote = not is_quoted or piece.startswith('"')
        escaped = re.sub(r'(\\*)"', r'\1\1\\"', value)
        escaped = re.sub(r"(\\+)\Z", r"\1\1", escaped) if meets_quote else escaped
        if text := escaped if is_quoted else f'"{escaped}"':  # an empty variable does not exist
            variables[f"NNI_VALUE_{index}"] = text
            command += f"!NNI_VALUE_{index}!"
        command += piece
    return command, variables


def check(pieces: Sequence[str], folder: Path | None, variables: Mapping[str, str]) -> None:
    command, _ = compose(pieces, ["0"] * (len(pieces) - 1))
    words = re.match(r"\s*([\w.-]+)(?:\s+([\w./\\-]+\.py)(?=\s|$)|\s|$)", command)
    if folder is None or not words or _BUILT_IN.fullmatch(words[1]):
        return
    program, script = words.groups()
    if not shutil.which(program, path=f"{folder};{variables.get('PATH', '')}"):
        fix = "On Windows, Python is `python`" if program == "python3" else "Correct it, or set pythonPath"
        raise CommandError(f"runs {program!r}, which is not on PATH. {fix}.")
    if script and program.startswith("python") and not (folder / script).exists():
        raise CommandError(f"runs {script!r}, which is not in trialCodeDirectory. Check the name and .nniignore.")
