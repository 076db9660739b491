"""Reads what it can of a broken sweep file: the shape of its DAG, and the secrets that a run in progress needs."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from nni_airflow.config import legacy
from nni_airflow.config.documents import MAX_BYTES, parse_document
from nni_airflow.config.fields import FileContext, fold, lookup
from nni_airflow.config.loading import SweepFile
from nni_airflow.config.pipeline import pipeline_of
from nni_airflow.config.spelling import sweep_content
from nni_airflow.config.sweep import AirflowBlock, Sweep
from nni_airflow.errors import closest

_KEY_AND_VALUE = re.compile(rb"""\s*["']?([\w.-]+)["']?\s*:?([^#]*)""")
_ONLY_WHOLE = ("env", "trainingservice", "machinelist")  # a part of one could give an environment wrong settings
_DEEPEST, _MOST_KEYS = 3, 200


def salvage(path: Path) -> SweepFile:
    """A sweep with those of the file's names, `airflow` keys and secrets that are sound. It cannot be planned."""
    try:
        with path.open("rb") as file:
            document = _read(file.read(MAX_BYTES).removeprefix(b"\xef\xbb\xbf"))
    except OSError:
        document = {}
    with suppress(ValueError):
        document = legacy.convert(document, []) if legacy.is_legacy(document) else document
    kept: dict[str, Any] = {"objective": {"mode": "maximize"}, "airflow": {}}
    reading = FileContext(path.parent, is_legacy=True)  # which lets unknown keys pass
    sweep = Sweep.model_validate(kept)
    for key, value in _pieces(document):
        candidate = kept | {key: kept[key] | value if key == "airflow" else value}
        with suppress(ValueError):
            pipeline_of(checked := Sweep.model_validate(candidate, context=reading))
            kept, sweep = candidate, checked
    return SweepFile(path, sweep, [])


def _pieces(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each is kept or dropped by itself."""
    found = _respelled(document, Sweep.model_fields)
    yield from ((key, found.get(fold(key))) for key in ("experimentName", "startTimeout", "env", "trainingService"))
    for key, value in _respelled(found.get("airflow"), AirflowBlock.model_fields).items():
        yield "airflow", {key: value}
    if found.get("foreach"):  # with items, a sweep has no trial tasks
        yield "forEach", {"item": [None]}
    if champion := found.get("champion"):
        yield "champion", champion is True or {"asset": lookup(champion, "asset")}
    if isinstance(stages := found.get("stages"), dict):
        keys = set(map(fold, Sweep.model_fields))  # one that has lost its indentation is no stage
        names = (name for name, block in stages.items() if isinstance(block, dict | None) and fold(name) not in keys)
        yield "stages", {name: {} for name in names}


def _respelled(block: Any, known: Iterable[str]) -> dict[str, Any]:
    """By folded key. A misspelt key counts as the one that it is close to, unless that is there too."""
    given = {fold(key): value for key, value in block.items()} if isinstance(block, dict) else {}
    names = [fold(name) for name in known]
    meant = {key: key if key in names else closest(key, names, cutoff=0.8) for key in list(given)[:_MOST_KEYS]}
    return {name: given.get(name, given[key]) for key, name in meant.items() if name}


def _read(data: bytes, depth: int = 0) -> dict[str, Any]:
    """Where the syntax is wrong, it goes by indentation, and reads each entry by itself."""
    with suppress(yaml.YAMLError, ValueError, LookupError):
        if isinstance(content := sweep_content(parse_document(data, "", []), []), dict):
            return content
    entries = list(_entries(data))
    if len(entries) > 1:
        return {key: value for entry in entries for key, value in _read(entry, depth).items()}
    first, _, rest = (entries or [b""])[0].partition(b"\n")
    if not (line := _KEY_AND_VALUE.match(first)) or depth == _DEEPEST:
        return {}
    key, value = line[1].decode(), line[2].strip(b"\"', ").decode(errors="replace")
    if fold(key) in _ONLY_WHOLE:
        return {key: None}
    under = _read(rest, depth + 1)
    if value and value[0] not in "{[":  # nothing can be under it, so what follows is only indented too far
        return {key: value} | under
    return {key: under}


def _entries(data: bytes) -> Iterator[bytes]:
    """Each begins with a key that is indented the least, or by one space more, and has the lines under that."""
    lines = [line for line in data.expandtabs(2).splitlines() if line.strip() and not line.lstrip().startswith(b"#")]
    indents = [len(line) - len(line.lstrip()) for line in lines]
    least = min(indents, default=0)
    starts = [n for n, line in enumerate(lines) if indents[n] <= least + 1 and line.split()[0] != b"-"]
    for start, end in zip(starts, [*starts[1:], None], strict=False):
        yield b"\n".join(lines[start:end])
