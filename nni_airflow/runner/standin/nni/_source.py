"""What the user's source files show without being run."""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import re
from typing import Any, Iterator

_HARMLESS_CALLS = re.compile(
    r"getLogger|filterwarnings|TypeVar|dataclass|(lru_)?cache|compile|Path|resolve|join|dirname|abspath"
)
_TRIAL_API = re.compile(r"get_(next_parameters?|current_parameter|trial_id|sequence_id|experiment_id)")
_ABOUT_ITS_TRIAL = re.compile(rf"{_TRIAL_API.pattern}|NNI_\w+|argv|parse_(known_)?args")
_NOT_THE_USERS = tuple(os.path.dirname(path) + os.sep for path in (os.__file__, __file__))


@functools.lru_cache(maxsize=None)
def is_own(path: str) -> bool:
    """Whether it is the user's: neither Python's, nor ours, nor installed. An editable install is the user's."""
    is_installed = path.startswith(_NOT_THE_USERS) or re.search(r"(site|dist)-packages", path)
    return not is_installed and path.endswith(".py") and os.path.isfile(path)


def own_file(module: str) -> str | None:
    """Without importing the packages around it."""
    top, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    stems = (os.path.join(folder, *rest) for folder in (spec and spec.submodule_search_locations) or ())
    paths = (path for stem in stems for path in (os.path.join(stem, "__init__.py"), f"{stem}.py"))
    return next(filter(is_own, paths if rest else [str(spec and spec.origin)]), None)


def statements(path: str) -> list[ast.stmt]:
    try:
        with open(path, "rb") as file:
            return ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError):  # the trial will show that
        return []


def acts(node: Any, *, may_ask: bool = False) -> bool:
    """Whether running it could do more than define something. With `may_ask`, reading its trial does not count."""
    if isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test) and not may_ask:
        return False
    is_the_search_path = isinstance(node, ast.Attribute) and node.attr == "path" and _name(node.value) != "os"
    if is_the_search_path or _name(node) in ("environ", "argv"):
        return True
    if isinstance(node, ast.Call):
        name = _name(node.func)
        if not (_HARMLESS_CALLS.fullmatch(name) or (may_ask and _TRIAL_API.fullmatch(name))):
            return True
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    children = [node.args, *node.decorator_list] if is_function else ast.iter_child_nodes(node)
    return any(acts(child, may_ask=may_ask) for child in children)


def asks_about_its_trial(node: ast.stmt) -> bool:
    """Even in a function, which may remember the answer."""
    words = (_name(inner) or getattr(inner, "value", None) for inner in ast.walk(node))
    return any(isinstance(word, str) and _ABOUT_ITS_TRIAL.fullmatch(word) for word in words)


def has_a_cache(node: ast.stmt) -> bool:
    decorators = (getattr(found, "func", found) for found in getattr(node, "decorator_list", ()))
    return any(_name(decorator) in ("cache", "lru_cache") for decorator in decorators)


def imported_names(node: ast.stmt, package: str) -> Iterator[str]:
    for inner in ast.walk(node):
        if isinstance(inner, ast.Import):
            yield from (alias.name for alias in inner.names)
        elif isinstance(inner, ast.ImportFrom):
            base = package.rsplit(".", inner.level - 1)[0] if inner.level else ""
            module = ".".join(filter(None, [base, inner.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in inner.names))


def _name(node: Any) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
