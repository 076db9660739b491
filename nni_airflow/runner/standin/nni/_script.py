"""What a trial's script shows of itself before it runs: its code, and the imports that can be done ahead."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import sys
from importlib.machinery import PathFinder
from typing import Any, Iterator

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_AFFECTS_IMPORTS = re.compile(r"'(environ|putenv|monkey)'|id='sys'.*attr='path'")
_READS_ITS_TRIAL = re.compile(r"NNI_|'(get_(next_parameter|trial_id|sequence_id)s?|argv|parse_(known_)?args)'")


class Script:
    """`words` follow `python`: a file, or `-m` and a module. A `trialFunction`'s own name comes after those."""

    def __init__(self, words: list[str]) -> None:
        self.spec = None
        if words[0] == "-m":
            self.spec = importlib.util.find_spec(words[1])
            if self.spec and self.spec.submodule_search_locations:
                self.spec = importlib.util.find_spec(f"{words[1]}.__main__")
        else:
            sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
        self.path = str(self.spec.origin) if self.spec else os.path.abspath(words[0])
        with open(self.path, "rb") as file:
            self.code = compile(file.read(), self.path, "exec", dont_inherit=True)
        self._function = words[2] if words[2:] else ""
        self._own_folders = [sys.path[0], os.getcwd()]
        self._seen: set[str] = set()
        self._must_stop = False
        self._reads_its_trial: dict[str, bool] = {}

    def library_imports(self) -> Iterator[ast.stmt]:
        """The user's own modules are only looked into, since importing one may read the trial's parameters."""
        module, _, function = self._function.partition(":")
        if not module:
            return self._imports_in(_statements(self.path))
        statements = _statements(self._own_file(module) or "")
        nested = (inner for node in statements if isinstance(node, ast.If) for inner in node.body)
        bodies = (n.body for n in (*statements, *nested) if isinstance(n, ast.FunctionDef) and n.name == function)
        return self._imports_in([*(statements or ast.parse(f"import {module}").body), *next(bodies, [])])

    def forget_stale_modules(self, names: list[str]) -> None:
        """If one of the user's modules read its trial while it was imported, the next trial imports them all anew."""
        paths = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") or "" for name in names}
        own = {name: path for name, path in paths.items() if self._is_own(path)}
        for path in set(own.values()) - self._reads_its_trial.keys():
            top_level = (node for node in _statements(path) if not isinstance(node, _DEFINITIONS))
            dumps = (ast.dump(node) for node in top_level if not _is_main_guard(node))
            self._reads_its_trial[path] = any(map(_READS_ITS_TRIAL.search, dumps))
        if any(self._reads_its_trial[path] for path in own.values()):
            for name in own:
                del sys.modules[name]

    def _is_own(self, path: str) -> bool:
        is_ours = os.path.dirname(os.path.realpath(path)) == os.path.dirname(os.path.realpath(__file__))
        return path.startswith(tuple(self._own_folders)) and path.endswith(".py") and not is_ours

    def _imports_in(self, statements: list[ast.stmt]) -> Iterator[ast.stmt]:
        """Up to the first statement that could change what an import does."""
        for node in statements:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from self._follow(alias.name, ast.copy_location(ast.Import([alias]), node))
            elif isinstance(node, ast.ImportFrom) and not node.level and node.module != "__future__":
                yield from self._follow(str(node.module), node)
            elif not isinstance(node, _DEFINITIONS) and _AFFECTS_IMPORTS.search(ast.dump(node)):
                self._must_stop = True
            if self._must_stop:
                return

    def _follow(self, module: str, statement: ast.stmt) -> Iterator[ast.stmt]:
        top = module.partition(".")[0]
        spec = PathFinder.find_spec(top, self._own_folders) if top != "nni" else None
        if not spec or (not spec.origin and not self._own_file(module)):  # a folder of data may have a library's name
            yield statement
        elif module not in self._seen:
            self._seen.add(module)
            yield from self._imports_in(_statements(self._own_file(module) or ""))

    def _own_file(self, module: str) -> str | None:
        stems = (os.path.join(folder, *module.split(".")) for folder in self._own_folders)
        paths = (path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py")))
        return next(filter(os.path.isfile, paths), None)


def _statements(path: str) -> list[ast.stmt]:
    try:
        with open(path, "rb") as file:
            return ast.parse(file.read()).body
    except (OSError, SyntaxError):  # the trial will show that
        return []


def _is_main_guard(node: Any) -> bool:
    return isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test)
