"""What a sweep keeps from run to run: its owner, each run's best trials, and the line of champions.

A run writes only files that are named after it, or that it creates if absent. So runs may overlap.
"""

import json
import logging
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from nni_airflow.engine.stored.format import FORMAT, Json
from nni_airflow.engine.stored.migrations import Kind, migrated
from nni_airflow.engine.stored.owners import Owner, Ownership
from nni_airflow.runner.codec import to_line
from nni_airflow.transport.storage import Storage, open_storage

log = logging.getLogger(__name__)


HISTORY = "_history"  # beside the runs, none of whose folders starts with an underscore
READERS = "_readers"
RUNS_SHOWN = 400


@dataclass(frozen=True)
class History:
    storage: Storage

    def owner_records(self) -> int:
        return self._last_number("owners")

    def ownership(self) -> Ownership | None:
        for name in reversed(self.storage.names("owners")):
            if record := self._read(f"owners/{name}", "owner"):
                former = [Owner(**owner) for owner in record["former"]]
                return Ownership(Owner(**record["owner"]), former, record["foreign"])
        return None

    def record_owner(self, number: int, ownership: Ownership) -> bool:
        """False if another process has taken that number."""
        return self._create(f"owners/{number:06}.json", {**asdict(ownership), "at": time.time()})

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

    def run_folders(self) -> Iterator[tuple[str, Json]]:
        """Each run's folder with its entry, the latest first."""
        for name in reversed(self.storage.names("runs")):
            if entry := self._read(f"runs/{name}", "history entry"):
                yield name.partition("-")[2].removesuffix(".json"), entry

    def with_outputs(self) -> Iterator[tuple[str, Json | None]]:
        """Likewise for the runs that still have their outputs. One that had no trials has no entry."""
        for name in reversed(self.storage.names("with-outputs")):
            yield name.partition("-")[2], self._read(f"runs/{name}.json", "history entry")

    def note_pruned(self, folder: str) -> None:
        self._replace(folder, "with-outputs", None)

    def keep_snapshot(self, source: Storage, archive: str, date: float) -> None:
        """Keeps one copy for all the pruned runs that had it, under the path that it had in their folders."""
        self.storage.write(f"code-dates/{_sortable(date)}-{archive.removeprefix('code/')}", b"")
        _copy_if_absent(source, self.storage, archive)

    def restore_snapshot(self, target: Storage, archive: str) -> None:
        _copy_if_absent(self.storage, target, archive)

    def drop_old_snapshots(self) -> None:
        """Those of which no run is among the latest that the History tab shows."""
        oldest = min(self.storage.names("runs")[-RUNS_SHOWN:], default="").partition("-")[0]
        archives, marks = self.storage.names("code"), self.storage.names("code-dates")  # a mark is written first
        wanted = {mark.partition("-")[2] for mark in marks if mark >= oldest}
        for name in (name for name in archives if name not in wanted):
            self.storage.remove(f"code/{name}")
        for mark in (mark for mark in marks if mark < oldest):
            self.storage.remove(f"code-dates/{mark}")

    def champions(self) -> Iterator[Json]:
        """The standing one first."""
        foreign = ownership.foreign if (ownership := self.ownership()) else []
        return (champion for champion in self.all_champions() if champion["promotion"] not in foreign)

    def all_champions(self) -> Iterator[Json]:
        for name in reversed(self.storage.names("champions")):
            if champion := self._read(f"champions/{name}", "champion"):
                yield champion

    def promotions(self) -> int:
        return self._last_number("champions")

    def crown(self, champion: Json) -> bool:
        """False if another run has taken its `promotion` number."""
        return self._create(f"champions/{champion['promotion']:06}.json", champion)

    def remove_files(self, contest: str) -> None:
        """Those of its winner, and of that one's ancestors."""
        for folder in ("outputs", "ancestors"):
            self.storage.remove(f"{folder}/{contest}")

    def _last_number(self, folder: str) -> int:
        return max((int(name[:6]) for name in self.storage.names(folder) if name[:6].isdigit()), default=0)

    def _create(self, path: str, document: Json) -> bool:
        try:
            self.storage.create(path, to_line({"format": FORMAT, **document}))
        except FileExistsError:
            return False
        return True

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


def _copy_if_absent(source: Storage, target: Storage, path: str) -> None:
    if target.read(path, limit=1) is None and source.read(path, limit=1) is not None:
        with tempfile.TemporaryDirectory(prefix="nni-airflow-") as scratch:
            source.download(path, Path(scratch, "file"))
            target.upload(path, Path(scratch, "file"))


def history_in(experiment_address: str) -> History:
    return History(open_storage(f"{experiment_address}/{HISTORY}"))


def history_beside(run_address: str) -> History:
    return history_in(run_address.rpartition("/")[0])
