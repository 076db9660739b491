"""What a sweep keeps from run to run: each run's best trials, and the line of champions.

A run writes only files that are named after it, or that it creates if absent. So runs may overlap.
"""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from nni_airflow.engine.stored.format import FORMAT, Json
from nni_airflow.engine.stored.migrations import Kind, migrated
from nni_airflow.runner.codec import to_line
from nni_airflow.transport.storage import Storage, open_storage

log = logging.getLogger(__name__)


HISTORY = "_history"  # beside the runs, none of whose folders starts with an underscore


@dataclass(frozen=True)
class History:
    storage: Storage

    def add_run(self, folder: str, entry: Json) -> None:
        """Replaces what an earlier end of the same run has left."""
        name = f"{_sortable(entry['date'])}-{folder}.json"
        self.storage.write(f"runs/{name}", to_line({"format": FORMAT, **entry}))
        self._replace(f"{folder}.json", "runs", name)

    def note_outputs(self, folder: str, date: float) -> None:
        mark = f"{_sortable(date)}-{folder}"
        self.storage.write(f"with-outputs/{mark}", b"")
        self._replace(folder, "with-outputs", mark)

    def runs(self, until: float) -> Iterator[Json]:
        """Those that are not for a later date, the latest first."""
        for name in reversed(self.storage.names("runs")):
            if name.partition("-")[0] <= _sortable(until) and (entry := self._read(f"runs/{name}", "history entry")):
                yield entry

    def with_outputs(self) -> list[str]:
        """The folders of the runs that still have their outputs, by their dates."""
        return [name.partition("-")[2] for name in self.storage.names("with-outputs")]

    def note_pruned(self, folder: str) -> None:
        self._replace(folder, "with-outputs", None)

    def champions(self) -> Iterator[Json]:
        """The standing one first."""
        for name in reversed(self.storage.names("champions")):
            if champion := self._read(f"champions/{name}", "champion"):
                yield champion

    def promotions(self) -> int:
        return max((int(name[:6]) for name in self.storage.names("champions") if name[:6].isdigit()), default=0)

    def crown(self, champion: Json) -> bool:
        """False if another run has taken its `promotion` number."""
        try:
            self.storage.create(f"champions/{champion['promotion']:06}.json", to_line({"format": FORMAT, **champion}))
        except FileExistsError:
            return False
        return True

    def remove_files(self, contest: str) -> None:
        """Those of its winner, and of that one's ancestors."""
        for folder in ("outputs", "ancestors"):
            self.storage.remove(f"{folder}/{contest}")

    def _replace(self, subject: str, folder: str, kept: str | None) -> None:
        for name in self.storage.names(folder):
            if name.partition("-")[2] == subject and name != kept:
                self.storage.remove(f"{folder}/{name}")

    def _read(self, path: str, kind: Kind) -> Json | None:
        if (data := self.storage.read(path)) is None:
            return None
        try:
            return migrated(json.loads(data), kind, lambda: self.storage.address(path))
        except (ValueError, KeyError, TypeError) as error:
            log.warning("%s is damaged (%s), and is passed over.", self.storage.address(path), error)
            return None


def _sortable(moment: float) -> str:
    return datetime.fromtimestamp(min(moment, 2.5e11), UTC).strftime("%Y%m%dT%H%M%S.%f")


def history_beside(run_address: str) -> History:
    return History(open_storage(f"{run_address.rpartition('/')[0]}/{HISTORY}"))
