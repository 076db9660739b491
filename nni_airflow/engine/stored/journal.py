"""The journal: numbered, immutable batches of records. Creating batch n only if absent is also the fence."""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress

from nni_airflow.engine.stored.format import FORMAT, check_format
from nni_airflow.engine.stored.records import CODEC, Record
from nni_airflow.errors import SweepError
from nni_airflow.runner.codec import to_line
from nni_airflow.transport.storage import Storage

PACK_SIZE = 128
"""Each run of this many batches is also stored as one file. Packs only save reads: deleting them is safe."""


class FencedError(SweepError):
    def __init__(self) -> None:
        super().__init__("Another dispatcher has taken over this run, so this one stops.")


class Journal:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._writer = uuid.uuid4().hex[:12]
        self._length = 0
        self._latest = b""
        self._unpacked: list[bytes] = []

    def read(self) -> Iterator[Record]:
        """The records that this object has neither read nor written yet."""
        while batches := self._next_pack() or self._next_batch():
            for data, records in batches:
                self._advance(data)
                yield from records

    def append(self, records: Sequence[Record]) -> None:
        """Durable on return. Raises FencedError if anyone else has written since this object last read."""
        self.check_not_replaced()
        path = _batch_path(self._length)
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
        if len(self._unpacked) == PACK_SIZE - 1:
            with suppress(OSError):
                self._storage.write(_pack_path(self._length), b"".join([*self._unpacked, data]))
        self._advance(data)

    def has_more(self) -> bool:
        return self._storage.read(_batch_path(self._length), limit=1) is not None

    def check_not_replaced(self) -> None:
        """Starting a run over deletes its journal, and with it the batch that would have fenced us."""
        if self._length and self._storage.read(_batch_path(self._length - 1)) != self._latest:
            raise FencedError

    def check_whole(self) -> None:
        """Refuses to go on after a gap, which would bury the results beyond it."""
        names = self._storage.names("journal")
        beyond = [name for name in names if name.endswith(".json") and f"journal/{name}" > _batch_path(self._length)]
        if beyond and not self.has_more():
            raise SweepError(
                f"{self._storage.address(_batch_path(self._length))} is missing, though later batches exist. "
                "Restore it from a backup, or start a new run."
            )

    def misfit(self, record: Record) -> SweepError:
        """The error for a record that has just been read, and makes no sense after those before it."""
        return self._damage(_batch_path(self._length - 1), f"its {type(record).__name__} fits no earlier record")

    def _advance(self, data: bytes) -> None:
        self._length += 1
        self._latest = data
        self._unpacked = [*self._unpacked, data] if self._length % PACK_SIZE else []

    def _next_pack(self) -> list[tuple[bytes, list[Record]]]:
        if self._length % PACK_SIZE == 0:
            path = _pack_path(self._length)
            lines = (self._storage.read(path) or b"").splitlines(keepends=True)
            with suppress(SweepError):
                if len(lines) == PACK_SIZE:
                    return [(line, self._parse(line, path)) for line in lines]
        return []

    def _next_batch(self) -> list[tuple[bytes, list[Record]]]:
        path = _batch_path(self._length)
        data = self._storage.read(path)
        return [] if data is None else [(data, self._parse(data, path))]

    def _parse(self, data: bytes, path: str) -> list[Record]:
        try:
            batch = json.loads(data)
            if batch["format"] > FORMAT:  # working out each batch's address would be a tenth of the reading
                check_format(batch, self._storage.address(path))
            return list(map(CODEC.unpack, batch["records"]))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._damage(path, error) from None

    def _damage(self, path: str, cause: object) -> SweepError:
        return SweepError(
            f"{self._storage.address(path)} is damaged ({cause}). Restore it from a backup, or start a new run."
        )


def _batch_path(number: int) -> str:
    return f"journal/{number:09}.json"


def _pack_path(batch_number: int) -> str:
    return f"journal/packs/{batch_number // PACK_SIZE:07}.jsonl"
