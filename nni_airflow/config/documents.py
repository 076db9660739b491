"""Reads YAML and JSON files into plain JSON values, within limits."""

import json
import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nni_airflow.errors import InputError, brief

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 500_000  # counted with aliases expanded, which is what an alias bomb inflates
_SYNTAX_FIXES = {
    rb"^ *\t": "Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}".encode(): "Replace the no-break space there by an ordinary one.",
    rb"^```": "Remove the ``` lines.",
    rb"(^|\s)//": "Remove the // comment.",
    rb'"[^"\n]*(?<!\\)\\[dswSW.(\[]': "Put text with backslashes in single quotes, or double each backslash.",
}


class _Loader(yaml.CSafeLoader):
    """YAML 1.1 as NNI reads it, except that `1e-5` is a number, and that a date and a key stay text."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self.repeated_keys: list[yaml.Node] = []

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    self.repeated_keys.append(key)
                seen.add(key.value)
        self.flatten_mapping(node)
        node.value = [(_as_text(key), value) for key, value in node.value]
        return super().construct_mapping(node, deep)


def _as_text(key: yaml.Node) -> yaml.Node:
    if not isinstance(key, yaml.ScalarNode):
        return key
    return yaml.ScalarNode("tag:yaml.org,2002:str", key.value, key.start_mark)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


class _ProtocolLoader(_Loader):
    """As OpenPAI's server reads YAML: `yes`, `no`, `on` and `off` are text."""


_ProtocolLoader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value)
)


class Document(NamedTuple):
    content: Any
    syntax: yaml.Node | None
    """How a YAML file wrote it."""
    data: bytes


def read_document(path: Path, notes: list[str], *, yes_is_true: bool = True) -> Any:
    """The content of a JSON or YAML file. What is legal but suspect is added to `notes`."""
    return read_with_syntax(path, notes, yes_is_true=yes_is_true).content


def read_with_syntax(path: Path, notes: list[str], *, yes_is_true: bool = True) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    try:
        if len(data) > MAX_BYTES:
            raise _too_large()
        return parse_document(data, path.name, notes, _Loader if yes_is_true else _ProtocolLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{path}: {_describe_syntax(error, data)}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path}: byte {error.position}: {error.reason}. Save the file as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    except LookupError as error:
        raise InputError(f"{path}: {error} does not suit its YAML tag. Remove the tag.") from None


def plain(value: Any) -> Any:
    """A copy of `value` made of strict JSON types, as a trial will receive it."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, default=_from_python).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{_where_not_json(value)}holds a value that JSON cannot carry ({error}). "
            "Use text, finite numbers, true, false, null, lists and mappings."
        ) from None
    if len(text) > MAX_BYTES:
        raise _too_large()
    copy = json.loads(text)
    level, values = [copy], 0
    for _ in range(MAX_DEPTH + 1):
        if (values := values + len(level)) > MAX_VALUES:
            raise InputError(f"holds more than the limit of {MAX_VALUES:,} values. Keep data out of it.")
        containers = (item for item in level if isinstance(item, dict | list))
        level = [child for item in containers for child in (item.values() if type(item) is dict else item)]
    if level:
        raise _too_deep()
    return copy


def _where_not_json(value: Any) -> str:
    path: list[str] = []
    while isinstance(value, dict | list) and len(path) < MAX_DEPTH:
        entries = (
            value.items() if isinstance(value, dict) else ((i, v) for i, v in enumerate(value) if isinstance(v, dict))
        )
        if not (culprit := next((entry for entry in entries if not _is_json(entry[1])), None)):
            break
        path.append(str(culprit[0]))
        value = culprit[1]
    return f"{'.'.join(path)}: " if path else ""


def _is_json(value: Any) -> bool:
    try:
        return bool(json.dumps(value, allow_nan=False, default=_from_python))
    except (TypeError, ValueError, RecursionError):
        return False


def _from_python(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's arrays and scalars, as upstream tasks return them
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise TypeError(brief(value))


def parse_document(data: bytes, name: str, notes: list[str], yaml_loader: type[_Loader] = _Loader) -> Document:
    def note_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                notes.append(f"{name}: {key!r} is given twice; the later one counts.")
            mapping[key] = value
        return mapping

    try:
        content, syntax = json.loads(data, object_pairs_hook=note_repeats), None
    except RecursionError:
        raise _too_deep() from None
    except ValueError:  # NNI's order: JSON first, whatever the file is called
        _check_yaml_limits(data)
        loader = yaml_loader(data)
        syntax = loader.get_single_node()
        content = syntax and loader.construct_document(syntax)
        for key in loader.repeated_keys:
            notes.append(f"{name}, line {key.start_mark.line + 1}: {key.value!r} is given twice; this one counts.")
    return Document(plain(content), syntax, data)


def _check_yaml_limits(data: bytes) -> None:
    """Walks the parser's events, so that nothing is built or expanded before it is known to be small."""
    values = text = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    open_collections: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(data, Loader=_Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values, text))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, text_before = open_collections.pop()
            anchored[anchor] = values - values_before, text - text_before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1, len(event.value)
            values, text = values + 1, text + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            more_values, more_text = anchored.get(event.anchor, (0, 0))
            values, text = values + more_values, text + more_text
        if len(open_collections) > MAX_DEPTH:
            raise _too_deep()
        if values > MAX_VALUES or text > MAX_BYTES:
            raise InputError(
                f"holds more than {MAX_VALUES:,} values or {MAX_BYTES // 2**20} MB once its YAML aliases "
                "are expanded. Use fewer aliases."
            )


def _too_large() -> InputError:
    return InputError(f"is larger than the limit of {MAX_BYTES // 2**20} MB. Keep data out of it.")


def _too_deep() -> InputError:
    return InputError(f"is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")


def _describe_syntax(error: yaml.MarkedYAMLError, data: bytes) -> str:
    mark = error.problem_mark or error.context_mark
    assert mark is not None
    if "nesting depth" in str(error.problem):  # libyaml's own limit, which it meets while looking ahead
        return str(_too_deep())
    lines = data.splitlines()  # YAML takes a first line of // for text, and only stumbles further on
    near = b"\n".join([*lines[:1], *lines[max(mark.line - 1, 0) : mark.line + 1]])
    fixes = (fix for pattern, fix in _SYNTAX_FIXES.items() if re.search(pattern, near, re.M))
    fix = next(fixes, "Check indentation, brackets and quotes there.")
    problem = " ".join(filter(None, [error.context, error.problem]))
    # The line itself is not quoted: it may hold a password.
    return f"line {mark.line + 1}, column {mark.column + 1}: not valid YAML or JSON: {problem}. {fix}"
