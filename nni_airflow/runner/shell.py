"""Puts values into a shell command so that they stay text, and checks that a command can start.

A value never enters the command's source. It travels in a variable, and its place gets an expansion of that
variable, quoted to suit its surroundings.
"""

from __future__ import annotations

import re
import shlex
import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from .posix import SHELL

_TOKEN = re.compile(
    r"""\\.|[\\$]\Z|\$?\(\(|\)\)|\$\(|<<<|<<-?[ \t]*(?P<quote>['"\\]?)(?P<word>\w+)['"]?|(?<![^\s;])#|.""",
    re.S,
)
_EXPANSIONS = {"'": "'\"${%s}\"'", '"': "${%s}", "<<": "${%s}", "((": "${%s}", "#": "%s"}


class CommandError(ValueError):
    pass


class _Scanner:
    """Follows the quoting of a POSIX shell command, one piece at a time."""

    def __init__(self) -> None:
        self._open = [""]
        self._heredoc: re.Match[str] | None = None

    @property
    def context(self) -> str:
        return self._open[-1]

    def feed(self, piece: str) -> str:
        """Reads `piece`, and returns it with any last `$` or backslash made harmless to what follows."""
        position = 0
        while position < len(piece):
            if self.context in ("'", "#", "<<", "<<'"):
                closing = self._closing().search(piece, position)
                if not closing:
                    break
                self._open.pop()
                position = closing.end()
                continue
            token = _TOKEN.match(piece, position)
            assert token
            position = token.end()
            if position == len(piece) and token[0] in ("$", "\\"):
                return piece[:-1] + "\\" + piece[-1]
            if self.context == '"' and token[0].startswith("<<"):
                position = token.start() + 2
            else:
                self._step(token)
        return piece

    def _closing(self) -> re.Pattern[str]:
        if self.context.startswith("<<") and self._heredoc:
            return re.compile(rf"(?<=\n)\t*{self._heredoc['word']}(\n|\Z)")
        return re.compile("'" if self.context == "'" else r"(?=\n)")

    def _step(self, token: re.Match[str]) -> None:
        text = token[0]
        if (self.context, text) in (('"', '"'), ("`", "`"), ("(", ")"), ("((", "))"), ("(", "))")):
            self._open.pop()
            if text == "))" and token.string[token.start() - 1] != "(" and self.context == "(":
                self._open.pop()
        elif text in ("$(", "$((", "`"):
            self._open.append(text.lstrip("$"))
        elif self.context == '"':
            return
        elif text in ("'", '"', "(", "((", "#"):
            self._open.append(text)
        elif token["word"] and self.context != "((":
            self._heredoc = token
            self._open.append("<<line")
        elif text == "\n" and self.context == "<<line" and self._heredoc:
            self._open[-1] = "<<'" if self._heredoc["quote"] else "<<"

    def is_arithmetic(self) -> bool:
        return "((" in self._open


def compose(pieces: Sequence[str], values: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The command with `values` between its `pieces`, and the variables that carry them."""
    scanner = _Scanner()
    command, variables = "", {}
    for index, (piece, value) in enumerate(zip(pieces, values)):
        command += scanner.feed(piece)
        if not command.strip():
            raise CommandError("starts with a reference, but a parameter may not choose the program. Name it.")
        if scanner.context == "<<'":
            raise CommandError("has a reference in a quoted here-document. Write <<EOF without quotes.")
        # Bash evaluates what it expands inside (( )), commands included.
        if scanner.is_arithmetic() and not re.fullmatch(r"-?\d+", value):
            raise CommandError(f"does shell arithmetic on {value!r}, which is not a whole number.")
        name = f"NNI_VALUE_{index}"
        variables[name] = value
        command += _EXPANSIONS.get(scanner.context, '"${%s}"') % name
    return command + pieces[-1], variables


def check(pieces: Sequence[str], folder: Path | None, variables: Mapping[str, str]) -> None:
    """Raises what can be known to go wrong. Without the `folder` that it will run in, that is only syntax."""
    command, _ = compose(pieces, ["0"] * (len(pieces) - 1))
    syntax = subprocess.run([SHELL, "-n", "-c", command], capture_output=True, encoding="utf-8", errors="replace")
    if syntax.returncode:
        raise CommandError(f"is not a valid shell line: {syntax.stderr.splitlines()[0]}. Check its quotes.")
    words = _first_words(command)
    if folder is None or not words or not _is_literal(words[0]):
        return
    program, script = words[0], "".join(words[1:])
    search = [SHELL, "-c", 'command -v -- "$0"', program]
    if subprocess.run(search, cwd=folder, env=variables, capture_output=True).returncode:
        if "/" in program:
            raise CommandError(f"runs {program!r}, which is missing or not executable. Check it, or chmod +x it.")
        raise CommandError(
            f"runs {program!r}, which is not on PATH. Correct it, or install it in setupCommand or beforehand."
        )
    runs_script = re.fullmatch(r"python[\d.]*|bash|sh", Path(program).name) and re.search(r"\.(py|sh)$", script)
    if runs_script and _is_literal(script) and not (folder / script).exists():
        raise CommandError(f"runs {script!r}, which is not in trialCodeDirectory. Check the name and .nniignore.")


def _first_words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.whitespace = " \t"  # the next line's words are another command's
    try:
        return [word for _, word in zip(range(2), lexer)]
    except ValueError:
        return []


def _is_literal(word: str) -> bool:
    return bool(re.fullmatch(r"[\w./][\w./+ -]*", word))
