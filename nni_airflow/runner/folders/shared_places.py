"""What trials share from within their working folders: `sharedPaths`, and all in the folders above the code.

Each is a link. What a trial puts in a link's place, or beside it, is moved to the shared place when the trial ends.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import PurePath
from typing import Mapping

from .layout import is_folder, link, remove

MOST_NEIGHBOURS = 1000
OUTSIDE = "outside"
"""In a trial's output, for what could not be moved to its shared place."""


class SharedPlaces:
    def __init__(self, folder: str, targets: Mapping[str, str], shown_as: str = "") -> None:
        """`targets` are by their paths in `folder`, which the trial knows as `shown_as`."""
        self._folder, self._targets, self._shown_as = folder, dict(targets), shown_as

    def prepare(self) -> None:
        """Before each trial."""
        for name in self._targets:
            self._link(name)

    def publish(self, aside: str) -> list[str]:
        """After each trial. Returns the files that had to be put `aside`."""
        unshared = []
        for name in self._changed():
            unshared += self._move(name, self._target_of(name), os.path.join(aside, name), name in self._targets)
            remove(os.path.join(self._folder, name))
        return [self._shown_as + name for name in unshared]

    def _changed(self) -> list[str]:
        return [name for name in self._targets if not self._is_linked(name) and not self._is_behind_a_link(name)]

    def _is_behind_a_link(self, name: str) -> bool:
        return not all(is_folder(os.path.join(self._folder, parent)) for parent in PurePath(name).parents)

    def _target_of(self, name: str) -> str:
        return self._targets[name]

    def _is_linked(self, name: str) -> bool:
        path, target = os.path.join(self._folder, name), self._targets[name]
        with suppress(OSError):  # Windows has hard links and junctions in the place of symbolic ones
            return os.path.samefile(path, target) if os.name == "nt" else os.readlink(path) == target
        return False

    def _link(self, name: str) -> None:
        if not os.path.lexists(path := os.path.join(self._folder, name)):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            link(self._targets[name], path)

    def _move(self, name: str, target: str, aside: str, replaces: bool) -> list[str]:
        """Folders are merged. A file replaces only one that the trial could see."""
        if not os.path.lexists(path := os.path.join(self._folder, name)):
            return []
        try:
            if is_folder(path):
                os.makedirs(target, exist_ok=True)
                unshared = []
                for child in os.listdir(path):
                    places = os.path.join(target, child), os.path.join(aside, child)
                    unshared += self._move(f"{name}/{child}", *places, replaces)
                return unshared
            _move_file(path, target, replaces)
        except OSError:
            os.makedirs(os.path.dirname(aside), exist_ok=True)
            remove(aside)
            shutil.move(path, aside)
            return [name]
        return []


class ParentFolder(SharedPlaces):
    """A folder above a working folder, which stands for the folder `real`. Only `own_name` in it is not shared."""

    def __init__(self, folder: str, own_name: str, real: str, of_set_up: Mapping[str, str], shown_as: str) -> None:
        super().__init__(folder, of_set_up, shown_as)
        self._real, self._private = real, {own_name, "__pycache__"}
        self._is_too_full = False

    def prepare(self) -> None:
        with suppress(OSError):
            names = [] if self._is_too_full else os.listdir(self._real)
            self._is_too_full |= len(names) > MOST_NEIGHBOURS
            for name in () if self._is_too_full else set(names) - self._private:
                self._targets.setdefault(name, os.path.join(self._real, name))
        for name in self._targets.keys() - os.listdir(self._folder):
            self._link(name)

    def _changed(self) -> list[str]:
        return [*super()._changed(), *(set(os.listdir(self._folder)) - self._private - self._targets.keys())]

    def _target_of(self, name: str) -> str:
        return self._targets.get(name) or os.path.join(self._real, name)


def _move_file(path: str, target: str, replaces: bool) -> None:
    """A reader of `target` never sees a part of it."""
    draft = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}")
    try:
        shutil.copy2(path, draft, follow_symlinks=False)
        if replaces:
            os.replace(draft, target)
        else:
            os.link(draft, target, follow_symlinks=os.name == "nt")
    finally:
        remove(draft)
