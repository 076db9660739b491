"""State that libraries keep outside dicts, lists and sets: in `__slots__`, in arrays, and in `functools.cache`."""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
import types
from typing import Any

from ._containers import ABSENT
from ._source import is_standard

_CACHE = type(functools.lru_cache(int))
_CHANGEABLE = ("dict", "list", "set", "bytearray", "defaultdict", "OrderedDict", "ndarray", "DataFrame", "Tensor")
_LARGEST_ARRAY = 2**20


class OtherState:
    def __init__(self) -> None:
        self._objects: list[Any] = []
        self._slots: list[list[tuple[Any, Any]]] = []
        self._referents: list[Any] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self._caches: list[list[Any]] = []
        """Each with its count of misses, and what it held at first."""

    def watch(self, item: Any) -> list[Any]:
        """Returns what `item` holds in such places, which may have state too."""
        kind: Any = type(item)
        if kind is _CACHE and not is_standard(str(getattr(item, "__module__", "")).partition(".")[0]):
            self._caches.append([item, item.cache_info().misses, held := _values_in(item)])
            return held
        if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
            if item.flags.writeable and item.nbytes <= _LARGEST_ARRAY and not item.dtype.hasobject:
                self._arrays.append((item, item.tobytes()))
        elif slots := _slots_of(kind):
            self._objects.append(item)
            self._slots.append(values := [(slot, _read(slot, item)) for slot in slots])
            self._referents += gc.get_referents(item)
            return [value for _, value in values if value is not ABSENT]
        return []

    def restore(self) -> None:
        now = gc.get_referents(*self._objects)  # one call for all, since there may be thousands
        if len(now) != len(self._referents) or not all(map(operator.is_, now, self._referents)):
            self._restore_slots()
        for array, content in self._arrays:
            if array.tobytes() != content:
                with contextlib.suppress(ValueError):  # it has been resized, or made read-only
                    array.flat = __import__("numpy").frombuffer(content, array.dtype)
        for entry in self._caches:
            cache, misses, held = entry
            if cache.cache_info().misses != misses:
                # One that only spares a function from running twice must go on doing so.
                if {id(value) for value in _values_in(cache)} - {id(value) for value in held}:
                    cache.cache_clear()
                entry[1] = cache.cache_info().misses

    def _restore_slots(self) -> None:
        for item, values in zip(self._objects, self._slots):
            for slot, value in values:
                if _read(slot, item) is not value:
                    slot.__delete__(item) if value is ABSENT else slot.__set__(item, value)
        self._referents = gc.get_referents(*self._objects)


def _values_in(cache: Any) -> list[Any]:
    """Those that a trial could change in place. A cache with no limit keeps its values in a dict."""
    referents = [item for item in gc.get_referents(cache) if item is not vars(cache)]
    table = next((item for item in reversed(referents) if type(item) is dict), {})
    values = [*table.values(), *(item for item in referents if item is not table)]
    return [value for value in values if type(value).__name__ in _CHANGEABLE]


@functools.lru_cache(maxsize=None)
def _slots_of(kind: Any) -> list[Any]:
    owners = (owner for owner in kind.__mro__ if "__slots__" in vars(owner))
    found = [slot for owner in owners for slot in vars(owner).values() if type(slot) is types.MemberDescriptorType]
    return [] if is_standard(str(kind.__module__).partition(".")[0]) else found


def _read(slot: Any, item: Any) -> Any:
    try:
        return slot.__get__(item)
    except AttributeError:
        return ABSENT
