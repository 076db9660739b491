"""A first search space for a user's function or script, from the defaults in its source. The code is never run."""

import ast
import re
from contextlib import suppress
from typing import Any

_NOT_TUNED = re.compile(
    r"seed|random_state|epochs?|jobs|workers|threads|verbos|debug|device|cuda|gpus?$|port$|local_rank|folds?$|interval|test_size"
)


def arguments_of(function: ast.FunctionDef) -> dict[str, ast.expr | None]:
    """Each one's default, or None if it must be given."""
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults, *given.kw_defaults]
    return {one.arg: default for one, default in zip([*positional, *given.kwonlyargs], defaults, strict=True)}


def returned_keys(function: ast.FunctionDef) -> list[str]:
    """Those of the dict that its last statement returns, if that writes them all out."""
    last = function.body[-1]
    keys = last.value.keys if isinstance(last, ast.Return) and isinstance(last.value, ast.Dict) else []
    names = [literal(key) for key in keys]
    return names if all(isinstance(name, str) for name in names) else []


def flags_of(script: ast.Module) -> dict[str, dict[str, ast.expr]]:
    """By each long flag that it gives to argparse, without the first two hyphens, the keywords that it has."""
    flags = {}
    for call in ast.walk(script):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "add_argument":
            names = (name for name in map(literal, call.args) if isinstance(name, str) and name.startswith("--"))
            if name := next(names, None):
                flags[name[2:]] = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    return flags


def literal(node: ast.expr | None) -> Any:
    """None for what only running the code would tell."""
    with suppress(ValueError, TypeError, SyntaxError):
        return node and ast.literal_eval(node)
    return None


def range_around(name: str, default: Any, choices: Any = None) -> Any:
    """An entry of a search space. None for what is seldom tuned, or has no range that can be guessed."""
    if _NOT_TUNED.search(name.lower().replace("-", "_")):
        return None
    if isinstance(choices, list | tuple) and len(choices) > 1:
        return list(choices)
    if isinstance(default, bool):
        return [True, False]
    if not isinstance(default, int | float) or default <= 0:
        return None
    if isinstance(default, int):
        return {"_type": "lograndint", "_value": [max(default // 2, 1), default * 2 + 1]}
    if 0.1 < default < 1:
        return {"_type": "uniform", "_value": _rounded(default / 2, (1 + default) / 2)}
    return {
        "_type": "loguniform",
        "_value": _rounded(default / 10, min(default * 10, 0.5) if default < 1 else default * 10),
    }


def _rounded(*ends: float) -> list[float]:
    return [float(f"{end:.6g}") for end in ends]
