"""Puts values into a POSIX shell command as text, checks that it can start, and tells how it ended.

A value never enters the command's source. It travels in a variable, and its place gets an expansion of that
variable, quoted to suit its outside.
"""

from __future__ import annotations

import functools
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Mapping, Sequence

from ..files import read_if_present
from .shell_checks import FUNCTIONS, add_checks
from .shell_syntax import UnreadableError, parse

SHELL = shutil.which("bash") or "/bin/sh"  # NNI runs trial commands under bash
NO_PROGRAM_FROM_PARAMETERS = "has a reference where a program belongs, and a parameter may not choose the program."
_SLOT = "\0"  # stands for a reference while the command is scanned; no command can hold one

_SUBSTITUTION = r"\$\(\(|\$\(|`"
_HEREDOC = r"""(?<!<)<<-?[ \t]*(?P<quote>['"\\]?)(?P<word>[^\s'"<>;&|()\0]+)['"]?"""
_UNQUOTED = rf"""{_SUBSTITUTION}|\$?'|"|\(\(|\(|(?<![^\s;])\#|{_HEREDOC}|\n"""
# For each quoting context: what closes it, what opens another within it, and how a variable is written there.
_CONTEXTS = {
    "": (r"(?!)", _UNQUOTED, '"${%s}"'),
    "(": (r"\)", _UNQUOTED, '"${%s}"'),
    "`": ("`", _UNQUOTED, '"${%s}"'),
    "((": (r"\)\)", rf"{_SUBSTITUTION}|\(", "${%s}"),
    '"': ('"', _SUBSTITUTION, "${%s}"),
    "'": ("'", r"(?!)", "'\"${%s}\"'"),
    "$'": ("'", r"(?!)", "'\"${%s}\"$'"),
    "#": (r"(?=\n)", r"(?!)", "%s"),
    "<<": (r"(?<=\n)\t*%s$", _SUBSTITUTION, "${%s}"),
    "<<'": (r"(?<=\n)\t*%s$", r"(?!)", ""),
}
_WITHOUT_ESCAPES = ("'", "#", "<<'")
_BEFORE_A_PROGRAM = re.compile(r"""(\A|(?<!\\)[;&|(`\n])\s*((\w+=\S*|then|do|else|exec|env)\s+)*["']?\Z""")


class CommandError(ValueError):
    pass


class Script:
    """A composed command, made to end at the first program that fails. `record` is a file for its own use."""

    def __init__(self, command: str, record: Path, log: Path) -> None:
        self.text, self._is_one_program = _with_checks(command)
        self._record = record if self.text != command else None
        if self._record:
            self.text = (
                f"_nni_record={shlex.quote(str(record))} _nni_log={shlex.quote(str(log))}; {FUNCTIONS}{self.text}"
            )

    def failure(self) -> int | None:
        """The exit code of the program at which a check ended it, if one did."""
        statuses = read_if_present(self._record).split() if self._record else []
        return _from_shell(int(statuses[0])) if statuses else None

    def exit_code(self, code: int | None) -> int | None:
        """The last program's, given the shell's."""
        return code if self._is_one_program or not code else _from_shell(code)


def _from_shell(status: int) -> int:
    """A shell gives a signal as 128 and its number, and Python as its negative."""
    return 128 - status if 128 < status <= 128 + signal.SIGSYS else status


@functools.lru_cache(maxsize=None)
def _with_checks(command: str) -> tuple[str, bool]:
    """Also whether it is one program, which takes the shell's place."""
    try:
        parts = parse(command).parts
        return add_checks(command), [(part.kind, part.redirections) for part in parts] == [("simple", [])]
    except (UnreadableError, RecursionError) as error:
        _check_syntax(command)
        raise CommandError(
            f"has shell syntax at {str(error)!r} in which a program's failure could be missed. "
            "Move it into a script that starts with `set -eo pipefail`."
        ) from None


