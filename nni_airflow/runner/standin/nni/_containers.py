"""Dicts, lists and sets beside their copies, and how to find quickly which of many thousands have changed."""

from __future__ import annotations

import collections
import ctypes
import itertools
import operator
import sys
from typing import Any, Callable, NamedTuple

ABSENT = object()
_WORD, _GROUP = 8, 128


class Watched(NamedTuple):
    live: Any
    saved: Any
    module: str
    """The one that leads to it."""

    def additions(self) -> list[Any]:
        return additions(self.saved, self.live)


class Copies:
    """Finds the containers that have changed, by comparing each with its copy."""

    def __init__(self, differ: Callable[[Any, Any], Any] = operator.ne) -> None:
        self._differ = differ
        self._entries: list[Watched] = []
        self._live: list[Any] = []
        self._saved: list[Any] = []

    def add(self, entry: Watched) -> None:
        self._entries.append(entry)
        self._live.append(entry.live)
        self._saved.append(entry.saved)

    def changes(self) -> list[Watched]:
        try:
            suspects = list(itertools.compress(self._entries, map(self._differ, self._live, self._saved)))
        except Exception:  # an item such as an array refuses to be compared
            suspects = self._entries
        return [entry for entry in suspects if not is_same(entry.saved, entry.live)]


class Versions:
    """Finds the dicts that have changed, by the number in each that CPython before 3.13 raises at every change.

    With scikit-learn loaded, comparing them all with their copies would take as long as a short trial.
    """

    def __init__(self) -> None:
        self._words = _memory()
        self._groups: list[_Group] = []

    @staticmethod
    def are_kept() -> bool:
        if sys.implementation.name != "cpython" or sys.version_info >= (3, 13) or sys.maxsize < 2**32:
            return False
        words, place = _memory(), _place_of_version(sample := {"key": 0})
        before, sample["key"] = words[place], 1
        return bool(words[place] > before)

    def add(self, entry: Watched) -> None:
        if not self._groups or len(self._groups[-1].entries) == _GROUP:
            self._groups.append(_Group())
        self._groups[-1].add(entry, self._words)

    def changes(self) -> list[Watched]:
        return [entry for group in self._groups for entry in group.changes(self._words)]


class _Group:
    """Dicts whose versions are read and compared in one step."""

    def __init__(self) -> None:
        self.entries: list[Watched] = []
        self._versions: tuple[int, ...] = ()
        self._read: Callable[[Any], tuple[int, ...]] | None = None

    def add(self, entry: Watched, words: Any) -> None:
        self.entries.append(entry)
        self._versions, self._read = (*self._versions, words[_place_of_version(entry.live)]), None

    def changes(self, words: Any) -> list[Watched]:
        if not self._read:
            places = [_place_of_version(entry.live) for entry in self.entries]
            self._read = operator.itemgetter(*places) if len(places) > 1 else lambda words: (words[places[0]],)
        if (now := self._read(words)) == self._versions:
            return []
        found, versions = [], list(now)
        for index in itertools.compress(itertools.count(), map(operator.ne, now, self._versions)):
            if not is_same((entry := self.entries[index]).saved, entry.live):
                found.append(entry)
                versions[index] = -1  # it stays a suspect until it is like its copy again
        self._versions = tuple(versions)
        return found


def _memory() -> Any:
    """This process's, as words. It starts at the second, since a view cannot start at 0."""
    return memoryview((ctypes.c_char * 2**62).from_address(_WORD)).cast("B").cast("Q")


def _place_of_version(live: object) -> int:
    """It follows the object's header and the dict's length."""
    return (id(live) + object.__basicsize__) // _WORD


def copy_of(live: Any) -> Any:
    if isinstance(live, collections.OrderedDict):
        return dict(collections.OrderedDict.items(live))
    return dict(dict.items(live)) if isinstance(live, dict) else live.copy()


def is_same(saved: Any, live: Any) -> bool:
    if isinstance(saved, set):
        return bool(saved == live)
    if isinstance(saved, dict):
        return len(saved) == dict.__len__(live) and not new_items(saved, live)
    return len(saved) == len(live) and all(map(operator.is_, saved, live))


def is_altered(old: Any, new: Any) -> bool:
    """A dict or a set that only gains, or a None that gets a value, is taken for a cache."""
    if isinstance(old, dict):
        kept = (dict.get(new, key, ABSENT) is value for key, value in old.items() if value is not None)
        return not all(kept) and "version" not in old  # that is the record of the warnings that were shown
    return not (old <= new if isinstance(old, set) else is_same(old, new))


def new_items(old: dict[Any, Any], new: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """Without a loop in Python, since `sys.modules` is long and every trial changes it."""
    olds = map(dict.get, itertools.repeat(old), dict.keys(new), itertools.repeat(ABSENT))
    return list(itertools.compress(dict.items(new), map(operator.is_not, olds, dict.values(new))))


def additions(old: Any, new: Any) -> list[Any]:
    if isinstance(old, dict):
        return [value for _, value in new_items(old, new)]
    known = set(map(id, old))
    return [item for item in list(new) if id(item) not in known]


def merge(saved: Any, old: Any, new: Any) -> None:
    """Makes in `saved` the changes that led from `old` to `new`."""
    if isinstance(saved, dict):
        for key in old.keys() - dict.keys(new):
            saved.pop(key, None)
        saved.update(new_items(old, new))
        return
    trials_own = set(map(id, additions(saved, old)))
    refill(saved, [*(item for item in new if id(item) not in trials_own), *additions(old, saved)])


def refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)
