"""How to give a trial its own copy of some files: what is small is copied, and what is large is linked."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import sys
from collections import defaultdict
from typing import Collection, Dict, Iterable, Iterator, NamedTuple, Tuple

MOST_COPIED_BYTES, MOST_COPIED_FILES = 64 * 2**20, 20_000
MOST_FILES = 500_000
LINK_MARK = f"{os.sep}.{os.sep}"
"""In a link's target it changes nothing, and tells `standin/_nni_linked_files.py` that the link is ours."""

_ALWAYS_COPIED = (".py", ".sh")  # a linked script would take the original's folder for its own
_MODELS = (".pt", ".pth", ".ckpt", ".safetensors", ".keras", ".h5", ".hdf5", ".onnx", ".model", ".db", ".sqlite")
"""Scripts write these anew under the same name, often through compiled code, which no guard can stop."""
_MOST_COPIED_MODEL_BYTES = 2**30
_OF_INSTALLATIONS = ("pyvenv.cfg", "conda-meta")

_JUNCTION = 0xA0000003  # the reparse tag of Windows's link to a folder

Stamp = Tuple[int, int, int, int, int]
"""A file's mode, size, time, number of names, and the time of its last change of any kind."""
Listing = Dict[str, Stamp]
"""By path within a folder, with `/` between names. A folder comes before what is in it."""
FOLDER: Stamp = (stat.S_IFDIR, 0, 0, 0, 0)


class TooManyFilesError(OSError):
    pass


def listing_of(folder: str, passed_over: Collection[str] = ()) -> Listing:
    """It follows no link. Python's bytecode is left out, since it changes no result."""
    found: Listing = {}
    due = [""]
    while due:
        prefix = due.pop()
        with os.scandir(os.path.join(folder, prefix)) as entries:
            for entry in entries:
                if entry.name == "__pycache__" or (name := prefix + entry.name) in passed_over:
                    continue
                if _is_of_a_folder(status := entry.stat(follow_symlinks=False)):
                    found[name] = FOLDER
                    due.append(f"{name}/")
                else:
                    found[name] = stamp_of(status)
    return found


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_nlink, status.st_ctime_ns


def is_folder(path: str) -> bool:
    """A link to one is none."""
    return os.path.isdir(path) and _is_of_a_folder(os.lstat(path))


def _is_of_a_folder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode) and getattr(status, "st_reparse_tag", 0) != _JUNCTION


def guarded(path: str) -> str:
    """The target of a link through which Python may not write."""
    return LINK_MARK.join(os.path.split(path))


class Credentials(NamedTuple):
    """Files that are never stored with the results. They are copied to a private `folder`, and linked from there."""

    names: Collection[str] = ()
    folder: str = ""

    def copy(self, original: str, path: str) -> None:
        private = os.path.join(self.folder, f"credential-{hashlib.sha256(os.fsencode(path)).hexdigest()[:20]}")
        remove(private)
        shutil.copy2(original, private)
        os.chmod(private, 0o600)
        link(private, path)


