"""A process's output on its way to a log file: masked, bounded, and with its end kept at hand."""

from __future__ import annotations

import json
import os
import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import Iterable
from urllib.parse import quote, quote_plus

KEPT_START = 32 * 2**20
KEPT_END = 256 * 2**10
_LONGEST_LINE = 64 * 2**10
_SHORTEST_SECRET = 4  # masking "1" would reveal it, and ruin the log


def _forms(secret: str) -> set[str]:
    """As it is, and as it shows in an exception, in JSON and in a URL."""
    return {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret), quote_plus(secret)}


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        # Output is masked line by line, so a secret of several lines is masked as each of them.
        texts = {line.strip() for secret in secrets for line in secret.splitlines()}
        lines = {form.encode() for text in texts if len(text) >= _SHORTEST_SECRET for form in _forms(text)}
        self._secrets = sorted(lines, key=len, reverse=True)
        self.longest = len(self._secrets[0]) if self._secrets else 0

    def mask(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, b"***")
        return data

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode()


class Log:
    """Keeps the start and the end of a flood, so that no trial can fill the disk."""

    def __init__(self, path: Path, masker: Masker, echo: int | None = None) -> None:
        self.path = path
        self._masker, self._echo = masker, echo
        self._file = path.open("ab", buffering=0)
        self._pending = b""
        self._end = bytearray()
        self._mutex = threading.Lock()
        self.size = 0
        if self._file.tell():
            self._store(b"\n--- next attempt ---\n")

    def feed(self, chunk: bytes) -> None:
        if self._echo is not None:  # at once, since a prompt ends no line
            with suppress(OSError):
                os.write(self._echo, self._masker.mask(chunk))
        pending = self._pending + chunk
        cut = max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1
        if not cut and len(pending) > _LONGEST_LINE + self._masker.longest:
            pending = self._masker.mask(pending)
            cut = max(len(pending) - self._masker.longest, 0)
        self.insert(pending[:cut])
        self._pending = pending[cut:]

    def close(self) -> None:
        self.insert(self._pending)
        if (unwritten := self.size - KEPT_START) > 0:
            if unwritten > len(self._end):
                self._store(f"\n--- {unwritten - len(self._end):,} bytes left out ---\n".encode())
            self._store(bytes(self._end[-unwritten:]))
        self._file.close()

    def tail(self) -> str:
        text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", self._end[-1500:].decode(errors="replace"))
        return "\n".join([line for line in text.splitlines() if line.strip()][-15:])

    def insert(self, lines: bytes) -> None:
        """Whole lines. Another thread than the one that feeds it may call this."""
        if not lines:
            return
        lines = self._masker.mask(lines)
        with self._mutex:
            if self.size < KEPT_START:
                self._store(lines[: KEPT_START - self.size])
            self.size += len(lines)
            self._end += lines
            del self._end[:-KEPT_END]

    def _store(self, data: bytes) -> None:
        with suppress(OSError, ValueError):  # a full disk costs the log, not the trial; and a stray may print late
            self._file.write(data)
