"""The state that libraries keep in Python objects: noted before the first trial, and put back after each.

That is every dict, list and set that a library's module leads to, including the attributes of classes and instances.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import gc
import itertools
import sys
import types
from importlib.machinery import ExtensionFileLoader, FileFinder, ModuleSpec, SourceFileLoader
from typing import Any, Iterable, Iterator

from ._containers import (
    ABSENT,
    Copies,
    Versions,
    Watched,
    additions,
    copy_of,
    is_altered,
    merge,
    new_items,
    refill,
)
from ._other_state import OtherState
from ._source import is_own, is_own_module, is_standard

_IS_IMMUTABLE, _IS_HEAP_TYPE = 1 << 8, 1 << 9
_SEQUENCES: tuple[type, ...] = (list, set, collections.deque)
_SKIPPED_TYPES = {
    *(str, bytes, int, float, bool, type(None), types.FunctionType, types.BuiltinFunctionType, property),
    *(classmethod, staticmethod, ExtensionFileLoader, FileFinder, ModuleSpec, SourceFileLoader),
}
# These hold no state, and there are thousands, each of which would be looked at after every trial.
_KINDS_OF_FUNCTION = {
    *("cython_function_or_method", "fused_cython_function", "_lru_cache_wrapper", "property"),
    *("ufunc", "vectorize", "_ArrayFunctionDispatcher"),
}
_DESCRIPTIONS = {
    *("__all__", "__annotations__", "__slots__", "__dataclass_fields__", "__pyx_capi__", "__test__", "_field_defaults"),
    *("_member_names_", "_member_map_", "_value2member_map_", "_unhashable_values_"),
}
# The import system, this package, and the record of a CUDA context, which trials are meant to share.
_SKIPPED_MODULES = ("_frozen_importlib", "importlib._bootstrap", "nni._", "nni.trial", "torch.cuda")


class Snapshot:
    def __init__(self, ignored: Iterable[object]) -> None:
        self._seen = {id(item): item for item in ignored}
        self._entries: dict[int, Watched] = {}
        self._classes: dict[int, type] = {}
        """By the id of their dict."""
        self._dicts, self._sequences = Versions() if Versions.are_kept() else Copies(dict.__ne__), Copies()
        self._other = OtherState()
        self._at_first = set(sys.modules) - {"__main__"}
        self._watch([sys.modules], "sys")

    def changes(self) -> list[Watched]:
        return [*self._dicts.changes(), *self._sequences.changes()]

    def additions(self, container: object) -> list[Any]:
        """Its new items, or for a dict its new keys."""
        saved = self._entries[id(container)].saved
        return additions(list(saved), list(container))  # type: ignore[call-overload]

    def restore(self, changes: list[Watched]) -> None:
        for live, saved, _ in changes:
            if isinstance(saved, dict):
                self._restore_dict(live, saved)
            else:
                refill(live, saved)
        self._other.restore()

    @contextlib.contextmanager
    def accepting(self, module: str) -> Iterator[list[str]]:
        """What the import of `module` changes within this block stays.

        Afterwards, the list names the modules whose state it took over from the trial, which cannot be put back.
        """
        earlier = self.changes()
        shared: list[str] = []
        before = {id(change.live): copy_of(change.live) for change in earlier}
        trials_own = {id(item): change.module for change in earlier for item in change.additions()}
        try:
            yield shared
        finally:
            added = []
            for live, saved, _ in self.changes():
                old = before.get(id(live)) if id(live) in before else copy_of(saved)
                added += additions(old, live)
                merge(saved, old, live)
            new = self._watch(added, module)
            patches = (value for item in new if type(item) is dict for value in item.values() if _is_own_code(value))
            shared += [trials_own[id(item)] for item in (*new, *patches) if id(item) in trials_own]

    @contextlib.contextmanager
    def noting_effects(self) -> Iterator[list[str]]:
        """Afterwards, the list names the modules whose state this block changed by more than filling a cache."""
        before = {id(change.live): copy_of(change.live) for change in self.changes()}
        modules: list[str] = []
        yield modules
        modules += [module for live, saved, module in self.changes() if is_altered(before.get(id(live), saved), live)]

    def find_native(self, change: Watched) -> str | None:
        """The type of an object that the trial added, if compiled code may remember it where nothing can be seen."""
        pending = change.additions()
        seen: set[int] = set()
        while pending and len(seen) < 10_000:
            kind = type(item := pending.pop())
            if id(item) in seen or id(item) in self._seen or kind in _SKIPPED_TYPES:
                continue
            if issubclass(kind, (type, types.ModuleType)):
                continue
            seen.add(id(item))
            maker = getattr(kind.__new__, "__self__", object).__module__.partition(".")[0]
            if kind.__name__ == "PyCapsule" or not (is_standard(maker) or maker in ("numpy", "pandas")):
                return kind.__name__
            pending += _parts(item)
        return None

    def _watch(self, roots: list[Any], module: str) -> list[Any]:
        """Returns the objects with state that were not yet watched."""
        found: list[Any] = []
        seen = self._seen
        pending = collections.deque((item, module) for item in roots)
        while pending:
            item, module = pending.popleft()
            if id(item) in seen or (kind := type(item)) in _SKIPPED_TYPES:
                continue
            seen[id(item)] = item
            if str(kind.__module__).startswith("nni._"):
                continue
            if issubclass(kind, types.ModuleType):
                module = str(_attributes(item).get("__name__"))  # type: ignore[union-attr]
                is_unloaded_later = module not in self._at_first and is_own_module(item)
                # A lazy module runs at its first use, without the import system, and must not be emptied again.
                if module.startswith(_SKIPPED_MODULES) or is_unloaded_later or kind.__module__ == "importlib.util":
                    continue
            parts = _parts(item)
            if issubclass(kind, dict) or kind in _SEQUENCES:
                entry = self._entries[id(item)] = Watched(item, copy_of(item), module)
                (self._sequences if kind in _SEQUENCES else self._dicts).add(entry)
                found.append(item)
            elif parts and kind not in (tuple, frozenset):
                found.append(item)
                if issubclass(kind, type):
                    self._classes[id(parts[0])] = item
            parts = parts if kind is dict or issubclass(kind, type) else [*parts, *self._other.watch(item)]
            pending.extend([(part, module) for part in parts if type(part) not in _SKIPPED_TYPES])
        return found

    def _restore_dict(self, live: dict[Any, Any], saved: dict[Any, Any]) -> None:
        if isinstance(live, collections.OrderedDict):
            collections.OrderedDict.clear(live)
            for key, value in saved.items():
                collections.OrderedDict.__setitem__(live, key, value)
            return
        # Python caches a class's attributes, so they must be set through the class.
        owner: Any = self._classes.get(id(live))
        put, remove = (type.__setattr__, type.__delattr__) if owner is not None else (dict.__setitem__, dict.pop)
        target = live if owner is None else owner
        for key in list(itertools.filterfalse(saved.__contains__, dict.keys(live))):
            if _is_submodule(live, key):
                saved[key] = live[key]
            else:
                remove(target, key)
        for key, value in new_items(live, saved):
            put(target, key, value)


def _attributes(item: object) -> dict[str, Any] | None:
    """Without running code of its class, which may be a proxy that loads something."""
    for kind in type(item).__mro__:
        if type(slot := vars(kind).get("__dict__")) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            return slot.__get__(item)  # type: ignore[no-any-return, union-attr]
        if kind.__module__ == "_thread" and kind.__name__ == "_local":
            return kind.__getattribute__(item, "__dict__")  # type: ignore[no-any-return, call-arg, arg-type]
    return None


def _parts(item: Any) -> list[Any]:
    kind = type(item)
    if kind is dict:
        return [value for key, value in item.items() if type(key) is not str or key not in _DESCRIPTIONS]
    if kind in _SEQUENCES or kind in (tuple, frozenset):
        return list(item)
    if issubclass(kind, type):
        can_change = item.__flags__ & (_IS_IMMUTABLE | _IS_HEAP_TYPE) == _IS_HEAP_TYPE
        return gc.get_referents(type.__dict__["__dict__"].__get__(item)) if can_change else []
    if issubclass(kind, (enum.Enum, int)) or kind.__module__ == "typing" or kind.__name__ in _KINDS_OF_FUNCTION:
        return []
    if kind is types.MethodType:
        return [item.__self__]
    parts = list(dict.values(item)) if issubclass(kind, dict) else []
    attributes = _attributes(item)
    return [*parts, attributes] if isinstance(attributes, dict) else parts


def _is_own_code(item: object) -> bool:
    return type(item) is types.FunctionType and is_own(item.__code__.co_filename)


def _is_submodule(attributes: dict[Any, Any], name: Any) -> bool:
    """The import system adds a module to its package only after the import that `accepting` surrounds."""
    module = dict.get(attributes, name)
    is_in_package = isinstance(name, str) and "__path__" in dict.keys(attributes)
    return is_in_package and sys.modules.get(f"{attributes.get('__name__')}.{name}", ABSENT) is module