class Layout:
    """What becomes of `names` in the folder `source`, and of all under them."""

    def __init__(
        self, source: str, names: Iterable[str], shared: Collection[str] = (), credentials: Credentials | None = None
    ) -> None:
        """Each of `shared` becomes a plain link to itself."""
        self.source, self.shared, self._credentials = source, shared, credentials or Credentials()
        self.secret = self._credentials.names
        self._folders: dict[str, os.stat_result] = {}
        self._files: dict[str, os.stat_result] = {}
        self.plain_links: dict[str, str] = {}
        """Through these, trials share what is not the code's: an installation, or a path outside."""
        self._guarded: dict[str, tuple[str, int, int]] = {}
        """For each large file, its original with that one's size and time."""
        for name in names:
            self._scan(name)
        for name in list(self._too_large()):
            status = self._files.pop(name)
            self._guarded[name] = self._path(name), status.st_size, status.st_mtime_ns

    @property
    def has_large_files(self) -> bool:
        return bool(self._guarded)

    def fill(self, folder: str, only: Collection[str] | None = None) -> None:
        """Puts everything into `folder`, or `only` those paths. What is there already stays."""

        def missing(names: Iterable[str]) -> Iterator[tuple[str, str]]:
            paths = ((name, os.path.join(folder, name)) for name in names if only is None or name in only)
            return ((name, path) for name, path in paths if not os.path.lexists(path))

        folders = list(missing(self._folders))
        for _, path in folders:
            os.makedirs(path, exist_ok=True)
        for name, path in missing(self._files):
            self._copy(name, path)
        for name, path in missing(self._guarded):
            link(guarded(self._guarded[name][0]), path)
        for name, path in missing(self.plain_links):
            link(self.plain_links[name], path)
        for name, path in folders:
            os.utime(path, ns=(self._folders[name].st_atime_ns, self._folders[name].st_mtime_ns))

    def altered(self) -> list[str]:
        """The large files whose originals are no longer as they were."""
        return [name for name, (path, *before) in self._guarded.items() if _size_and_time(path) != tuple(before)]

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.source, name))

    def _scan(self, top: str) -> None:
        due = [top]
        while due:
            path = self._path(name := due.pop())
            try:
                if name in self.shared or _is_an_installation(
                    path, status := os.stat(path, follow_symlinks=name in self.secret)
                ):
                    self.plain_links[name] = path
                elif stat.S_ISLNK(status.st_mode):
                    self._scan_link(name, path)
                elif stat.S_ISDIR(status.st_mode):
                    due += (f"{name}/{child}" for child in os.listdir(path) if child != "__pycache__")
                    self._folders[name] = status
                elif stat.S_ISREG(status.st_mode):
                    self._files[name] = status
                else:
                    self.plain_links[name] = path
            except PermissionError:  # the trial will find that out, if it concerns it
                self.plain_links[name] = path
            except FileNotFoundError:
                continue
            if len(self._files) + len(self._guarded) > MOST_FILES:
                raise TooManyFilesError(
                    f"{self._path(top)} brings the files to over {MOST_FILES:,}, too many for each trial to have its "
                    "own. List it in sharedPaths, or for a resource write {remote: PATH}"
                )

    def _scan_link(self, name: str, path: str) -> None:
        written = os.readlink(path)
        target = os.path.normpath(os.path.join(os.path.dirname(path), written))
        if os.path.isabs(written) and LINK_MARK in written:
            self._guarded[name] = target, *_size_and_time(target)
        elif target.startswith(os.path.join(self.source, "")):
            self.plain_links[name] = os.path.relpath(target, os.path.dirname(path))
        else:
            self.plain_links[name] = target

    def _too_large(self) -> Iterator[str]:
        names = [name for name in self._files if not name.endswith(_ALWAYS_COPIED) and name not in self.secret]
        models = [name for name in names if name.lower().endswith(_MODELS)]
        others = [name for name in names if not name.lower().endswith(_MODELS)]
        yield from self._beyond(_MOST_COPIED_MODEL_BYTES, models)
        yield from self._beyond(MOST_COPIED_BYTES, others)

    def _beyond(self, most_bytes: int, candidates: list[str]) -> Iterator[str]:
        """A folder's files of one type go together, so that a data set is not copied in part. The least come first."""
        groups: dict[object, list[str]] = defaultdict(list)
        for name in candidates:
            kind = name.rpartition("/")[0], os.path.splitext(name)[1]
            groups[name if self._files[name].st_size > most_bytes else kind].append(name)
        weights = {
            key: max(sum(self._files[n].st_size for n in names) / most_bytes, len(names) / MOST_COPIED_FILES)
            for key, names in groups.items()
        }
        total = 0.0
        for key in sorted(groups, key=weights.__getitem__):
            total += weights[key]
            yield from groups[key] if total > 1 else ()

    def _copy(self, name: str, path: str) -> None:
        try:
            if name in self.secret:
                self._credentials.copy(self._path(name), path)
                return
            shutil.copy2(self._path(name), path)
            if (mode := self._files[name].st_mode) & ~os.stat(os.path.dirname(path)).st_mode & 0o007:
                os.chmod(path, mode & 0o770)  # other users get no more access to it than to its folder
        except FileNotFoundError:  # a server that set-up has started may have removed it
            pass
        except PermissionError:
            remove(path)
            link(self._path(name), path)


def describe_alteration(names: list[str]) -> str:
    """In words that follow "it"."""
    return (
        f"ran while {', '.join(names[:3])} was changed in place. That file is linked and not copied, so its original "
        "has changed too: restore it. Write to a new file, or if trials are meant to change it, list it in sharedPaths"
    )


def _is_an_installation(path: str, status: os.stat_result) -> bool:
    """These hold their own full paths, or many thousands of files."""
    if not stat.S_ISDIR(status.st_mode):
        return False
    is_named_so = os.path.basename(path) in (".git", "node_modules")
    return is_named_so or any(os.path.exists(os.path.join(path, name)) for name in _OF_INSTALLATIONS)


def _size_and_time(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns


def link(target: str, path: str) -> None:
    if sys.platform != "win32":
        os.symlink(target, path)
    elif os.path.isdir(full := os.path.normpath(os.path.join(os.path.dirname(path), target))):
        __import__("_winapi").CreateJunction(full, path)  # symbolic links need a privilege there
    else:
        if not os.path.exists(full):  # a shared file that no trial has made yet
            open(full, "xb").close()
        os.link(full, path)


def remove(path: str) -> None:
    """A file, a link or a whole folder, if it exists."""
    try:
        if is_folder(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
