"""Copies outputs and resources from one storage to another, with their links."""

import functools
import logging
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from nni_airflow.transport.storage import Folder, Storage

_MOST_HOPS = 40  # as on Linux
_DEEPEST = 3  # folders that link to each other would multiply without end
log = logging.getLogger(__name__)

_NOT_FOLLOWED = (
    "%s is a link to %s, which is not among the files that were copied. To keep that too, save a copy in its place."
)
_LEFT_OUT = "The link %s is left out of %s, which cannot hold links: it loops, or leads to none of the copied files."


class Links:
    """`entries` is what a storage lists under `top`. `locate` gives the storage's own name for an absolute path."""

    def __init__(self, top: str, entries: Mapping[str, str | None], locate: Callable[[str], str | None]) -> None:
        self._top, self._entries, self._locate = top, entries, locate

    def end_of(self, link: str) -> str | None:
        """The path that it leads to in the end. None if that is outside `top`, or if there is no end."""
        path, ahead, hops = posixpath.dirname(link), [posixpath.basename(link)], 0
        while ahead:
            step = posixpath.normpath(posixpath.join(path, ahead.pop(0)))
            if (target := self._entries.get(step)) is None:
                path = step
                continue
            if target.startswith("/"):
                path, target = "", self._locate(target)
            if target is None or (hops := hops + 1) > _MOST_HOPS:
                return None
            ahead[:0] = target.split("/")
        return path if _is_within(path, self._top) else None

    def files_behind(self, link: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str | None]]:
        """Each file that is seen through it, as the rest of its name and its real path. None marks a dead end."""
        end, above = self.end_of(link), (*above, link)
        is_endless = end is None or len(above) > _DEEPEST or any(_is_within(other, end) for other in above)
        found = [] if end is None or is_endless else [path for path in self._entries if _is_within(path, end)]
        if not found:
            yield "", None
        for path in found:
            name = path.removeprefix(end or "")
            if self._entries[path] is None:
                yield name, path
            else:
                yield from ((name + rest, file) for rest, file in self.files_behind(path, above))


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def copy_files(source: Storage, origin: str, target: Storage, path: str, *, follow_links: bool = False) -> None:
    """Copies a file, or the files and links under a folder. Modes and empty folders do not go.

    A link within the folder leads to the same place in the copy. One that leads out stays as it is, and is logged.
    With `follow_links`, which is for a user's own folders on this machine, what is out there is copied in its place.
    """
    _copy(source, origin, target, path, [] if follow_links else None)


def copy_if_absent(source: Storage, target: Storage, path: str) -> None:
    """For a file that is named by its content."""
    if target.read(path, limit=1) is None and source.read(path, limit=1) is not None:
        copy_file(source, path, target, path)


def _copy(source: Storage, origin: str, target: Storage, path: str, followed: list[Path] | None) -> None:
    if isinstance(source, Folder) and (source.root / origin).is_file():
        copy_file(source, origin, target, path)
        return
    entries = source.entries(origin)
    _remove_links(target, path)
    links = Links(origin, entries, functools.partial(_locate, source, origin))
    for name, written in sorted(entries.items()):
        destination = path + name.removeprefix(origin)
        if any(entries.get(str(parent)) is not None for parent in Path(name).parents):
            raise OSError(f"{source.address(name)} is listed behind a link")
        if written is None:
            copy_file(source, name, target, destination)
            continue
        end = links.end_of(name)
        if end is None and followed is not None and os.path.exists(source.address(name)):
            real, above = Path(source.address(name)).resolve(), [*followed, Path(source.address(origin)).resolve()]
            if not any(folder.is_relative_to(real) for folder in above):
                _copy(Folder(real.parent), real.name, target, destination, above)
                continue
        text = written if end is None else posixpath.relpath(f"/{end}", f"/{posixpath.dirname(name)}")
        if not _make_link(target, destination, text):
            for rest, file in links.files_behind(name):
                if file:
                    copy_file(source, file, target, destination + rest)
                else:
                    log.warning(_LEFT_OUT, source.address(name + rest), target.address(path))
        elif end is None:
            log.warning(_NOT_FOLLOWED, target.address(destination), written)


def _remove_links(storage: Storage, folder: str) -> None:
    """An earlier copy may have left some, and nothing may be written through them."""
    for name, target in storage.entries(folder).items():
        if target is not None:
            storage.remove(name)


def copy_file(source: Storage, name: str, target: Storage, destination: str) -> None:
    if isinstance(source, Folder):
        target.upload(destination, source.root / name)
        return
    with tempfile.TemporaryDirectory(prefix="nni-airflow-") as scratch:
        source.download(name, Path(scratch, "file"))
        target.upload(destination, Path(scratch, "file"))


def _make_link(storage: Storage, path: str, target: str) -> bool:
    """False where there are no links: in an object store, on some shares, and for most users of Windows."""
    storage.remove(path)
    try:
        storage.link(path, target)
    except (ConnectionError, TimeoutError):
        raise
    except OSError:
        return False
    return True


def _locate(storage: Storage, folder: str, absolute: str) -> str | None:
    """The storage's name for an absolute path, if that is under `folder`."""
    if isinstance(storage, Folder) and os.path.exists(absolute):
        real, top = Path(absolute).resolve(), (storage.root / folder).resolve()
        return f"{folder}/{real.relative_to(top)}" if real.is_relative_to(top) else None
    # A trial may see its site under another mount point, but the site's own name is the same everywhere.
    _, found, rest = f"{absolute}/".partition(f"/{posixpath.basename(storage.address())}/{folder}/")
    return f"{folder}/{rest}" if found else None
