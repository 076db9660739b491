"""What a trial has written in its working folder, as it is kept in its output, and as it is put back from there."""

from __future__ import annotations

import filecmp
import hashlib
import json
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, Collection, Iterable

from ..files import read_if_present, replace_file
from ..signing import FORGED, ForgeryError, Signer, digest_of
from .layout import FOLDER, LINK_MARK, Layout, Listing, guarded, is_folder, remove

MANIFEST = ".working-folder.json"
"""Tells those files from what the trial has put into its output itself."""
_ASIDE = "working-folder"  # for a file whose name the trial has also used in its output
_INDEX = "written"  # on the site: for each name and size of a large file, where it was last stored
_LARGE_BYTES = 2**20


class WrittenFiles:
    def __init__(self, output: Path, rank: int = 0, secret: Collection[str] = (), signer: Signer | None = None) -> None:
        """Each node has its own working folder, and ranks above 0 are kept in `rank-N`. Nothing `secret` is kept.

        With a `signer`, only what a runner has kept is put back, since a file in a working folder may be run."""
        self._secret, self._signer = secret, signer
        self._digests: dict[str, str] = {}
        """Taken in the working folder, which only this node can write to."""
        self.output = output / f"rank-{rank}" if rank else output
        self._kept: dict[str, list[Any]] = {}
        """By its path in the working folder: its path in the output, and its time there if it was put there by us."""
        self._folders: list[str] = []
        self._removed: list[str] = []

    def keep(self, folder: str, before: Listing, after: Listing, *, leaves_them: bool = False) -> bool:
        """Moves what differs between the listings into the output, or copies it. Returns whether anything did."""
        self._forget_the_earlier_attempt()
        if after == before:
            return False
        self._folders = [name for name, stamp in after.items() if stamp == FOLDER != before.get(name)]
        self._removed = [name for name in before if name not in after]
        for name in _changed_files(before, after):
            if name not in self._secret:
                self._keep(name, os.path.join(folder, name), leaves_them)
        self._write_manifest()
        return True

    def restore(self, folder: str, *, links_large_files: bool = False) -> Layout:
        """Makes the same changes to another working folder. Returns the layout of those that may be links."""
        manifest = self._read_manifest()
        if self._signer and any(manifest.values()):
            links_large_files = False  # a link's target could be replaced after it has been checked
            signed = manifest.get("signed", "").encode()
            manifest = json.loads(self._signer.verify(MANIFEST, signed))
        for name in manifest["removed"]:
            if all(map(is_folder, _folders_down_to(folder, os.path.dirname(name)))):
                remove(_within(folder, name))
        for name in {*manifest["folders"], *map(os.path.dirname, manifest["files"])}:
            for path in _folders_down_to(folder, name):
                if not is_folder(path):  # a link could lead to the user's own files
                    remove(path)
                    os.mkdir(path)
        in_layout = {name for name, (stored, _) in manifest["files"].items() if links_large_files and stored == name}
        for name, (stored, _) in manifest["files"].items():
            remove(path := _within(folder, name))  # or the copy would go through a link
            if name not in in_layout:
                with suppress(FileNotFoundError):
                    shutil.copy2(_within(str(self.output), stored), path, follow_symlinks=False)
                    if self._signer and _digest(Path(path)) != manifest["digests"][name]:
                        raise ForgeryError(f"its file {name} {FORGED}")
        layout = Layout(str(self.output), in_layout)
        layout.fill(folder)
        return layout

    def mend_links(self, folder: str, temporary: str) -> None:
        """Links into the working `folder`, or into anything else under `temporary`, would soon lead elsewhere."""
        for parent, subfolders, names in os.walk(self.output):
            for link in filter(os.path.islink, (os.path.join(parent, name) for name in subfolders + names)):
                target = os.path.normpath(os.path.join(parent, os.readlink(link)))
                if not target.startswith(os.path.join(temporary, "")):
                    continue
                name, real = Path(os.path.relpath(target, folder)).as_posix(), os.path.realpath(target)
                os.unlink(link)
                if stored := self._place_of(name):
                    os.symlink(os.path.relpath(self.output / stored, parent), link)
                elif not real.startswith(os.path.join(temporary, "")) or not os.path.exists(real):
                    os.symlink(guarded(real) if os.path.isfile(real) else real, link)
                elif os.path.isdir(real):
                    shutil.copytree(real, link, symlinks=True)
                else:
                    shutil.copy2(real, link)
        if self._kept:
            self._write_manifest()

    def store_once(self, site: Path) -> list[str]:
        """Gives large files that an earlier trial has written too one copy on the disk. Returns their names."""
        repeated = []
        for name, (stored, _) in self._kept.items():
            status = os.lstat(path := self.output / stored)
            if status.st_size < _LARGE_BYTES:
                continue
            entry = site / _INDEX / hashlib.sha256(os.fsencode(f"{path.name} {status.st_size}")).hexdigest()[:20]
            earlier = site / os.fsdecode(read_if_present(entry))
            with suppress(OSError):  # a share may have no links
                if earlier != path and earlier.is_file() and filecmp.cmp(earlier, path, shallow=False):
                    repeated.append(name)
                    os.link(earlier, draft := path.with_name(f".{entry.name}"))
                    os.replace(draft, path)
                entry.parent.mkdir(exist_ok=True)
                replace_file(entry, os.fsencode(path.relative_to(site)))
        return repeated

    def _place_of(self, name: str) -> str | None:
        """In the output, of a file or a folder that has been kept."""
        under = ((kept, stored) for kept, (stored, _) in self._kept.items() if f"{kept}/".startswith(f"{name}/"))
        return next((stored[: len(stored) - len(kept)] + name for kept, stored in under), None)

    def _keep(self, name: str, source: str, leaves_it: bool) -> None:
        stored, is_link = name, os.path.islink(source)
        if self._signer and not is_link:
            self._digests[name] = digest_of(Path(source))
        if not is_link and (self.output / name).is_file() and filecmp.cmp(source, self.output / name, shallow=False):
            self._kept[name] = [name, None]  # the trial has copied it there itself
            return
        while _is_taken(self.output, stored) or stored == MANIFEST:
            stored = f"{_ASIDE}/{stored}" if stored == name else f"_{stored}"
        (path := self.output / stored).parent.mkdir(parents=True, exist_ok=True)
        if is_link:
            target = os.path.normpath(os.path.join(os.path.dirname(source), written := os.readlink(source)))
            os.symlink(guarded(target) if os.path.isabs(written) and LINK_MARK in written else target, path)
        elif leaves_it or os.stat(source).st_nlink > 1:
            shutil.copy2(source, path)
        else:
            shutil.move(source, path)
        self._kept[name] = [stored, 0]

    def _forget_the_earlier_attempt(self) -> None:
        """What it wrote was put back into the working folder, so what is still wanted of it is about to be kept."""
        for stored, time in self._read_manifest()["files"].values():
            with suppress(OSError):
                if os.lstat(path := _within(str(self.output), stored)).st_mtime_ns == time:
                    os.unlink(path)
        remove(str(self.output / MANIFEST))

    def _read_manifest(self) -> dict[str, Any]:
        data = read_if_present(self.output / MANIFEST)
        return dict(json.loads(data)) if data else {"files": {}, "folders": [], "removed": []}

    def _write_manifest(self) -> None:
        files = {
            name: [stored, None if time is None else os.lstat(self.output / stored).st_mtime_ns]
            for name, (stored, time) in self._kept.items()
        }
        self.output.mkdir(parents=True, exist_ok=True)
        manifest: dict[str, Any] = {"files": files, "folders": self._folders, "removed": self._removed}
        if self._signer:
            digests = {
                name: self._digests.get(name) or _digest(self.output / stored)
                for name, (stored, _) in self._kept.items()
            }
            manifest["signed"] = self._signer.sign(
                MANIFEST, json.dumps({**manifest, "digests": digests}).encode()
            ).decode()
        replace_file(self.output / MANIFEST, json.dumps(manifest).encode())


