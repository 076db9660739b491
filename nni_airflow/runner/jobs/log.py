"""A process's output on its way to a log file: masked, bounded, and with its end kept at hand."""

from __future__ import annotations

import json
import os
import re
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Iterable
from urllib.parse import quote, quote_plus

from ..secrecy import is_switch, parts_of
from ..terminal import as_shown

KEPT_START = 32 * 2**20
KEPT_END = 256 * 2**10
_LONGEST_LINE = 64 * 2**10
_SHORTEST_SECRET = 4  # masking "1" would reveal it, and ruin the log


def _forms(secret: str) -> set[bytes]:
    """As it is, and as it shows in an exception, as bytes, in JSON, in a URL and in a shell's trace."""
    data = _encode(secret)
    in_python = {repr(secret)[1:-1], ascii(secret)[1:-1], repr(data)[2:-1]}
    in_python |= {repr(f'{secret}"')[1:-2], repr(data + b'"')[2:-2]}  # beside a double quote, a single one is escaped
    in_json = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    others = {secret, quote(data), quote(data, safe=""), quote_plus(data), secret.replace("'", "'\\''")}
    return set(map(_encode, in_python | in_json | others))


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # a variable may hold bytes that are not UTF-8
    except UnicodeEncodeError:
        return text.encode(errors="replace")


class Masker:
    """`metrics` are the names that the sweep looks for in results. They stay, whatever secret they contain."""

    def __init__(self, secrets: Iterable[str], metrics: Iterable[str] = ()) -> None:
        # Output is masked line by line, so a secret of several lines is masked as each of them.
        texts = {line.strip() for secret in secrets for part in parts_of(secret) for line in part.splitlines()}
        kept = (text for text in texts if len(text) >= _SHORTEST_SECRET and not is_switch(text))
        self._secrets = sorted({form for text in kept for form in _forms(text)}, key=len, reverse=True)
        self._metrics = {"default", "step", *metrics}
        self.longest = len(self._secrets[0]) if self._secrets else 0

    def mask(self, data: bytes) -> bytes:
        for secret in self._secrets:
            if not secret.isdigit():
                data = data.replace(secret, b"***")
            elif secret in data:  # the digits may also be part of a score
                data = re.sub(rb"(?<!\d)(?<!\d\.)%b(?!\.?\d)" % secret, b"***", data)
        return data

    def mask_text(self, text: str) -> str:
        return text if text in self._metrics else self.mask(text.encode(errors="replace")).decode(errors="replace")


class Log:
    """Keeps the start and the end of a flood, so that no trial can fill the disk."""

    def __init__(self, path: Path, masker: Masker, echo: int | None = None) -> None:
        self.path = path
        self._masker, self._echo = masker, echo
        self._file = path.open("ab", buffering=0)
        self._pending = b""
        self._end = bytearray()
        self._unmasked: deque[bytes] = deque()
        """The latest lines of a flood. Most are dropped again, so they are masked only when they are needed."""
        self._unmasked_size = self._shortened = 0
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
        self._catch_up()
        if (unwritten := self.size - self._shortened - KEPT_START) > 0:
            if unwritten > len(self._end):
                self._store(f"\n--- {unwritten - len(self._end):,} bytes left out ---\n".encode())
            self._store(bytes(self._end[-unwritten:]))
        self._file.close()

    def tail(self) -> str:
        self._catch_up()
        text = as_shown(self._end[-_LONGEST_LINE:].decode(errors="replace"))[-1500:]
        return "\n".join([line for line in text.splitlines() if line.strip()][-15:])

    def insert(self, lines: bytes) -> None:
        """Whole lines. Another thread than the one that feeds it may call this."""
        if not lines:
            return
        with self._mutex:
            if self.size < KEPT_START:
                lines = self._masker.mask(lines)
                self._store(lines[: KEPT_START - self.size])
                self._add_to_end(lines)
            else:
                self._unmasked.append(lines)
                self._unmasked_size += len(lines)
                while self._unmasked_size - len(self._unmasked[0]) >= KEPT_END:
                    self._unmasked_size -= len(self._unmasked.popleft())
                    self._end.clear()
            self.size += len(lines)

    def _catch_up(self) -> None:
        with self._mutex:
            lines = self._masker.mask(b"".join(self._unmasked))
            self._add_to_end(lines)
            self._shortened += self._unmasked_size - len(lines)
            self._unmasked.clear()
            self._unmasked_size = 0

    def _add_to_end(self, lines: bytes) -> None:
        self._end += lines
        del self._end[:-KEPT_END]

    def _store(self, data: bytes) -> None:
        with suppress(OSError, ValueError):  # a full disk costs the log, not the trial; and a stray may print late
            self._file.write(data)
