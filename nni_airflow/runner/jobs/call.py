"""A trial's command before it is put together, and what kind of shared interpreter could run it."""

from __future__ import annotations

import functools
import itertools
import re
import sys
from pathlib import Path
from typing import Mapping, NamedTuple

from ..messages import LINKS_VARIABLE
from ..system.current import plain_words

_SLOT = "\0"
_PYTHON = re.compile(r"(.*[/\\])?(python[\d.]*|py)(\.exe)?", re.I)
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


class UnfitError(Exception):
    """The message says why a command's trials cannot share an interpreter."""


class InterpreterKey(NamedTuple):
    """What an interpreter is good for."""

    mode: str
    python: tuple[str, ...]
    """With its flags."""
    script: tuple[str, ...]
    gpus: tuple[tuple[str, str], ...]
    has_links: bool


class Call(NamedTuple):
    mode: str
    pieces: tuple[str, ...]
    values: list[str]
    folder: Path
    common_variables: Mapping[str, str]
    own_variables: Mapping[str, str]

    def key_and_arguments(self, mode: str) -> tuple[InterpreterKey, list[str]]:
        if mode == "imports" and sys.platform == "win32":
            raise UnfitError("Windows cannot fork (trialReuse: process works there)")
        python, script, arguments = _split(self.pieces)
        values = iter(self.values)
        gpus = tuple((name, self.own_variables[name]) for name in _GPU_VARIABLES if name in self.own_variables)
        kind = InterpreterKey(mode, python, script, gpus, LINKS_VARIABLE in self.own_variables)
        return kind, [re.sub(_SLOT, lambda _: next(values), word) for word in arguments]


@functools.lru_cache(maxsize=None)
def _split(pieces: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...], list[str]]:
    """Python with its flags, the script, and the script's arguments."""
    words = plain_words(_SLOT.join(pieces))
    python = [*words[:1], *itertools.takewhile(re.compile(r"-[uBO]+").fullmatch, words[1:])]
    rest = words[len(python) :]
    script = rest[: 1 if rest[:1] != ["-m"] else 3 if rest[1:2] == ["nni._function"] else 2]
    is_script = len(script) > 1 or (script and script[0].endswith(".py"))
    if not is_script or not _PYTHON.fullmatch(python[0]) or _SLOT in "".join(python + script):
        raise UnfitError("the command is more than `python SCRIPT.py ARGUMENTS` or `python -m MODULE ARGUMENTS`")
    return tuple(python), tuple(script), rest[min(len(script), 2) :]
