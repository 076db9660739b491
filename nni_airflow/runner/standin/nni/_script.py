"""What a trial's script shows of itself before it runs: its code, and the imports that can be done ahead."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import sys
from typing import Any, Iterator

_HARMLESS_CALLS = re.compile(r"getLogger|filterwarnings|TypeVar|dataclass|(lru_)?cache")
_TRIAL_API = re.compile(r"get_(next_parameters?|trial_id|sequence_id|experiment_id)")
_OUTER_STATE = ("environ", "argv", "path")


class Script:
    """`words` follow `python`: a file, or `-m` and a module. A `trialFunction`'s own name comes after those."""

    def __init__(self, words: list[str]) -> None:
        if words[0] != "-m":
            sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
        self._own_folders = [sys.path[0], os.getcwd()]
        self.spec = self._find(words[1]) if words[0] == "-m" else None
        self.path = str(self.spec.origin) if self.spec else os.path.abspath(words[0])
        with open(self.path, "rb") as file:
            self.code = compile(file.read(), self.path, "exec", dont_inherit=True)
        self._function = words[2] if words[2:] else ""
        self._seen: set[str] = set()
        self._must_stop = False
        self._facts: dict[str, tuple[bool, set[str]]] = {}

    def library_imports(self) -> Iterator[ast.stmt]:
        """The user's own modules are only looked into, since importing one may read the trial's parameters."""
        module, _, function = self._function.partition(":")
        if not module:
            package = ast.parse(f"import {self.spec.parent}").body if self.spec and self.spec.parent else []
            return self._imports_in([*package, *_statements(self.path)])
        statements = _statements(self.own_file(module) or "")
        nested = (inner for node in statements if isinstance(node, ast.If) for inner in node.body)
        bodies = (n.body for n in (*statements, *nested) if isinstance(n, ast.FunctionDef) and n.name == function)
        return self._imports_in([*ast.parse(f"import {module}").body, *next(bodies, [])])

    def forget_stale_modules(self, names: list[str]) -> None:
        """A module of the user's that does anything as it is imported must do that again for the next trial."""
        paths = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") or "" for name in names}
        own = {name: path for name, path in paths.items() if self.is_own(path)}
        for path in set(own.values()) - self._facts.keys():
            statements = _statements(path)
            self._facts[path] = any(map(_acts, statements)), set(_imported_names(statements))
        if any(self._facts[path][0] for path in own.values()):
            for name, path in own.items():
                acts, imported = self._facts[path]
                if acts or imported & own.keys() or "." in name or path.endswith("__init__.py"):
                    del sys.modules[name]

    def is_own(self, path: str) -> bool:
        if not path.startswith(tuple(self._own_folders)) or "site-packages" in path:
            return False
        return os.path.dirname(os.path.realpath(path)) != os.path.dirname(os.path.realpath(__file__))

    def _find(self, module: str) -> Any:
        """Without importing the user's package around it."""
        if not module.startswith("nni."):
            for name in (f"{module}.__main__", module):
                if path := self.own_file(name):
                    return importlib.util.spec_from_file_location(name, path)
        spec = importlib.util.find_spec(module)
        return importlib.util.find_spec(f"{module}.__main__") if spec and spec.submodule_search_locations else spec

    def _imports_in(self, statements: list[ast.stmt]) -> Iterator[ast.stmt]:
        """Up to the first statement that could change what an import does."""
        for node in statements:
            if self._must_stop:
                return
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from self._follow(alias.name, ast.copy_location(ast.Import([alias]), node))
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from self._follow(str(node.module), node)
            else:
                self._must_stop = isinstance(node, ast.ImportFrom) or _acts(node, may_ask=True)

    def _follow(self, module: str, statement: ast.stmt) -> Iterator[ast.stmt]:
        parts = module.split(".")
        members = [alias.name for alias in statement.names] if isinstance(statement, ast.ImportFrom) else []
        names = [*(".".join(parts[: n + 1]) for n in range(len(parts))), *(f"{module}.{name}" for name in members)]
        files = [file for file in map(self.own_file, names) if file and parts[0] != "nni"]
        if not files and module != "__future__" and not self._must_stop:
            yield statement
        for file in (file for file in files if file not in self._seen):
            self._seen.add(file)
            yield from self._imports_in(_statements(file))

    def own_file(self, module: str) -> str | None:
        stems = (os.path.join(folder, *module.split(".")) for folder in self._own_folders)
        paths = (path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py")))
        return next(filter(os.path.isfile, paths), None)


def _statements(path: str) -> list[ast.stmt]:
    try:
        with open(path, "rb") as file:
            return ast.parse(file.read()).body
    except (OSError, SyntaxError):  # the trial will show that
        return []


def _acts(node: Any, *, may_ask: bool = False) -> bool:
    """Whether running it could do more than define something. With `may_ask`, reading its trial does not count."""
    if isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test) and not may_ask:
        return False
    if isinstance(node, ast.Attribute) and node.attr in _OUTER_STATE:
        return True
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if not (_HARMLESS_CALLS.fullmatch(name) or (may_ask and _TRIAL_API.fullmatch(name))):
            return True
    is_function = isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    children = [node.args, *node.decorator_list] if is_function else ast.iter_child_nodes(node)
    return any(_acts(child, may_ask=may_ask) for child in children)


def _imported_names(statements: list[ast.stmt]) -> Iterator[str]:
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
