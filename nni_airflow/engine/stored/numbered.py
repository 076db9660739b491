"""A folder of numbered documents that never change. Of several writers of one number, only one succeeds."""

import json
from dataclasses import dataclass

from nni_airflow.engine.stored.format import FORMAT, Json, Kind, migrated
from nni_airflow.errors import SweepError
from nni_airflow.runner.codec import to_line
from nni_airflow.transport.storage import Storage


class DamagedError(SweepError):
    pass


def read_document(storage: Storage, path: str, kind: Kind) -> Json | None:
    """In today's format, or None if there is no such file."""
    if (data := storage.read(path)) is None:
        return None
    try:
        return migrated(json.loads(data), kind, lambda: storage.address(path))
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{storage.address(path)} is damaged ({error})") from None


@dataclass(frozen=True)
class NumberedDocuments:
    storage: Storage
    folder: str
    kind: Kind

    def last_number(self) -> int:
        """Numbers begin at 1, so this is 0 for an empty folder."""
        return max((int(name[:6]) for name in self.storage.names(self.folder) if name[:6].isdigit()), default=0)

    def path(self, number: int) -> str:
        return f"{self.folder}/{number:06}.json"

    def read(self, number: int) -> Json | None:
        return read_document(self.storage, self.path(number), self.kind)

    def create(self, number: int, document: Json) -> bool:
        """False if another writer has taken that number."""
        try:
            self.storage.create(self.path(number), to_line({"format": FORMAT, **document}))
        except FileExistsError:
            return False
        return True
