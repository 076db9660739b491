"""The files of a version, in the history, where nothing that happens to its run touches them."""

import itertools

from nni_airflow.transport.copying import copy_files
from nni_airflow.transport.storage import Storage

_PLACEHOLDER = ".empty"  # an object store has no empty folders
_CHUNK = 16 * 2**20


def listing(storage: Storage, folder: str) -> dict[str, str | None]:
    """Its files and links by their paths within it, each link with its target."""
    found = {path.removeprefix(f"{folder}/"): target for path, target in storage.entries(folder).items()}
    return {path: target for path, target in found.items() if path != _PLACEHOLDER}


def store(source: Storage, origin: str, history: Storage, folder: str) -> None:
    copy_files(source, origin, history, folder)
    ensure_folder(history, folder)


def ensure_folder(history: Storage, folder: str) -> None:
    if not history.entries(folder):
        history.write(f"{folder}/{_PLACEHOLDER}", b"")


def is_stored(source: Storage, origin: str, history: Storage, folder: str) -> bool:
    """Whether the two folders hold the same. Links count by their names, since copying rewrites their targets."""
    ours, stored = listing(source, origin), listing(history, folder)
    return ours.keys() == stored.keys() and all(
        _is_same_file(source, f"{origin}/{name}", history, f"{folder}/{name}") for name in ours if ours[name] is None
    )


def _is_same_file(source: Storage, origin: str, history: Storage, path: str) -> bool:
    for offset in itertools.count(0, _CHUNK):
        chunk = source.read(origin, offset, _CHUNK)
        if chunk != history.read(path, offset, _CHUNK):
            return False
        if len(chunk or b"") < _CHUNK:
            break
    return True
