"""Signatures on what a cluster's runner is told, since others may be able to write on the share that carries it.

The key reaches the runner with the sweep's secrets, and is never on the share.
"""

from __future__ import annotations

import hashlib
import hmac
import shutil
from pathlib import Path

_LENGTH = 64
FORGED = "is not signed with this run's key. Someone else may be writing on the share"


class ForgeryError(OSError):
    pass


class Signer:
    """A signature covers the environment and the file's name too, so that it fits nowhere else."""

    def __init__(self, key: str, environment: str) -> None:
        self._key, self._environment = key.encode(), environment

    def sign(self, name: str, data: bytes) -> bytes:
        """The signature, followed by `data`."""
        return (
            hmac.new(self._key, f"{self._environment}/{name}\0".encode() + data, "sha256").hexdigest().encode() + data
        )

    def verify(self, name: str, signed: bytes) -> bytes:
        """What was signed. Raises ForgeryError."""
        if not hmac.compare_digest(self.sign(name, data := signed[_LENGTH:]), signed):
            raise ForgeryError(f"its {name} {FORGED}")
        return data


def digest_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


def verified_copy(path: Path, digest: str, copy: Path) -> Path:
    """The copy is what is checked, since the original could be replaced afterwards."""
    if digest_of(Path(shutil.copyfile(path, copy))) != digest:
        raise ForgeryError(f"its code {FORGED}")
    return copy
