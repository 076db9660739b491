"""Which of the user's modules may stay loaded from one trial to the next."""

from __future__ import annotations

import functools
import os
import sys
from typing import Iterable, NamedTuple

from ._source import acts, asks_about_its_trial, has_a_cache, imported_names, is_own, statements


class _Facts(NamedTuple):
    file: str
    unsafe_line: int | None
    """The first that may give each trial something else."""
    has_a_cache: bool
    needs: set[str]
    """What it imports, and the package that it lies in."""


class OwnModules:
    """Only a cache is a reason to stay, since all else that a trial changes in a module would reach the next."""

    def __init__(self, entry: str) -> None:
        """`entry` is the module of a `trialFunction`, which starts afresh like a script."""
        self._entry = entry
        self._loaded: dict[str, _Facts] = {}

    def forget_all_but_caches(self, new: Iterable[str]) -> list[str]:
        """Returns a remark on each cache that has to go all the same."""
        for name in new:
            attributes = getattr(sys.modules[name], "__dict__", {})
            if is_own(path := attributes.get("__file__") or ""):
                self._loaded[name] = _facts(name, path, attributes.get("__package__") or "")
        loaded, stale = self._loaded, self._stale()
        caches = {name: facts.file for name, facts in loaded.items() if facts.has_a_cache}
        kept = caches.keys() - stale.keys()
        while more := {need for name in kept for need in loaded[name].needs if need in loaded} - kept:
            kept |= more
        for name in loaded.keys() - kept:
            del loaded[name]
            _unload(name)
        return [
            f"the cache in {caches[name]} lasts for one trial, since {stale[name]}" for name in caches.keys() - kept
        ]

    def _stale(self) -> dict[str, str]:
        """Those that each trial must import for itself, each with the cause."""
        causes = {}
        for name, facts in self._loaded.items():
            if name == self._entry:
                causes[name] = f"each starts afresh in {facts.file}"
            elif facts.unsafe_line:
                causes[name] = f"{facts.file}, line {facts.unsafe_line}, may give each something else"
        while more := {
            name: causes[min(found)]
            for name, facts in self._loaded.items()
            if name not in causes and (found := facts.needs & causes.keys())
        }:
            causes.update(more)
        return causes


def _unload(name: str) -> None:
    module, (parent, _, child) = sys.modules.pop(name, None), name.rpartition(".")
    if module and (siblings := getattr(sys.modules.get(parent), "__dict__", {})).get(child) is module:
        del siblings[child]  # or `from parent import child` would still find it


@functools.lru_cache(maxsize=None)
def _facts(name: str, path: str, package: str) -> _Facts:
    nodes = statements(path)
    return _Facts(
        os.path.join(*path.split(os.sep)[-name.count(".") - 1 - (name == package) :]),
        next((node.lineno for node in nodes if acts(node) or asks_about_its_trial(node)), None),
        any(map(has_a_cache, nodes)),
        {name.rpartition(".")[0], *(found for node in nodes for found in imported_names(node, package))},
    )
