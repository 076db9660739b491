"""`python -m nni._function MODULE:FUNCTION` runs one trial of a `trialFunction`.

With `--check`, it only sees that the function can be imported, and called with the names in NNI_PARAMETER_NAMES.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from types import GeneratorType

from .trial import get_next_parameter, report_final_result, report_intermediate_result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def load(target: str) -> Any:
    module, _, name = target.partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def run(function: Any) -> None:
    result = function(**get_next_parameter())
    if isinstance(result, GeneratorType):
        steps, result = result, None
        while True:
            try:
                result = next(steps)
            except StopIteration as end:
                result = result if end.value is None else end.value
                break
            report_intermediate_result(result)
    if result is not None:
        report_final_result(result)


def check(function: Any) -> None:
    import importlib.util
    import inspect
    import json

    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        sys.exit("It is async. Make it a plain function, which may call asyncio.run.")
    for name in first_imports(function):
        if name not in sys.modules and not importlib.util.find_spec(name):
            sys.exit(f"It imports {name}, which {sys.executable} lacks. Install it, or see setupCommand.")
    if (names := json.loads(os.environ["NNI_PARAMETER_NAMES"])) is not None:
        try:
            inspect.signature(function).bind(**dict.fromkeys(names))
        except TypeError as error:
            sys.exit(f"Called with {', '.join(names) or 'nothing'}: {error}. Change it, the search space or inputs.")


def first_imports(function: Any) -> list[str]:
    """The packages that it imports before it does anything else."""
    import ast
    import inspect

    try:
        source = inspect.getsource(function)
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
        body = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)).body
    except (OSError, TypeError, SyntaxError, StopIteration):
        return []
    names = []
    for node in body[bool(function.__doc__) :]:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
        else:
            break
    return [name.partition(".")[0] for name in names]


def main() -> None:
    _, target, *flags = sys.argv
    del sys.argv[1:]  # the user's code may parse them
    try:
        (check if flags else run)(load(target))
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals["__name__"].partition(".")[0] in (__name__, "importlib"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


if __name__ == "__main__":
    main()
