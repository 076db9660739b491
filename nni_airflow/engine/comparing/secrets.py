"""Finds what looks like a secret in source code or a command, by the name that it is given or by its form."""

import itertools
import re
from collections.abc import Iterator

from nni_airflow.runner.secrecy import is_secret_variable, secrets_within

_LONGEST_LINE = 4000
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.{0,20000}?)(?:-----END|\Z)", re.S)
_NAME = re.compile(r"[\w.-]*(?:pass|pwd|secret|token|key|auth|credential|webhook)[\w.-]*", re.I)
_LITERAL = re.compile(r"""("{3}|'{3}|["'])(.+?)\1""")
# After a secret's name, these literals belong to something else: a lookup's key, or another keyword's value.
_OTHERS = re.compile(r"""(?:\w\[|getenv\(|\bget\(|,\s*(?!default)\w+\s*=\s*|,\s*(["'])\w+\1\s*:\s*)(["']).*?\2""")
_UNQUOTED = re.compile(r"""\s*[:=]\s*([^\s"'#{\[|>].*?)\s*(?: #|$)""")
_STRETCH = re.compile(r"[A-Za-z0-9]{16,}")
_TOKEN = re.compile(r"\b(?:hf_|sk-|gh[pousr]_|glpat-|xox[abp]-|AKIA)[\w-]{16,}|\b[0-9a-f]{32,}\b")
_NAMED_CHECKSUM = re.compile(
    r"""(?:revision|commit|sha\d*|md5|checksum|digest)(?:_?(?:id|hash|sum))?["']?\s*[:=/ ]\s*["']?[0-9a-f]{16,}\b""",
    re.I,
)


def secrets_in_code(text: str, *, is_python: bool = False) -> Iterator[str]:
    """In Python, a value without quotes is a variable and no secret."""
    yield from _PRIVATE_KEY.findall(text)
    for line, following in itertools.pairwise([*text.splitlines(), ""]):
        line = line + following if line.rstrip().endswith(("(", "=", "\\")) else line
        yield from secrets_within(line)
        yield from _named(line[:_LONGEST_LINE], is_python)
        rest = _NAMED_CHECKSUM.sub(" ", line)
        yield from _TOKEN.findall(rest)
        yield from filter(_is_random, _STRETCH.findall(rest))


def _named(line: str, is_python: bool) -> Iterator[str]:
    for name in _NAME.finditer(line):
        rest = line[name.end() :]
        if line[: name.start()].endswith(("'", '"')):
            rest = rest[1:]  # the name's own closing quote
        values = [value for _, value in _LITERAL.findall(_OTHERS.sub("", rest))]
        if not is_python and (unquoted := _UNQUOTED.match(rest)):
            values.append(unquoted[1])
        yield from (value for value in values if is_secret_variable(name[0], value))


def _is_random(stretch: str) -> bool:
    """Names change between digits, capitals and small letters far less often than chance does."""
    kinds = [(character.isdigit(), character.isupper()) for character in stretch]
    return sum(a != b for a, b in itertools.pairwise(kinds)) >= 0.4 * len(stretch)
