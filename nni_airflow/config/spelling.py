"""Keeps YAML from changing a value in silence: what is text stays as written, and what is ambiguous is refused."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from nni_airflow.config.documents import Document, read_with_syntax
from nni_airflow.config.fields import fold
from nni_airflow.errors import InputError

_MOST_PROBLEMS = 10
_TEXT_KEYS = re.compile(
    r"experimentname|dagid|tags|pool|queue|assets?|metric|pattern|python|tensorboard|.*(command|directory|dir|file|paths?|mountpoint)"
    r"|user(name)?|host|ip|connid|namespace|token|.*pass(word|wd|phrase)|.*accountkey|(docker)?image|virtualcluster"
)
_USERS_VALUES = ("searchspace", "inputs", "foreach", "classargs")
_OTHER_FORMATS = ("podtemplate", "openpaiconfig")  # where a file's mode really is octal
_MISLEADING_NUMBER = re.compile(r"[-+]?(0[\d_]+(\.\d*)?|.*:.*|(?!\d{1,3}(_\d{3})+(\.\d*)?$).*_.*)")
_LIKE_A_HASH = re.compile(r"\d{3,}e\d+")
_WORDS_FOR_BOOLEANS = ("yes", "no", "on", "off")


def sweep_content(document: Document, problems: list[str]) -> Any:
    """A sweep file's content. Its ambiguous values are added to `problems`."""
    if not isinstance(content := document.content, dict):
        return content
    if document.syntax:
        problems += _described(_in_block(content, document.syntax, ()))
    elif key := next((key for key in content if fold(key) == "env" and isinstance(content[key], dict)), None):
        written = json.loads(document.data, parse_int=str, parse_float=str)[key]
        content[key] |= {name: text for name, text in written.items() if isinstance(text, str)}
    return content


def read_values(path: Path, notes: list[str]) -> Any:
    """The content of a file of parameters, such as a search space."""
    return checked_values(read_with_syntax(path, notes), str(path))


def checked_values(document: Document, origin: str) -> Any:
    if document.syntax and (problems := _described(_in_values(document.content, document.syntax, ()))):
        raise InputError("\n".join(f"{origin}: {problem}" for problem in problems))
    return document.content


_Problem = tuple[tuple[str, ...], yaml.Node, Any]


def _described(problems: Iterator[_Problem]) -> list[str]:
    return [
        f"line {node.start_mark.line + 1}: {'.'.join(path)}: YAML reads {node.value} as {json.dumps(value)}. "
        f"If it is text, put it in quotes: '{node.value}'. Otherwise write it as a plain "
        f"{'true or false' if isinstance(value, bool) else 'number'}."
        for path, node, value in list(problems)[:_MOST_PROBLEMS]
    ]


def _in_block(block: Any, node: yaml.Node, path: tuple[str, ...]) -> Iterator[_Problem]:
    """Also puts the written text in place, where a key takes text."""
    is_variables = len(path) == 1 and fold(path[0]) == "env"
    are_names = len(path) == 1 and fold(path[0]) in ("stages", "resources")
    for key, child in _children(node):
        inner = (*path, key) if isinstance(key, str) else path
        name = "" if are_names or is_variables else fold(inner[-1])
        if name in _USERS_VALUES:
            yield from _in_values(block[key], child, inner)
        elif name in _OTHER_FORMATS:
            continue
        elif not isinstance(child, yaml.ScalarNode):
            yield from _in_block(block[key], child, inner)
        elif is_variables or (_TEXT_KEYS.fullmatch(name) and block[key] is not None):
            block[key] = child.value
        else:
            yield from _in_values(block[key], child, inner)


def _in_values(value: Any, node: yaml.Node, path: tuple[str, ...]) -> Iterator[_Problem]:
    if isinstance(node, yaml.ScalarNode) and type(value) in (int, float) and _MISLEADING_NUMBER.fullmatch(node.value):
        yield path, node, value
    for key, child in _children(node):
        yield from _in_values(value[key], child, (*path, key) if isinstance(key, str) and key != "_value" else path)
    if isinstance(node, yaml.SequenceNode):
        yield from _among_peers(value, node, path)


def _among_peers(items: list[Any], node: yaml.SequenceNode, path: tuple[str, ...]) -> Iterator[_Problem]:
    """A `no` among texts, and a `3.10` among versions. The peers are a list's items, or the same key of each."""
    peers: dict[tuple[str, ...], list[tuple[Any, yaml.Node]]] = defaultdict(list)
    for item, child in zip(items, node.value, strict=True):
        if isinstance(child, yaml.ScalarNode):
            peers[path].append((item, child))
        elif isinstance(child, yaml.MappingNode):
            for key, field in _children(child):
                peers[(*path, key)].append((item[key], field))
    for place, group in peers.items():
        has_text = any(isinstance(value, str) for value, _ in group)
        is_versions = place == path and _are_versions([child.value for value, child in group if type(value) is float])
        padded = {f"{child.value}0" for value, child in group if type(value) is float and place == path}
        for value, child in group:
            is_a_word = isinstance(value, bool) and has_text and child.value.lower() in _WORDS_FOR_BOOLEANS
            is_padded = (
                type(value) is float
                and re.fullmatch(r"\d+\.\d+0", child.value)
                and (is_versions or child.value in padded)
            )
            if is_a_word or is_padded or (has_text and type(value) is float and _LIKE_A_HASH.fullmatch(child.value)):
                yield place, child, value


def _are_versions(texts: list[str]) -> bool:
    """As `3.9, 3.10` are: in order part by part, but not as numbers."""
    if not all(re.fullmatch(r"\d+\.\d+", text) for text in texts):
        return False
    return texts == sorted(texts, key=lambda text: tuple(map(int, text.split(".")))) != sorted(texts, key=float)


def _children(node: yaml.Node) -> list[tuple[Any, yaml.Node]]:
    """Of a key that is given twice, the later counts."""
    if isinstance(node, yaml.MappingNode):
        return list({key.value: child for key, child in node.value}.items())
    return list(enumerate(node.value)) if isinstance(node, yaml.SequenceNode) else []
