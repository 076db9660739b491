"""A run's journal as the API server follows it: read once for all its items, with what has changed when."""

import itertools
import threading
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Generic, TypeVar

from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.reading.ranking import winners
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import SearchState
from nni_airflow.engine.stored.trial import Trial, item_of

Key = TypeVar("Key", bound=Hashable)
FROM_THE_START = -1


class Changes(Generic[Key]):
    """For each key, the count of records at its last change, in that order."""

    def __init__(self) -> None:
        self._counts: dict[Key, int] = {}

    def touch(self, key: Key, count: int) -> None:
        self._counts.pop(key, None)
        self._counts[key] = count

    def after(self, count: int) -> list[Key]:
        return list(itertools.takewhile(lambda key: self._counts[key] > count, reversed(self._counts)))[::-1]


class Follower:
    """Hold its `mutex` to use it. A cursor counts records, so any API server can go on from another's."""

    def __init__(self, run: Run) -> None:
        self.journal = Journal(run.storage)
        self.state = self.journal.state
        self.mutex = threading.RLock()
        self.items = Changes[str]()
        self.environments = Changes[str]()
        self.trials = defaultdict[str, Changes[tuple[str, int]]](Changes)
        """For each item, by search and number."""
        self.assigned = Counter[str]()
        """How many trials each environment has been given."""
        self._keys_of_items = list(run.items)
        self._records = self._last_restart = 0
        self._fronts: dict[str, tuple[list[Trial], int]] = {}
        self._identity = f"{zlib.crc32(run.plan.encode()):x}"

    def refresh(self) -> None:
        self.journal.refresh(self._notice)

    @property
    def cursor(self) -> str:
        return f"{self._identity}-{self._records}"

    def position_of(self, cursor: str) -> int:
        """It is `FROM_THE_START` if what a page has seen up to that cursor no longer holds."""
        identity, _, count = cursor.partition("-")
        since = int(count[:18]) if count.isdecimal() and identity == self._identity else FROM_THE_START
        return since if self._last_restart <= since <= self._records else FROM_THE_START

    def front(self, search: str, sweep: Sweep) -> list[Trial]:
        """Only the parameter sets that have finished since it was last worked out are compared with it."""
        finished = self.state.searches[search].finished_sets
        front, known = self._fronts.get(search, ([], 0))
        if known != len(finished):
            front = winners([*front, *finished[known:]], sweep)
            self._fronts[search] = front, len(finished)
        return front

    def _notice(self, record: r.Record) -> None:
        self._records += 1
        match record:
            case r.Began() | r.Measured() | r.ReportedFinal():  # most records, and they change no item's row
                self.trials[item_of(record.search)].touch((record.search, record.number), self._records)
            case r.TrialRecord():
                self._notice_of_trial(record)
            case r.EnvironmentRecord():
                self.environments.touch(record.environment, self._records)
            case r.SearchRestarted():
                self._last_restart = self._records
                self._fronts.pop(record.search, None)
            case r.SearchEnded():
                self._touch_the_unfinished_of(self.state.searches[record.search])
                self.items.touch(item_of(record.search), self._records)
            case r.SearchRecord(search=search) | r.Amended(search=str(search)):
                self.items.touch(item_of(search), self._records)
            case r.Concluded() | r.TookOver():
                self._touch_the_unfinished()

    def _notice_of_trial(self, record: r.TrialRecord) -> None:
        trial = self.state.searches[record.search].trials[record.number]
        # The repeats of a set are made together, and they get and lose their mean together.
        is_of_set = isinstance(record, r.Suggested | r.Reopened) or (isinstance(record, r.Finished) and trial.outcome)
        for one in trial.parameter_set if is_of_set else [trial]:
            self._touch(one)
        match record:
            case r.Assigned():
                self.assigned[record.environment] += 1
                self.environments.touch(record.environment, self._records)
            case r.Finished() | r.Requeued() if trial.attempt:
                self.environments.touch(trial.attempt.environment, self._records)
            case r.Reopened():
                self._fronts.pop(record.search, None)

    def _touch_the_unfinished(self) -> None:
        """Unfinished trials and items show as cancelled while a run has ended."""
        for search in self.state.searches.values():
            self._touch_the_unfinished_of(search)
        for item in self._keys_of_items:
            self.items.touch(item, self._records)

    def _touch_the_unfinished_of(self, search: SearchState) -> None:
        for trial in (*search.waiting.values(), *search.running.values()):
            self._touch(trial)

    def _touch(self, trial: Trial) -> None:
        item = item_of(trial.search)
        self.trials[item].touch((trial.search, trial.number), self._records)
        self.items.touch(item, self._records)
