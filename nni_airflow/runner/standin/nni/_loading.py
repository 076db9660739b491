"""Imports a `trialFunction`. A module that runs an Optuna study as it is imported is imported without that part."""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _WithoutStudy(SourceFileLoader):
    """Otherwise each trial would run a whole study first, and write it into the user's own storage."""

    def get_code(self, name: str) -> Any:
        import ast

        tree, left_out = ast.parse(self.get_data(self.path), self.path), {"create_study", "load_study", "delete_study"}
        for statement in list(tree.body):
            if isinstance(statement, ast.FunctionDef):  # such as `main`, whose calls are then left out
                left_out |= {statement.name} if _words(statement) & {"create_study", "load_study"} else set()
            elif not isinstance(statement, ast.ClassDef) and _words(statement) & left_out:
                tree.body.remove(statement)
                names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
                is_guarded = "__name__" in _words(statement)
                left_out |= {node.id for node in names if isinstance(node.ctx, ast.Store) and not is_guarded}
        return compile(tree, self.path, "exec", dont_inherit=True)


def _words(statement: Any) -> set[str]:
    import ast

    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(statement)}


def load(target: str, *, is_objective: bool) -> Any:
    module, _, name = target.partition(":")
    if is_objective:
        _import_without_study(module)
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def _import_without_study(module: str) -> None:
    import importlib.util

    spec = importlib.util.find_spec(module)
    if module in sys.modules or not spec or not isinstance(spec.loader, SourceFileLoader):
        return
    if b".optimize(" in spec.loader.get_data(spec.loader.path):
        spec.loader = _WithoutStudy(module, spec.loader.path)
        spec.loader.exec_module(sys.modules.setdefault(module, importlib.util.module_from_spec(spec)))
