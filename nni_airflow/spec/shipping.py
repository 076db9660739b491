"""Cuts a function out of a DAG file, as a module that runs without that file, and without Airflow."""

import ast
import builtins
import inspect
import re
import symtable
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nni_airflow.errors import InputError

_PACKAGE = "_dag"  # at the top, a DAG file named like a library would hide that library
_FIRST_LINE = "from __future__ import annotations\n"  # so that annotations may use the DAG file's names
_MODULE_NAMES = ("__name__", "__file__", "__builtins__", "__doc__", "__package__", "__spec__")


class Shipment(NamedTuple):
    origin: Path
    target: str
    """As a `trialFunction`."""
    source: str
    """Each line has the number that it has in the origin, for tracebacks."""
    needs_neighbours: bool
    """Whether it imports something that lies beside the origin."""


def ship(function: Callable[..., Any]) -> Shipment:
    origin, lines, definition = _find(function)
    is_nested = definition.col_offset > 0  # dedenting would change its multi-line strings
    head = [_FIRST_LINE, *["\n"] * (definition.lineno - 2 - is_nested), *["if True:\n"] * is_nested]
    source = "".join([*head, *lines[definition.lineno - 1 : definition.end_lineno]])
    if names := sorted(_foreign_names(function, source)):
        fixes = "; ".join(_fix_for(name, function) for name in names)
        raise InputError(
            f"{origin}, line {definition.lineno}: {definition.name} uses {', '.join(names)} from outside itself, "
            f"and only its own source reaches the workers. To fix it, {fixes}."
        )
    module = re.sub(r"^(?=\d)|\W", "_", origin.stem)
    return Shipment(origin, f"{_PACKAGE}.{module}:{definition.name}", source, _imports_a_neighbour(definition, origin))


def _find(function: Any) -> tuple[Path, list[str], ast.FunctionDef]:
    name = getattr(function, "__name__", repr(function))
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__") or name != function.__code__.co_name:
        raise InputError(
            f"{name} is not a plain function, so its source is not all of it. Remove the decorators under "
            "@task.sweep, and use them inside the function."
        )
    try:
        lines, _ = inspect.findsource(function)
    except OSError:
        raise InputError(f"The source of {name} cannot be found. Define it in the DAG file.") from None
    for node in (node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.FunctionDef)):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        if (node.name, first_line) == (name, function.__code__.co_firstlineno):
            return Path(function.__code__.co_filename).absolute(), lines, node
    raise InputError(f"{function.__code__.co_filename}: {name} is a lambda or is async. Write it with a plain def.")


def _foreign_names(function: Any, source: str) -> set[str]:
    if closed_over := set(function.__code__.co_freevars) - {function.__name__}:
        return closed_over
    symbols = [symbol for table in _tables(symtable.symtable(source, "", "exec")) for symbol in table.get_symbols()]
    outer = [symbol for symbol in symbols if symbol.is_global()]
    used = {symbol.get_name() for symbol in outer if symbol.is_referenced()} - {function.__name__, *_MODULE_NAMES}
    own = {symbol.get_name() for symbol in outer if symbol.is_assigned() or symbol.is_imported()} | {*vars(builtins)}
    return {name for name in used if name in function.__globals__ or name not in own}


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)


def _fix_for(name: str, function: Any) -> str:
    value = function.__globals__.get(name)
    if inspect.ismodule(value) or (callable(value) and getattr(value, "__module__", None) != function.__module__):
        return f"import {name} inside it"
    return f"define {name} inside it" if callable(value) else f"define {name} inside it, or pass it as an argument"


def _imports_a_neighbour(definition: ast.FunctionDef, origin: Path) -> bool:
    modules = []
    for node in ast.walk(definition):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.append(node.module)
    tops = [origin.with_name(module.partition(".")[0]) for module in modules]
    return any(top.is_dir() or (top.with_suffix(".py").is_file() and top.name != origin.stem) for top in tops)
