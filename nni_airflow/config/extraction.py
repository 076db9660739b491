"""Cuts a function out of a DAG file, as a module that runs without that file, and without Airflow."""

import __future__

import ast
import builtins
import inspect
import re
import symtable
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from nni_airflow.config.functions import source_path
from nni_airflow.errors import InputError

_PACKAGE = "_dag"  # at the top, a DAG file named like a library would hide that library
_MODULE_NAMES = ("__name__", "__builtins__", "__doc__", "__package__", "__spec__")


class ExtractedFunction(NamedTuple):
    origin: Path
    target: str
    """As a `trialFunction`."""
    files: dict[str, bytes]
    """Its module, and those that it imports from beside the origin."""


def ship(function: Callable[..., Any]) -> ExtractedFunction:
    origin, text = _source_file(function)
    tree = ast.parse(text)
    definition = _definition(function, tree)
    source = _cut_out(definition, text, function.__code__.co_flags)
    if names := sorted(_foreign_names(function, source)):
        fixes = "; ".join(_fix_for(name, tree) for name in names)
        raise InputError(
            f"{origin}, line {definition.lineno}: {definition.name} uses {', '.join(names)} from outside itself, "
            f"and only its own source reaches the workers. To fix it, {fixes}."
        )
    module = re.sub(r"^(?=\d)|\W", "_", origin.stem)
    target = f"{_PACKAGE}.{module}:{definition.name}"
    return ExtractedFunction(origin, target, _neighbours(source, origin) | {source_path(target): source})


def _source_file(function: Any) -> tuple[Path, bytes]:
    name = getattr(function, "__name__", repr(function))
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__") or name != function.__code__.co_name:
        raise InputError(
            f"{name} is not a plain function, so its source is not all of it. Remove the decorators under "
            "@task.sweep, and use them inside the function."
        )
    try:
        return Path(function.__code__.co_filename).absolute(), "".join(inspect.findsource(function)[0]).encode()
    except OSError:
        raise InputError(f"The source of {name} cannot be found. Define it in the DAG file.") from None


def _definition(function: Any, tree: ast.Module) -> ast.FunctionDef:
    code = function.__code__
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        if (node.name, first_line) == (code.co_name, code.co_firstlineno):
            return node
    raise InputError(f"{code.co_filename}: {code.co_name} is a lambda or is async. Write it with a plain def.")


def _cut_out(definition: ast.FunctionDef, text: bytes, flags: int) -> bytes:
    """Each line keeps its number, for tracebacks. The signature loses its annotations, which may name anything."""
    lines = text.splitlines(keepends=True)
    arguments = (node for node in ast.walk(definition.args) if isinstance(node, ast.arg))
    annotations = filter(None, [*(argument.annotation for argument in arguments), definition.returns])
    for node in sorted(annotations, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or 0) - 1
        before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        lines[first : last + 1] = (before + b"(..." + b"\n" * (last - first) + b")" + after).splitlines(keepends=True)
    head = [b"from __future__ import annotations\n"] * bool(flags & __future__.annotations.compiler_flag)
    head += [b"if True:\n"] * (definition.col_offset > 0)  # dedenting would change its multi-line strings
    padding = b"\n" * (definition.lineno - 1 - len(head))
    return b"".join([padding, *head, *lines[definition.lineno - 1 : definition.end_lineno]])


def _foreign_names(function: Any, source: bytes) -> set[str]:
    if closed_over := set(function.__code__.co_freevars) - {function.__name__}:
        return closed_over
    tables = _tables(symtable.symtable(source.decode(), "", "exec"))
    outer = [symbol for table in tables for symbol in table.get_symbols() if symbol.is_global()]
    used = {symbol.get_name() for symbol in outer if symbol.is_referenced()} - {function.__name__, *_MODULE_NAMES}
    own = {symbol.get_name() for symbol in outer if symbol.is_assigned() or symbol.is_imported()} | {*vars(builtins)}
    return {name for name in used if name in function.__globals__ or name not in own}


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)


def _fix_for(name: str, tree: ast.Module) -> str:
    if name == "__file__":
        return 'give trial_code_directory=".", and open files by relative paths'
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in (alias for alias in node.names if (alias.asname or alias.name.partition(".")[0]) == name):
                start = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                return f"put `{start}import {ast.unparse(alias)}` inside it"
    return f"define {name} inside it, or pass it as an argument"


def _neighbours(source: bytes, origin: Path) -> dict[str, bytes]:
    """As in Airflow, an installed package wins over a neighbour."""
    folder, files, due = origin.parent, {}, [source]
    elsewhere = [entry for entry in sys.path if Path(entry).absolute() != folder]
    while due:
        for name in _imported(due.pop()):
            paths = [path for path in (folder / f"{name}.py", *(folder / name).rglob("*.py")) if path.is_file()]
            if not paths or PathFinder.find_spec(name, elsewhere):
                continue
            if origin in paths:
                raise InputError(f"{origin}: its function imports this DAG file. Move what it needs into a module.")
            for path in paths:
                if (key := path.relative_to(folder).as_posix()) not in files:
                    files[key] = path.read_bytes()
                    due.append(files[key])
    return files


def _imported(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError):  # the runner's check will show it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