def _digest(path: Path) -> str:
    return os.readlink(path) if path.is_symlink() else digest_of(path) if path.is_file() else ""


def copy_changes(folder: Path, before: Listing, after: Listing, target: Path) -> None:
    for name in _changed_files(before, after):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / name, target / name, follow_symlinks=False)


def _changed_files(before: Listing, after: Listing) -> Iterable[str]:
    changed = ((name, stamp[0]) for name, stamp in after.items() if before.get(name) != stamp)
    return (name for name, mode in changed if stat.S_ISREG(mode) or stat.S_ISLNK(mode))


def _is_taken(output: Path, name: str) -> bool:
    parents = (output / parent for parent in Path(name).parents if parent.name)
    return os.path.lexists(output / name) or any(path.is_symlink() or path.is_file() for path in parents)


def _folders_down_to(folder: str, name: str) -> list[str]:
    """Those of `name`, the outermost first."""
    return [_within(folder, str(path)) for path in (*reversed(Path(name).parents), Path(name)) if path.name]


def _within(folder: str, name: str) -> str:
    """A trial can edit its manifest, which must not lead a later one to remove files elsewhere."""
    if os.path.isabs(name) or ".." in Path(name).parts:
        raise ValueError(f"{MANIFEST} names {name!r}, which is outside the working folder")
    return os.path.join(folder, name)
