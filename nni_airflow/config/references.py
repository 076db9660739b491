"""References, written `<% $parameters.lr %>`: the one way to put a value into text."""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from nni_airflow.errors import InputError, brief, closest, suggest

Reference = tuple[str, ...]

LINKS = ("stages", "resources")
"""The roots that may stand in `inputs` too."""

_OPENING = re.compile(r"<%\s*(?=\$)")
_FORMS = {
    "parameters": (re.compile(r"[^.]+(\.[^.]+)*"), "$parameters.NAME"),
    "trial": (re.compile(r"output|number|repeat|seed"), "$trial. and then output, number, repeat or seed"),
    "hydra": (re.compile(r"overrides"), "$hydra.overrides"),
    "argparse": (
        re.compile(r"flags(\.(hyphens|negations|booleans|equals|flat))*"),
        "$argparse.flags, and after it any of .hyphens, .negations, .booleans, .equals and .flat",
    ),
    "connections": (re.compile(r".+\.[^.]+"), "$connections.ID.FIELD"),
    "variables": (re.compile(r".+"), "$variables.KEY"),
    "stages": (
        re.compile(r"[^.]+\.(output|value|number|(parameters|metrics)(\.[^.]+)*)"),
        "$stages.NAME. and then output, value, number, parameters.NAME or metrics.NAME",
    ),
    "resources": (re.compile(r"[^.]+"), "$resources.NAME"),
    "secrets": (re.compile(r".+"), "$secrets.NAME"),
}
_HOMES = {**dict.fromkeys(("connections", "variables"), "env, which keeps it secret"), "secrets": "an OpenPAI job"}


def split(text: str) -> tuple[list[str], list[Reference]]:
    """The literal pieces of `text`, and the references between them. There is one more piece than those."""
    first, *rest = _OPENING.split(text)
    pieces, references = [first], []
    for part in rest:
        path, closed, literal = part.partition("%>")
        if not closed:
            raise InputError(f"the reference {brief('<% ' + part)} is not closed. End it with %>.")
        references.append(tuple(path.strip().removeprefix("$").split(".")))
        pieces.append(literal)
    return pieces, references


def check(text: str, roots: Collection[str]) -> str:
    """Refuses references that are malformed, or that start from anything but `roots`."""
    for reference in split(text)[1]:
        root, path = reference[0], ".".join(reference[1:])
        if root not in _FORMS:
            raise InputError(f"{show(reference)} refers to nothing known. {suggest(root, roots or _FORMS)}")
        if root not in roots:
            raise InputError(f"{show(reference)} cannot stand here. Put it in {_HOMES.get(root, 'trialCommand')}.")
        pattern, form = _FORMS[root]
        if not pattern.fullmatch(path):
            raise InputError(f"{show(reference)} is not a whole reference. Write {form}.")
    return text


def holds_link(text: str) -> bool:
    return any(part.startswith(tuple(f"${root}." for root in LINKS)) for part in _OPENING.split(text)[1:])


def texts_in(value: Any) -> Iterator[str]:
    """The strings among a JSON value's leaves."""
    if isinstance(value, str):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from texts_in(child)


def fill(value: Any, resolve: Callable[[Reference], Any]) -> Any:
    """A JSON value with its references resolved. One that is a whole string keeps its value's type."""
    if isinstance(value, dict):
        return {name: fill(child, resolve) for name, child in value.items()}
    if isinstance(value, list):
        return [fill(child, resolve) for child in value]
    if not isinstance(value, str):
        return value
    (first, *pieces), found = split(value)
    if not first and pieces == [""]:
        return resolve(found[0])
    return first + "".join(as_text(resolve(link)) + piece for link, piece in zip(found, pieces, strict=True))


def show(reference: Reference) -> str:
    return f"<% ${'.'.join(reference)} %>"


def dig(value: Any, path: Reference) -> Any:
    """Follows `path` into nested parameters, whose names may contain dots. Raises KeyError."""
    if not path:
        return value
    names = children_of(value)
    for length in range(len(path), 0, -1):
        if (name := ".".join(path[:length])) in names:
            return dig(names[name], path[length:])
    raise KeyError(path)


def children_of(value: Any) -> dict[str, Any]:
    """A list's are named by their positions."""
    if isinstance(value, list):
        return {str(position): child for position, child in enumerate(value)}
    return value if isinstance(value, dict) else {}


def nearest(path: Reference, value: Any) -> str:
    """The fix for a path that `value` lacks; empty if it has no paths at all."""
    paths, wanted = list(itertools.islice(_paths_in(value), 1000)), ".".join(path)
    return suggest(wanted, paths if closest(wanted, paths) else paths[:20]) if paths else ""


def _paths_in(value: Any) -> Iterator[str]:
    yield from (children := children_of(value))
    for name, child in children.items():
        yield from (f"{name}.{path}" for path in _paths_in(child))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
