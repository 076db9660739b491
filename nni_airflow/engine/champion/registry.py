"""The champion's versions, as a log in the sweep's history.

An entry is created only if its number is free. So of two that decide at once, one has to look again.
"""

import itertools
import logging
import time
from collections.abc import Iterator
from functools import cached_property

from pydantic import ValidationError

from nni_airflow.engine.champion.entries import FARTHEST_AHEAD, Entry, Version
from nni_airflow.engine.stored.addresses import folder_name
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.history import History
from nni_airflow.engine.stored.numbered import DamagedError

log = logging.getLogger(__name__)

FEWEST_KEPT = 3
"""How many of the latest versions keep their files, whatever `keepRuns` says."""
_KINDS = ("ancestors", "outputs")


class Registry:
    def __init__(self, history: History) -> None:
        self.history, self.storage = history, history.storage

    def latest(self, until: int | None = None, *, despite_damage: bool = False) -> Entry:
        """What holds now, or held after the entry `until`. Its `version` is None while there is no champion."""
        last = self.history.champions.last_number() if until is None else until
        try:
            entry = next(self._going_back(last, despite_damage), Entry())
        except DamagedError as error:
            raise DamagedError(
                f"{error}, so it is not known which version is the champion. Put the file back from a backup, or "
                "choose a version: nni-airflow champion FILE --restore N."
            ) from None
        if entry.version and entry.contested is None:
            entry = entry.but(contested=self._latest_contest_of_format_1(entry.version))
        skipped = last - entry.number  # each may have used a number
        return entry.but(number=last, versions=entry.versions + skipped, promotions=entry.promotions + skipped)

    def append(self, entry: Entry) -> bool:
        """False if another entry has come first."""
        return self.history.champions.create(entry.number, entry.model_dump(exclude={"number"}))

    def entries(self, after: int = 0) -> Iterator[Entry]:
        """The latest first."""
        entries = self._going_back(self.history.champions.last_number(), despite_damage=True)
        return itertools.takewhile(lambda entry: entry.number > after, entries)

    def versions(self) -> Iterator[Version]:
        """The latest first."""
        return (entry.version for entry in self.entries() if entry.version and entry.makes_a_version)

    def version(self, wanted: int) -> Version | None:
        number, last = wanted, self.history.champions.last_number()
        while 0 < number <= last:
            entry = self._read(number, despite_damage=True)
            if entry and entry.version and entry.version.number >= wanted:
                return entry.version if entry.version.number == wanted else None
            number += max(wanted - entry.versions, 1) if entry else 1  # no entry makes more than one version
        return None

    def has_files(self, version: Version, latest: Entry) -> bool:
        """Whether it can still be used. Format 1 removed files without saying so, and made no folder for none."""
        folders = (f"{kind}/{version.folder}" for kind in _KINDS)
        return latest.keeps_files_of(version) and any(map(self.storage.entries, folders))

    def with_pruning(self, entry: Entry, keep: int | None) -> Entry:
        """`entry` makes a version. It states which files go before any does, so that none is restored meanwhile."""
        if not keep or not entry.version:
            return entry
        earlier = itertools.takewhile(lambda version: version.number >= entry.oldest_kept, self.versions())
        versions, count = [entry.version, *earlier], max(keep, FEWEST_KEPT)
        if not versions[count:]:
            return entry
        kept = [version.folder for version in versions[:count]]
        surplus = {*entry.pruned_folders, *(version.folder for version in versions[count:])} - set(kept)
        present = {name for kind in _KINDS for name in self.storage.names(kind)}
        oldest = versions[count - 1].number
        return entry.but(oldest_kept=oldest, kept_folders=kept, pruned_folders=sorted(surplus & present))

    def prune(self) -> None:
        for folder in self.latest().pruned_folders:
            self.remove_files(folder)

    def remove_files(self, folder: str) -> None:
        for kind in _KINDS:
            self.storage.remove(f"{kind}/{folder}")

    @cached_property
    def _foreign(self) -> list[int]:
        return ownership.foreign if (ownership := self.history.ownership()) else []

    def _going_back(self, last: int, despite_damage: bool) -> Iterator[Entry]:
        return filter(None, (self._read(number, despite_damage) for number in range(last, 0, -1)))

    def _read(self, number: int, despite_damage: bool) -> Entry | None:
        documents = self.history.champions
        try:
            if number in self._foreign or (document := documents.read(number)) is None:
                return None
            entry = _parse(document | {"number": number}, self.storage.address(documents.path(number)))
        except DamagedError as error:
            if not despite_damage:
                raise
            log.warning("%s, and is passed over.", error)
            return None
        return self._completed(entry, entry.version) if entry.version and entry.at is None else entry

    def _completed(self, entry: Entry, version: Version) -> Entry:
        """Format 1 stored a champion's objective and its contest only with its run."""
        run = self.history.entry_of(folder_name(version.run_id), version.date)
        if not (run and run["champion"] and run["champion"]["version"] == version.number):
            return entry
        *_, stage = run["stages"].values()
        score = version.score.but(metric=stage["metric"], mode=stage["mode"])
        contest = run["champion"] if run["champion"]["promoted"] else {}
        return entry.but(score=score, version=version.but(score=score, contest=contest))

    def _latest_contest_of_format_1(self, version: Version) -> float:
        """It stored only the contests that ended in a promotion, and allowed dates that lie far ahead."""
        horizon = time.time() + FARTHEST_AHEAD
        held = (run["date"] for run in self.history.runs(horizon) if run["champion"] and run["champion"]["candidates"])
        return float(max(next(held, 0), version.date if version.date <= horizon else 0))


def _parse(document: Json, address: str) -> Entry:
    try:
        return Entry.model_validate(document | {"version": document.get("version") or {}})  # a stored one has a version
    except ValidationError as error:
        raise DamagedError(f"{address} is damaged ({error.errors()[0]['msg']})") from None
