"""What the user's source files show without being run."""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import re
import sys
import warnings
from types import ModuleType
from typing import Any

_HARMLESS_CALLS = re.compile(
    r"getLogger|filterwarnings|TypeVar|dataclass|(lru_)?cache|compile|Path|resolve|join|dirname|abspath"
)
_TRIAL_API = re.compile(r"get_(next_parameters?|current_parameter|trial_id|sequence_id|experiment_id)")
ABOUT_ITS_TRIAL = re.compile(rf"{_TRIAL_API.pattern}|NNI_\w+|argv|parse_(known_)?args")
_STANDARD, _OURS = (os.path.dirname(path) + os.sep for path in (os.__file__, __file__))
_INSTALLED = re.compile(r"(site|dist)-packages")


def is_own(path: str) -> bool:
    """Whether it is the user's: neither Python's, nor ours, nor installed. An editable install is the user's."""
    return path.endswith((".py", ".pyc")) and _is_the_users(path)


def is_own_module(module: object) -> bool:
    attributes = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
    return is_own_spec(attributes.get("__spec__")) or attributes.get("__name__") == "__main__"


def is_own_spec(spec: Any) -> bool:
    if origin := getattr(spec, "origin", None):
        return is_own(origin)
    folders = getattr(getattr(spec, "submodule_search_locations", None), "_path", ())  # of a namespace package
    return bool(folders) and all(map(_is_the_users, folders))


def is_standard(package: str) -> bool:
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    is_pythons = path.startswith((_STANDARD, os.path.join(sys.base_exec_prefix, "DLLs"))) or "lib-dynload" in path
    return package in sys.builtin_module_names or (is_pythons and not _INSTALLED.search(path))


@functools.lru_cache(maxsize=4096)
def _is_the_users(path: str) -> bool:
    return not path.startswith((_STANDARD, _OURS)) and not _INSTALLED.search(path)


def own_file(module: str) -> str | None:
    """Without importing the packages around it."""
    top, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    stems = (os.path.join(folder, *rest) for folder in (spec and spec.submodule_search_locations) or ())
    paths = (path for stem in stems for path in (os.path.join(stem, "__init__.py"), f"{stem}.py"))
    candidates = paths if rest else [str(spec and spec.origin)]
    return next((path for path in candidates if is_own(path) and os.path.isfile(path)), None)


def statements(path: str) -> list[ast.stmt]:
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(file.read()).body
    except (OSError, SyntaxError, ValueError):  # the trial will show that
        return []


def acts(node: Any) -> bool:
    """Whether running it could do more than define something, or read its trial."""
    is_the_search_path = isinstance(node, ast.Attribute) and node.attr == "path" and _name(node.value) != "os"
    is_a_patch = isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load)
    if is_the_search_path or is_a_patch or _name(node) in ("environ", "argv"):
        return True
    if isinstance(node, ast.Call):
        name = _name(node.func)
        if not (_HARMLESS_CALLS.fullmatch(name) or _TRIAL_API.fullmatch(name)):
            return True
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    children = [node.args, *node.decorator_list] if is_function else ast.iter_child_nodes(node)
    return any(map(acts, children))


def filters_warnings(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and _name(getattr(node.value, "func", None)) == "filterwarnings"


def _name(node: Any) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
