"""Finds the function that `task.sweep` is given: in a module that trials can import, or else in the DAG file."""

import ast
import functools
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from nni_airflow.config.functions import check_target, source_path
from nni_airflow.config.slicing import SourceFile
from nni_airflow.errors import InputError, brief

DAG_PACKAGE = "_dag"  # at the top, a DAG file named like a library would hide that library
_MADE = "_given_"  # before the name of a callable that has no `def` of its own


class ExtractedFunction(NamedTuple):
    origin: Path
    """The file that makes the sweep."""
    target: str
    """As a `trialFunction`."""
    files: dict[str, bytes]
    """Its module, if that had to be cut out of a file."""

    @property
    def name(self) -> str:
        return re.split(r"[:.]", self.target)[-1].removeprefix(_MADE)


def extract(function: Any) -> ExtractedFunction:
    """`function` may also be written as `module:function`, or be any callable that the caller's own code makes."""
    frames = [frame for frame in _stack() if not frame.f_globals.get("__name__", "").startswith("nni_airflow.")]
    caller, origin = frames[0], Path(frames[0].f_code.co_filename).absolute()
    if isinstance(function, str):
        return ExtractedFunction(origin, check_target(function), {})
    if not callable(function):
        raise InputError(
            f"{origin}: task.sweep: {brief(function)} is no function. Give the function, and do not call it."
        )
    if type(function).__module__.startswith("airflow."):
        raise InputError(f"{origin}: task.sweep: its function is an Airflow task already. Take @task off it.")
    if target := _importable(function, frames):
        return ExtractedFunction(origin, target, {})
    code = getattr(inspect.unwrap(function), "__code__", None)
    for frame in frames:
        if frame is caller or (code and frame.f_code.co_filename == code.co_filename):
            source = _source_of(frame)
            if found := _definition(source, frame, function, code):
                return _cut_out(source, *found)
    source = _source_of(caller)
    return _cut_out(source, _assignment_of_argument(source, caller, function), 0)


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def _importable(function: Any, frames: list[FrameType]) -> str | None:
    """Its target, unless its module is still running, as a DAG file is, or does not have it under its name."""
    running = [frame.f_globals for frame in frames if frame.f_code.co_name == "<module>"]
    with suppress(AttributeError, KeyError, ImportError, ValueError):
        module, path = sys.modules[function.__module__], function.__qualname__.split(".")
        is_there = functools.reduce(getattr, path, module) == function
        if (
            is_there
            and not any(vars(module) is names for names in running)
            and importlib.util.find_spec(module.__name__)
        ):
            return f"{module.__name__}:{function.__qualname__}"
    return None


def _source_of(frame: FrameType) -> SourceFile:
    try:
        text = "".join(inspect.findsource(frame.f_code)[0])
    except OSError:
        raise InputError("task.sweep: the source of its function cannot be found. Define it in a file.") from None
    return SourceFile(Path(frame.f_code.co_filename).absolute(), text, frame.f_globals.get("__package__"))


def _definition(
    source: SourceFile, frame: FrameType, function: Any, code: CodeType | None
) -> tuple[ast.stmt, int] | None:
    """The `def`, with the number of its decorators that are not its own: `task.sweep`, and those above that."""
    definitions = [node for node in ast.walk(source.tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    for node in definitions:
        for count, decorator in enumerate(node.decorator_list, 1):
            if decorator.lineno <= frame.f_lineno <= (decorator.end_lineno or 0):
                return node, count
    for node in definitions if code and code.co_filename == frame.f_code.co_filename else ():
        first_line = min(part.lineno for part in (node, *node.decorator_list))
        is_wrapped_later = hasattr(function, "__wrapped__") and not node.decorator_list
        if code and (node.name, first_line) == (code.co_qualname.rpartition(".")[2], code.co_firstlineno):
            is_inner = code.co_freevars and function.__name__ not in (*frame.f_locals, *frame.f_globals)
            return None if is_wrapped_later or is_inner or inspect.ismethod(function) else (node, 0)
    return None


def _assignment_of_argument(source: SourceFile, caller: FrameType, function: Any) -> ast.stmt:
    """For a lambda, a partial or a callable object: a statement that makes it again, in the place of the call."""
    end = inspect.getframeinfo(caller, 0).positions
    calls = (node for node in ast.walk(source.tree) if isinstance(node, ast.Call) and node.args)
    call = next(
        (one for one in calls if end and (one.end_lineno, one.end_col_offset) == (end.end_lineno, end.end_col_offset)),
        None,
    )
    if not call:
        raise InputError(
            f"{source.path}, line {caller.f_lineno}: the source of {brief(function)} cannot be found. Give a def."
        )
    (argument, *_), wrapped = call.args, getattr(function, "func", function)
    name = argument.id if isinstance(argument, ast.Name) else getattr(wrapped, "__name__", "").strip("<>")
    name = name if name.isidentifier() and name != "lambda" else "objective"
    return ast.copy_location(ast.Assign([ast.Name(_MADE + name, ast.Store())], argument), argument)


def _cut_out(source: SourceFile, statement: Any, foreign_decorators: int) -> ExtractedFunction:
    if isinstance(statement, ast.AsyncFunctionDef):
        raise InputError(f"{source.path}: {statement.name} is async. Make it a plain def, which may call asyncio.run.")
    name = statement.name if isinstance(statement, ast.FunctionDef) else statement.targets[0].id
    module = re.sub(r"^(?=\d)|\W", "_", source.path.stem)
    target = f"{DAG_PACKAGE}.{module}:{name}"
    return ExtractedFunction(
        source.path,
        target,
        {source_path(target): source.cut_out(statement, name.removeprefix(_MADE), foreign_decorators)},
    )
