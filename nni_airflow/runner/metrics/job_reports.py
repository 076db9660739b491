"""Which of a job's reports count, from its metrics file, its printed lines and the files that it writes."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Callable, Mapping

from .logged import LoggedMetrics
from .printed import PrintedMetrics
from .ranks import LowestRank, chunks_of, rank_of
from .reports import MAX_REPORTS, OPTUNA_RECORDS, MetricsFile, Report, ReportError


class JobReports:
    def __init__(
        self, path: Path, patterns: Mapping[str, str], mask: Callable[[str], str], inherited: Mapping[str, str]
    ) -> None:
        self._file, self._printed = MetricsFile(path, mask), PrintedMetrics(patterns, mask)
        self._patterns, self._mask = patterns, mask
        self.feed = self._printed.feed
        self._inherited = inherited
        self.logged = LoggedMetrics([], [], mask)
        self._ranks: LowestRank[Report] = LowestRank()
        self.release = self._ranks.release
        self._count = 0
        self._without_rank: dict[str, object] = {}
        """The first report of each kind from the real NNI. Each process numbers its own from 0."""
        self._reports_differ = False

    @property
    def holds_a_final(self) -> bool:
        return self._ranks.holds("FINAL")

    def close(self, *, has_succeeded: bool) -> None:
        """The job has ended, so a last line counts even if it is not finished."""
        self._printed.close()
        self.logged.close(has_succeeded=has_succeeded)

    def begin_phase(self) -> None:
        self._count, self._without_rank = 0, {}

    def take(self) -> list[Report] | None:
        """Those of some new reports that count at once. None if there is nothing new."""
        taken = [Report("PERIODICAL", metric) for metric in (*self._printed.take(), *self.logged.take())]
        records = self._file.read()
        for record in records:
            taken += self._hear(record)
        self._count += len(taken)
        if self._count + self._ranks.count > MAX_REPORTS:
            raise ReportError(f"reported more than the limit of {MAX_REPORTS:,} metrics")
        return taken if taken or records else None

    def conclude(self, ranks: int, apart: list[Path], *, has_final: bool) -> list[Report]:
        """The printed or logged result of a job that has succeeded with that many ranks. Some printed `apart`."""
        if ranks > 1 and self._reports_differ:
            raise ReportError(
                "reported different metrics from several ranks through NNI's own client, which does not say whose "
                "they are. Report only where RANK is 0, or leave PYTHONPATH as the trial gets it"
            )
        if has_final:
            return []
        printed, logged = self._printed_result(ranks, apart), self.logged.result()
        if printed and logged:  # each has some of the objectives
            return [*printed[:-1], Report("FINAL", {**logged, **printed[-1].value})]
        return [Report("FINAL", logged)] if logged else printed

    def _printed_result(self, ranks: int, apart: list[Path]) -> list[Report]:
        if not self._printed.latest:
            return next(filter(None, map(self._printed_by, apart)), [])
        last = self._printed.of_latest_step
        differ = ranks > 1 and len(last) % ranks == 0 and any(a.keys() == last[0].keys() and a != last[0] for a in last)
        if differ and not any(map(self._printed_by, apart)):
            raise ReportError(
                f"ran {ranks} ranks, and printed different matches of objective.pattern for its last step, which "
                "cannot be told apart by rank. Print the metric only where RANK is 0"
            )
        return [Report("FINAL", self._printed.latest)]

    def _printed_by(self, rank: Path) -> list[Report]:
        printed, records = PrintedMetrics(self._patterns, self._mask), []
        for chunk in itertools.chain(chunks_of(rank), [b"\n"]):
            printed.feed(chunk)
            while metrics := printed.take():
                records += [Report("PERIODICAL", metric) for metric in metrics]
            del records[:-MAX_REPORTS]
        return [*records, Report("FINAL", printed.latest)] if records else []

    def _hear(self, record: Report) -> list[Report]:
        if record.kind in OPTUNA_RECORDS:  # any rank may be the first to need an answer
            return [record]
        sender = record.sender or {}
        rank = rank_of(sender, self._inherited) if sender else (0,)
        if record.kind == "REQUEST_PARAMETER":  # the answer serves all ranks, and ends the phase for all of them
            return [] if any(rank) and "WORLD_SIZE" in sender else [*self.release(), record]
        if record.sender is None and (record.kind == "FINAL" or record.sequence == 0):
            self._reports_differ |= self._without_rank.setdefault(record.kind, record.value) != record.value
        return [record] if self._ranks.hear(rank, record.kind, record) else []
