"""Which of the user's modules may stay loaded from one trial to the next."""

from __future__ import annotations

import functools
import sys
from typing import Iterable

from ._source import acts, asks_about_its_trial, imported_names, is_own, statements


class OwnModules:
    """`entry` is the module of a `trialFunction`, which starts afresh like a script."""

    def __init__(self, entry: str) -> None:
        self._entry = entry
        self._loaded: dict[str, tuple[bool, set[str]]] = {}

    def forget_the_stale(self, new: Iterable[str]) -> None:
        """Those that belong to one trial, and all that are built on them."""
        for name in new:
            attributes = getattr(sys.modules[name], "__dict__", {})
            if is_own(path := attributes.get("__file__") or ""):
                self._loaded[name] = _facts(path, attributes.get("__package__") or "")
        stale = {name for name, (is_stale, _) in self._loaded.items() if is_stale or name == self._entry}
        while stale:
            for name in stale:
                del self._loaded[name]
                module, (parent, _, child) = sys.modules.pop(name, None), name.rpartition(".")
                if module and (siblings := getattr(sys.modules.get(parent), "__dict__", {})).get(child) is module:
                    del siblings[child]  # or `from parent import child` would still find it
            stale = {n for n, (_, needs) in self._loaded.items() if needs & stale or n.rpartition(".")[0] in stale}


@functools.lru_cache(maxsize=None)
def _facts(path: str, package: str) -> tuple[bool, set[str]]:
    """Whether it belongs to one trial, and what it imports."""
    nodes = statements(path)
    return (
        any(acts(node) or asks_about_its_trial(node) for node in nodes),
        {name for node in nodes for name in imported_names(node, package)},
    )
