from __future__ import annotations

import os
import time
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(data)
    for _ in range(100):
        try:
            return os.replace(draft, path)
        except PermissionError:  # Windows refuses while anyone has the file open
            time.sleep(0.02)
    return os.replace(draft, path)


def write_at(path: Path, offset: int, data: bytes, mode: int = 0o666) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags & ~os.O_TRUNC, mode)) as file:
        file.seek(offset)
        file.write(data)


def read_if_present(path: Path, offset: int = 0, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(limit)
    except (FileNotFoundError, PermissionError):  # the second is Windows, while the file is being replaced
        return b""
