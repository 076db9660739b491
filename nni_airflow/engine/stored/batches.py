"""The journal's files: numbered, immutable batches. Creating batch n only if absent is also the fence."""

import json
import logging
import math
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress

from nni_airflow.engine.stored.format import FORMAT, migrated
from nni_airflow.engine.stored.records import CODEC, Record, TookOver
from nni_airflow.errors import SweepError
from nni_airflow.runner.codec import to_line
from nni_airflow.transport.storage import Storage

log = logging.getLogger(__name__)

_LISTING_SECONDS = 60.0  # between one reader's searches for a gap, since a listing grows with the run
PACK_SIZE = 128
"""Each run of this many batches is also stored as one file. Packs only save reads: deleting them is safe."""


class FencedError(SweepError):
    def __init__(self) -> None:
        super().__init__("Another dispatcher has taken over this run, perhaps to end it, so this one stops.")


class Batches:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._writer = uuid.uuid4().hex[:12]
        self._length = 0
        self._latest = b""
        self._unpacked: list[bytes] = []
        self._torn: list[bytes] = []
        self._next_listing = -math.inf

    @property
    def torn(self) -> int:
        """How many batches at its end were cut short. The next writer steps over them, and its takeover says so."""
        return len(self._torn)

    def read(self) -> Iterator[Record]:
        """The records that this object has neither read nor written yet. Raises SweepError at a gap."""
        for data, records in self._unread():
            self._advance(data)
            yield from records
        if time.monotonic() >= self._next_listing:
            self._check_whole()
            self._next_listing = time.monotonic() + _LISTING_SECONDS

    def append(self, records: Sequence[Record]) -> None:
        """Durable on return. Raises FencedError if anyone else has written since this object last read."""
        self.check_not_replaced()
        path = _batch_path(self._length + self.torn)
        data = to_line({"format": FORMAT, "writer": self._writer, "records": list(map(CODEC.pack, records))})
        try:
            self._storage.create(path, data)
        except OSError:
            # The write may have landed although its answer was lost, so see whose the batch is.
            stored = self._storage.read(path)
            if stored is None:
                raise
            if stored != data:
                raise FencedError from None
        while self._torn:
            self._advance(self._torn.pop(0))
        if len(self._unpacked) == PACK_SIZE - 1:
            with suppress(OSError):
                self._storage.write(_pack_path(self._length), b"".join([*self._unpacked, data]))
        self._advance(data)

    def has_more(self) -> bool:
        return self._storage.read(_batch_path(self._length + self.torn), limit=1) is not None

    def check_not_replaced(self) -> None:
        """Starting a run over deletes its journal, and with it the batch that would have fenced us."""
        if self._length and self._storage.read(_batch_path(self._length - 1)) != self._latest:
            raise FencedError

    def misfit(self, record: Record) -> SweepError:
        """The error for a record that has just been read, and makes no sense after those before it."""
        return self._damage(_batch_path(self._length - 1), f"its {type(record).__name__} fits no earlier record")

    def _advance(self, data: bytes) -> None:
        self._length += 1
        self._latest = data
        self._unpacked = [*self._unpacked, data] if self._length % PACK_SIZE else []

    def _unread(self) -> Iterator[tuple[bytes, list[Record]]]:
        """The caller advances past each batch before it asks for the next."""
        while True:
            yield from self._packed_batches()
            if not (batches := self._next_batches()):
                return
            yield from batches

    def _packed_batches(self) -> Iterator[tuple[bytes, list[Record]]]:
        """They end at any damage in a pack, since the batches' own files serve from there on.

        Each is parsed in its turn. A whole pack's records would live long enough to bring on full garbage collections.
        """
        while self._length % PACK_SIZE == 0:
            path = _pack_path(self._length)
            lines = (self._storage.read(path) or b"").splitlines(keepends=True)
            if len(lines) != PACK_SIZE:
                return
            for line in lines:
                try:
                    records = self._parse(line, path)
                except SweepError:
                    return
                yield line, records

    def _next_batches(self) -> list[tuple[bytes, list[Record]]]:
        """The next whole batch, after any torn ones that its writer stepped over."""
        torn: list[bytes] = []
        while (data := self._storage.read(path := _batch_path(self._length + len(torn)))) is not None:
            if not _is_torn(data):
                records = self._parse(data, path)
                skipped = records[0].torn if records and isinstance(records[0], TookOver) else 0
                if skipped < len(torn):
                    raise self._damage(_batch_path(self._length), "it is cut short")
                if skipped > len(torn):
                    raise SweepError(
                        f"{self._storage.address(_batch_path(self._length - 1))} was torn, and the run has gone on "
                        "without it, but it has been restored since. Empty that file again."
                    )
                self._torn = []
                return [*((remains, []) for remains in torn), (data, records)]
            torn.append(data)
        if torn and not self._torn:
            log.warning(
                "%s was cut short, as by a power cut, and what it held is lost. All before it is whole. "
                "Resume the run to do that part again.",
                self._storage.address(_batch_path(self._length)),
            )
        self._torn = torn
        return []

    def _check_whole(self) -> None:
        """Past a gap there are results that no one would see, and that a new writer would bury."""
        missing = _batch_path(self._length + self.torn)
        names = self._storage.names("journal")
        if any(name.endswith(".json") and f"journal/{name}" > missing for name in names) and not self.has_more():
            raise SweepError(
                f"{self._storage.address(missing)} is missing, though later batches exist. "
                "Restore it from a backup, or start a new run."
            )

    def _parse(self, data: bytes, path: str) -> list[Record]:
        try:
            batch = migrated(json.loads(data), "batch", lambda: self._storage.address(path))
            return list(map(CODEC.unpack, batch["records"]))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._damage(path, error) from None

    def _damage(self, path: str, cause: object) -> SweepError:
        return SweepError(
            f"{self._storage.address(path)} is damaged ({cause}). Restore it from a backup, or start a new run."
        )


def _is_torn(data: bytes) -> bool:
    """A power cut leaves a file short, or with zeros in it."""
    if data.endswith(b"\n") and b"\0" not in data:
        return False
    with suppress(ValueError, RecursionError):
        return not json.loads(data.decode())  # it may lack only its line's end
    return True


def _batch_path(number: int) -> str:
    return f"journal/{number:09}.json"


def _pack_path(batch_number: int) -> str:
    return f"journal/packs/{batch_number // PACK_SIZE:07}.jsonl"
