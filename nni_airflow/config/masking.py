"""Keeps secrets that are written in a sweep file out of everything that is printed or stored."""

import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nni_airflow.config.conditions import parse_condition
from nni_airflow.config.documents import MAX_BYTES, read_document
from nni_airflow.config.fields import MASK, fold
from nni_airflow.config.loading import SweepFile
from nni_airflow.config.pipeline import Stage
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError
from nni_airflow.runner.secrecy import is_secret_input, is_secret_variable, leaves, secrets_within

_REFERENCE = re.compile(r"(<%\s*\$.*?%>)", re.S)
_TELLTALES = (b"trialcommand", b"trialfunction", b"trainingservice", b"protocolversion")
_LINE = re.compile(r"""\b(?=(\w+)["']?:[ \t]+["']?([^\s"',{}[]+))""")
_BACKUP = re.compile(r"(\.~\d+~|[~#]|\.(bak|backup|orig|old|save|sw[m-p])(\.?\d+)?)$", re.I)


def masked_variable(name: str, value: str) -> str:
    """An `env` entry without what is written out in it of a secret. Of a URL, only the password goes."""
    pieces = _REFERENCE.split(value)  # with the references at the odd places
    if len(pieces) == 1 and is_secret_variable(name, value):
        return MASK
    written = pieces[::2]
    for secret in sorted(secrets_within("${}".join(written)), key=len, reverse=True):
        if not any(secret in piece for piece in written):  # it is escaped there
            return MASK
        pieces[::2] = [piece.replace(secret, MASK) for piece in pieces[::2]]
    return "".join(pieces)


def masked_env(sweep: Sweep) -> dict[str, str]:
    return {name: masked_variable(name, value) for name, value in sweep.env.items()}


def masked(sweep: Sweep) -> dict[str, Any]:
    """`sweep` under NNI's v2 key names, safe to print and to store."""
    return sweep.model_dump(mode="json") | {"env": masked_env(sweep)}


def metric_names(stage: Stage) -> Iterator[str]:
    """The keys that it looks for in results, which masking must leave alone."""
    linked = (".".join(link[3:]) for link in stage.links if link[2:3] == ("metrics",))
    sweep = stage.sweep
    compared = (parse_condition(text).metric for text in (*sweep.constraints, *sweep.fail_if))
    for name in (
        *(goal.metric for goal in sweep.objective),
        *linked,
        *compared,
        *(sweep.stop.total if sweep.stop else ()),
    ):
        yield from (name, *name.split("."))


def original_name(name: str) -> str:
    """Of the file that this is a backup of, like `a.yml` for `a.yml~`, `a.yml.bak` or `#a.yml#`."""
    while backup := _BACKUP.search(name):
        name = name[: backup.start()].removeprefix("#")
    return name


def holds_a_secret(path: Path) -> bool:
    """Whether it is a sweep file or an OpenPAI job, valid or not, or a backup of one, with a secret written out."""
    if not original_name(path.name).lower().endswith((".yml", ".yaml", ".json")):
        return False
    try:
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_BYTES else b""
    except OSError:
        return False
    folded = data.lower().translate(None, b"_\0")  # dropping NULs lets UTF-16 match
    if not any(word in folded for word in _TELLTALES):
        return False
    try:
        found = list(leaves(read_document(path, [])))
    except InputError:
        is_swap = data.startswith(b"b0VIM")  # Vim ends each line with a NUL
        text = data.replace(b"\0", b"\n" if is_swap else b"").decode(errors="replace")
        found = [("env", name, value) for name, value in _LINE.findall(text)]
        found += [("env", "", line) for line in text.splitlines() if line]
    return any(_is_written_out(*leaf) for leaf in found)


def public_checksum(path: Path) -> int:
    """Of a file's text, or of its other values if it holds a secret, which could else be guessed from this."""
    if not holds_a_secret(path):
        return zlib.crc32(path.read_bytes())
    return zlib.crc32(ascii([leaf for leaf in leaves(read_document(path, [])) if not _is_written_out(*leaf)]).encode())


def _is_written_out(path: str, name: str, value: str) -> bool:
    block = fold(path.partition(".")[0])
    if block == "env":
        return masked_variable(name, value) != value
    is_login = fold(name) == "token" and block in ("trainingservice", "paiconfig")
    is_of_a_job = "secrets" in path.split(".")[:-1]
    return is_login or is_of_a_job or is_secret_input(name, value) or any(secrets_within(value))


def files_with_secrets(file: SweepFile) -> list[Path]:
    """The sweep file and the OpenPAI jobs that it names, if any of them has a secret written out."""
    if MASK not in json.dumps(masked(file.sweep)):
        return []
    jobs = (getattr(block, "openpai_config_file", None) for block in file.sweep.services)
    return [file.path, *map(Path, filter(None, jobs))]
