"""What a sweep keeps from run to run: its owner, each run's best trials, and the champion's registry.

A run writes only files that are named after it, or that it creates if absent. So runs may overlap.
"""

import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from nni_airflow.engine.stored.format import FORMAT, Json, Kind
from nni_airflow.engine.stored.numbered import DamagedError, NumberedDocuments, read_document
from nni_airflow.engine.stored.owners import Owner, Ownership
from nni_airflow.runner.codec import to_line
from nni_airflow.transport import open_storage
from nni_airflow.transport.copying import copy_if_absent
from nni_airflow.transport.storage import Storage

log = logging.getLogger(__name__)


HISTORY = "_history"  # beside the runs, none of whose folders starts with an underscore
READERS = "_readers"
_ITEMS = "items"
RUNS_SHOWN = 400


@dataclass(frozen=True)
class History:
    storage: Storage
    item: str = ""
    """Its key, if this is the history of one item of `forEach`. That lies within its sweep's."""

    @property
    def experiment(self) -> str:
        """The address of the folder that holds the runs."""
        return self.storage.address().rpartition(f"/{HISTORY}/{_ITEMS}/" if self.item else "/")[0]

    @property
    def items(self) -> list[str]:
        """The keys of all that any run has had."""
        return self.storage.names(_ITEMS)

    @property
    def of_sweep(self) -> "History":
        return history_in(self.experiment) if self.item else self

    def of_item(self, item: str) -> "History":
        return History(open_storage(self.storage.address(f"{_ITEMS}/{item}")), item) if item else self

    @property
    def owners(self) -> NumberedDocuments:
        return NumberedDocuments(self.storage, "owners", "owner")

    @property
    def champions(self) -> NumberedDocuments:
        """The entries of `engine/champion/registry.py`."""
        return NumberedDocuments(self.storage, "champions", "champion")

    @property
    def exclusions(self) -> NumberedDocuments:
        return NumberedDocuments(self.storage, "exclusions", "exclusion")

    def ownership(self) -> Ownership | None:
        for _, record in self.latest_first(self.owners):
            former = [Owner(**owner) for owner in record["former"]]
            return Ownership(Owner(**record["owner"]), former, record["foreign"])
        return None

    def record_owner(self, number: int, ownership: Ownership) -> bool:
        """False if another process has taken that number."""
        return self.owners.create(number, {**asdict(ownership), "at": time.time()})

    def set_excluded(self, run_id: str, is_excluded: bool, by: str) -> None:
        """Leaves a run out of later warm starts, or lets it in again."""
        record = {"runId": run_id, "isExcluded": is_excluded, "by": by, "at": time.time()}
        while not self.exclusions.create(self.exclusions.last_number() + 1, record):
            pass

    def excluded_runs(self) -> dict[str, Json]:
        """By run id, the record of who has excluded it, and when."""
        latest = {record["runId"]: record for _, record in reversed(list(self.latest_first(self.exclusions)))}
        return {run_id: record for run_id, record in latest.items() if record["isExcluded"]}

    def latest_first(self, documents: NumberedDocuments) -> Iterator[tuple[int, Json]]:
        """With their numbers, and without those that are damaged."""
        for number in range(documents.last_number(), 0, -1):
            if document := self._read(documents.path(number), documents.kind):
                yield number, document

    def entry_of(self, folder: str, date: float) -> Json | None:
        return self._read(f"runs/{_sortable(date)}-{folder}.json", "history entry")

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
        copy_if_absent(source, self.storage, archive)

    def restore_snapshot(self, target: Storage, archive: str) -> None:
        copy_if_absent(self.storage, target, archive)

    def drop_old_snapshots(self) -> None:
        """Those of which no run is among the latest that the History tab shows."""
        oldest = min(self.storage.names("runs")[-RUNS_SHOWN:], default="").partition("-")[0]
        archives, marks = self.storage.names("code"), self.storage.names("code-dates")  # a mark is written first
        wanted = {mark.partition("-")[2] for mark in marks if mark >= oldest}
        for name in (name for name in archives if name not in wanted):
            self.storage.remove(f"code/{name}")
        for mark in (mark for mark in marks if mark < oldest):
            self.storage.remove(f"code-dates/{mark}")

    def _replace(self, subject: str, folder: str, kept: str | None) -> None:
        for name in self.storage.names(folder):
            if name.partition("-")[2] == subject and name != kept:
                self.storage.remove(f"{folder}/{name}")

    def _read(self, path: str, kind: Kind) -> Json | None:
        try:
            return read_document(self.storage, path, kind)
        except DamagedError as error:
            log.warning("%s, and is passed over.", error)
            return None


def _sortable(moment: float) -> str:
    return datetime.fromtimestamp(min(moment, 2.5e11), UTC).strftime("%Y%m%dT%H%M%S.%f")


def history_in(experiment_address: str) -> History:
    return History(open_storage(f"{experiment_address}/{HISTORY}"))