def compose(pieces: Sequence[str], values: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The command with `values` between its `pieces`, and the variables that carry them."""
    command = pieces[0]
    variables: dict[str, str] = {}
    for (stack, is_escaped), value, piece in zip(_surroundings(_SLOT.join(pieces)), values, pieces[1:]):
        if stack[-1] == "<<'":
            raise CommandError("has a reference in a quoted here-document. Write <<EOF without quotes.")
        if "((" in stack and not re.fullmatch(r"-?\d+", value):  # bash evaluates what it expands in there
            raise CommandError(f"does shell arithmetic on {value!r}, which is not a whole number.")
        opens_word = command[-1:] == stack[-1] and stack[-1] in ("'", '"')
        context = stack[-2] if opens_word else stack[-1]
        if context in ("", "(", "`") and "((" not in stack and _BEFORE_A_PROGRAM.search(command):
            raise CommandError(NO_PROGRAM_FROM_PARAMETERS)
        if is_escaped:  # a last $ or backslash would change the meaning of the expansion
            command = f"{command[:-1]}\\{command[-1]}"
        name = f"NNI_VALUE_{len(variables)}"
        variables[name] = value
        command += _CONTEXTS[stack[-1]][2] % name + piece
    return command, variables


def plain_words(command: str) -> list[str]:
    """The words of a command that needs no shell; none for any other."""
    command = command.replace("\\\n", "").strip()
    return [] if re.search(r"[$`;&|<>*?~(){}\[\]#\n]", command) else shlex.split(command)


def command_line(words: Sequence[str]) -> str:
    return f"exec {shlex.join(words)}"


def _surroundings(command: str) -> list[tuple[list[str], bool]]:
    """For each slot, the contexts that are open there, and whether a $ or a backslash stands right before it."""
    found: list[tuple[list[str], bool]] = []
    stack, position = [""], 0
    delimiter, due = "", ""  # a here-document's body begins after the line that announces it
    while True:
        closer, openers, _ = _CONTEXTS[stack[-1]]
        escapes = r"(?!)" if stack[-1] in _WITHOUT_ESCAPES else r"[\\$]\0|\\[^\0]"
        pattern = rf"(?P<closer>{closer.replace('%s', re.escape(delimiter))})|{escapes}|\0|(?P<opener>{openers})"
        token = re.compile(pattern, re.M).search(command, position)
        if not token:
            return found
        position = token.end()
        if token["closer"] is not None:
            stack.pop()
        elif token[0].endswith(_SLOT):
            found.append((list(stack), len(token[0]) > 1))
        elif token[0].startswith("<<"):
            delimiter, due = token["word"], "<<'" if token["quote"] else "<<"
        elif token[0] == "\n":
            stack, due = [*stack, due] if due else stack, ""
        elif token["opener"]:
            stack.append(token[0].replace("$(", "("))


def check(pieces: Sequence[str], folder: Path | None, variables: Mapping[str, str]) -> None:
    """Raises what can be known to go wrong. Without the `folder` that it will run in, that is only syntax."""
    command, _ = compose(pieces, ["0"] * (len(pieces) - 1))
    _check_syntax(command)
    _with_checks(command)
    if folder is None:
        return
    program, script = _first_words(command)
    search = [SHELL, "-c", 'command -v -- "$0"', program]
    if program and subprocess.run(search, cwd=folder, env=variables, capture_output=True).returncode:
        if "/" in program:
            raise CommandError(f"runs {program!r}, which is missing or not executable. Check it, or chmod +x it.")
        raise CommandError(f"runs {program!r}, which is not on PATH. Correct it, or install it in setupCommand.")
    if script and not (folder / script).exists():
        raise CommandError(f"runs {script!r}, which is not in trialCodeDirectory. Check the name and .nniignore.")


def _check_syntax(command: str) -> None:
    syntax = subprocess.run([SHELL, "-n", "-c", command], capture_output=True, encoding="utf-8", errors="replace")
    if syntax.returncode:
        raise CommandError(f"is not a valid shell line: {syntax.stderr.splitlines()[0]}. Check its quotes.")


def _first_words(command: str) -> tuple[str, str]:
    """The program and the script that the command cannot do without; empty where that is not certain."""
    if re.search(r"[;\n]|\|\||\(\)", command.strip()):  # it may go on after its first part fails
        return "", ""
    try:
        program, script, *_ = [*shlex.split(command), "", ""]
    except ValueError:
        return "", ""
    is_literal = re.compile(r"[\w./][\w./+ -]*").fullmatch
    takes_script = re.fullmatch(r"python[\d.]*|bash|sh", Path(program).name) and re.search(r"\.(py|sh)$", script)
    return (program, script if takes_script and is_literal(script) else "") if is_literal(program) else ("", "")
