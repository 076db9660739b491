"""What a trial's script shows of itself before it runs: its code, and the imports that can be done ahead."""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, Iterator

from ._source import acts, filters_warnings, is_standard, own_file, statements


class Script:
    """`words` follow `python`: a file, or `-m` and a module. A `trialFunction`'s own name comes after those."""

    def __init__(self, words: list[str]) -> None:
        if words[0] != "-m":
            sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
        self.spec = self._find(words[1]) if words[0] == "-m" else None
        self.name = str(self.spec.origin) if self.spec else words[0]
        """What Python gives as `sys.argv[0]`."""
        self.path = os.path.join(os.getcwd(), self.name) if sys.version_info >= (3, 9) else self.name
        with open(self.path, "rb") as file:
            self.code = compile(file.read(), self.path, "exec", dont_inherit=True)
        self.function_module, _, self._function = "".join(words[2:3]).partition(":")
        self._seen: set[str] = set()
        self._must_stop = False

    def new_module(self) -> ModuleType:
        """`__main__`, as Python makes it."""
        main, spec = ModuleType("__main__"), self.spec
        vars(main).update(
            __file__=self.path,
            __spec__=spec,
            __package__=spec and spec.parent,
            __loader__=spec.loader if spec else SourceFileLoader("__main__", self.path),
            __cached__=spec and spec.cached,
            __builtins__=sys.modules["builtins"],
            __annotations__={},
        )
        return main

    def shadowed_module(self) -> str | None:
        """One of Python's that is loaded here, where the script would get the user's file of that name."""
        for name in sorted(os.listdir(sys.path[0] or ".")):
            origin = getattr(getattr(sys.modules.get(name[:-3]), "__spec__", None), "origin", None) or ""
            if name.endswith(".py") and origin.endswith(".py") and is_standard(name[:-3]):
                return name
        return None

    def library_imports(self) -> Iterator[ast.stmt]:
        """The user's own modules are only looked into, since importing one may read the trial's parameters."""
        module, function = self.function_module, self._function
        if not module:
            package = ast.parse(f"import {self.spec.parent}").body if self.spec and self.spec.parent else []
            return self._imports_in([*package, *statements(self.path)])
        top = statements(own_file(module) or "")
        nested = (inner for node in top if isinstance(node, ast.If) for inner in node.body)
        bodies = (n.body for n in (*top, *nested) if isinstance(n, ast.FunctionDef) and n.name == function)
        return self._imports_in([*ast.parse(f"import {module}").body, *next(bodies, [])])

    def _find(self, module: str) -> Any:
        """Without importing the user's package around it."""
        if not module.startswith("nni."):
            for name in (f"{module}.__main__", module):
                if path := own_file(name):
                    return importlib.util.spec_from_file_location(name, path)
        spec = importlib.util.find_spec(module)
        return importlib.util.find_spec(f"{module}.__main__") if spec and spec.submodule_search_locations else spec

    def _imports_in(self, nodes: list[ast.stmt]) -> Iterator[ast.stmt]:
        """Up to the first statement that could change what an import does."""
        for node in nodes:
            if self._must_stop:
                return
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from self._follow(alias.name, ast.copy_location(ast.Import([alias]), node))
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from self._follow(str(node.module), node)
            elif filters_warnings(node) and not acts(node):
                yield node  # it decides what the imports after it print
            else:
                self._must_stop = isinstance(node, ast.ImportFrom) or acts(node)

    def _follow(self, module: str, statement: ast.stmt) -> Iterator[ast.stmt]:
        parts = module.split(".")
        members = [alias.name for alias in statement.names] if isinstance(statement, ast.ImportFrom) else []
        names = [*(".".join(parts[: n + 1]) for n in range(len(parts))), *(f"{module}.{name}" for name in members)]
        files = [file for file in map(own_file, names) if file and parts[0] != "nni"]
        if not files and module != "__future__" and not self._must_stop:
            yield statement
        for file in (file for file in files if file not in self._seen):
            self._seen.add(file)
            yield from self._imports_in(statements(file))
