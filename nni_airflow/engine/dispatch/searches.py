"""All searches of a run, which share one `trialConcurrency`.

Only the searches that a record concerns are looked at again, so a free slot costs the same however many there are.
"""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from contextlib import ExitStack

from nni_airflow.config.pipeline import CHAMPION, Stage
from nni_airflow.config.sweep import MAX_CONCURRENCY
from nni_airflow.engine.champion.contest import ContestSearch, UpstreamSearch
from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.pacing import Pacing
from nni_airflow.engine.reading.remembering import RUNS_REMEMBERED
from nni_airflow.engine.reading.wording import mention
from nni_airflow.engine.searches.context import SearchContext
from nni_airflow.engine.searches.rules import Verdict, verdict_of_failed
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import concurrency_of
from nni_airflow.engine.stored.trial import item_of, search_key

_REVIEW_SECONDS = 1.0  # a stop rule may depend on the time alone


class Searches:
    """Knows which searches want a slot, how many trials should run in all, and when the sweep is over."""

    def __init__(self, active: ActiveRun, cleanup: ExitStack) -> None:
        self._run, self._state, self._active = active.run, active.state, active
        self.concurrency = concurrency_of(self._run, self._state)
        self.by_key: dict[str, Search] = {}
        self._by_item: dict[str, list[Search]] = defaultdict(list)
        context = SearchContext(
            self._run,
            self._state,
            self._record,
            active.clock,
            active.pool.keep_alive,
            active.services.checkpoints,
            cleanup,
        )
        for key, stage in self._run.searches.items():
            self._add(context, key, stage)
        self._changed = dict.fromkeys(self._by_item)
        """The items whose searches must be looked at again, in order."""
        self._next_review = 0.0
        self._unfinished = set(self.by_key.values())
        self._failed: set[Search] = set()
        self._growing: set[Search] = set()
        self._delayed: set[Search] = set()
        """Those whose next trial waits for its retry. They leave the queue meanwhile, so as not to block it."""
        self._suggesting: dict[Search, None] = {}
        """Those that wait for a slow tuner. They leave the queue too, and each keeps a slot free."""
        self._demands, self._running = _StageTotals(), _StageTotals()
        self._succeeded: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=RUNS_REMEMBERED))
        """By stage, the searches that have most lately."""
        self._queue = _SlotQueue(self.by_key.values())
        self.pacing = Pacing(active)
        active.journal.subscribe(self._notice)

    def replay(self, records: Iterable[r.Record]) -> None:
        """Leads the tuners through what earlier dispatchers have recorded since each search last started over."""
        backlogs: dict[str | None, list[r.Record]] = defaultdict(list)
        for record in records:
            if isinstance(record, r.SearchRestarted):  # what came before may not suit today's search space
                backlogs[record.search].clear()
            backlogs[getattr(record, "search", None)].append(record)
        for key, search in self.by_key.items():
            for record in backlogs[key]:
                search.algorithms.take(record, is_recalled=True)

    @property
    def demand(self) -> int:
        """How many trials should be running, as of the last `advance`."""
        return min(sum(min(total, self._cap(name)) for name, total in self._demands.by_stage.items()), self.concurrency)

    @property
    def stages_to_come(self) -> list[str]:
        """Those that have more trials than are running."""
        return [name for name, total in self._demands.by_stage.items() if total > self._running.by_stage[name]]

    @property
    def may_grow(self) -> bool:
        """Whether results that are still to come may bring more work than there is now."""
        return bool(self._growing)

    def in_line(self) -> list[Search]:
        """Of each stage, the search that wants a slot and runs the fewest trials. The fewest come first."""
        return [
            one for one in self._queue.firsts() if self._running.by_stage[one.stage.name] < self._cap(one.stage.name)
        ]

    def waiting_for_a_slot(self) -> list[Search]:
        """Those that could start a trial now."""
        return [search for search in self.in_line() if not self.pacing.wait_of(search)[0]] if self._has_room else []

    def held_back(self) -> list[tuple[float, str]]:
        """For each that would start a trial but for its pacing or its tuner: how many seconds to wait, and why."""
        waits = map(self.pacing.wait_of, [*self.in_line(), *self._delayed] if self._has_room else ())
        chosen = (mention(search.key, len(search.progress.trials)) for search in self._suggesting)
        return [
            *(wait for wait in waits if wait[0]),
            *((_REVIEW_SECONDS, f"the tuner is choosing {one}") for one in chosen),
        ]

    def advance(self) -> Verdict | None:
        """Lets the searches take in what has happened. Returns the sweep's verdict, once it has one."""
        if (elapsed := self._active.elapsed) >= self._next_review:
            self._changed, self._next_review = dict.fromkeys(self._by_item), elapsed + _REVIEW_SECONDS
        held_back = dict.fromkeys(one.run.item for one in (*self._delayed, *self._suggesting))
        changed, self._changed = self._changed | held_back, {}
        for searches in map(self._by_item.__getitem__, changed):
            for search in searches:
                search.advance(elapsed)
            for search in searches:  # after all of them, since one may start the later ones over
                self._update(search)
        if self._unfinished and not (self._failed and self._run.sweep.stop_on_failure):
            return None
        failed = {key: search.progress for key, search in self.by_key.items() if search in self._failed}
        return verdict_of_failed(failed, self._run) or (None if self._unfinished else Verdict("SUCCEEDED", None))

    def suggest(self, search: Search, wait: float = math.inf) -> bool:
        """As `Search.suggest`. A tuner that fails leaves no record, so the search is looked at again in any case."""
        self._changed[search.run.item] = None
        is_new = (
            search.run.item
            and not search.progress.trials
            and not search.progress.is_suggesting
            and search.stage.learns_from_other_items
        )
        if is_new and (siblings := self._succeeded[search.stage.name]) and not search.run.read_past():
            self._record(r.WarmStarted(search.key, list(reversed(siblings))))
        return search.suggest(self._active.elapsed, wait)

    @property
    def _has_room(self) -> bool:
        return self._state.running + len(self._suggesting) < self.concurrency

    def _cap(self, name: str) -> int:
        """How many trials of that stage may run at once, over all its items."""
        stage = self._run.stages[name]
        return stage.sweep.trial_concurrency if "trial_concurrency" in stage.own_keys else MAX_CONCURRENCY

    def _add(self, context: SearchContext, key: str, stage: Stage) -> None:
        def of_same_item(names: Iterable[str]) -> list[Search]:
            return [self.by_key[search_key(name, item_of(key))] for name in names]

        if stage.name == CHAMPION:
            search: Search = ContestSearch(context, key, of_same_item([self._run.last.name]))
        else:
            leads_to_a_contest = CHAMPION in self._run.stages and stage.name in self._run.last.ancestors
            search = (UpstreamSearch if leads_to_a_contest else Search)(context, key, of_same_item(stage.parents))
        for ancestor in of_same_item(stage.ancestors):
            ancestor.descendants.append(search)
        self.by_key[key] = search
        self._by_item[item_of(key)].append(search)

    def _record(self, record: r.Record) -> None:
        if isinstance(record, r.SearchEnded):  # its own time stops at the latest that the journal knows
            self._active.record_time()
        self._active.journal.record(record)

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Amended):
            self.concurrency = concurrency_of(self._run, self._state)
        if not (search := self.by_key.get(getattr(record, "search", ""))):
            return
        if isinstance(record, r.Amended):
            search.take_amendments()
        for one in (search, *search.descendants) if isinstance(record, r.Reopened) else ():
            one.reconsider()
        search.algorithms.take(record)
        self._changed[item_of(search.key)] = None
        if isinstance(record, r.Assigned):
            self._update(search)

    def _update(self, search: Search) -> None:
        progress, verdict, demand = search.progress, search.verdict, search.demand(self._active.elapsed)
        self._demands.set(search, demand)
        self._running.set(search, running := len(progress.running))
        is_delayed = running < demand and self.pacing.backoff_of(search)[0] > 0
        (self._delayed.add if is_delayed else self._delayed.discard)(search)
        self._suggesting.pop(search, None)
        if is_suggesting := running < demand and search.awaits_its_tuner:
            self._suggesting[search] = None
        self._queue.set(search, running if running < demand and not (is_delayed or is_suggesting) else None)
        if verdict and verdict.status == "SUCCEEDED" and search in self._unfinished:
            self._succeeded[search.stage.name].append(search.key)
        (self._unfinished.discard if verdict else self._unfinished.add)(search)
        may_grow = not verdict and (progress.is_stalled or not progress.has_all_variants)
        (self._growing.add if may_grow else self._growing.discard)(search)
        (self._failed.add if verdict and verdict.status == "FAILED" else self._failed.discard)(search)


class _StageTotals:
    """A number for each search, summed by stage."""

    def __init__(self) -> None:
        self._of_search: Counter[Search] = Counter()
        self.by_stage: Counter[str] = Counter()

    def set(self, search: Search, number: int) -> None:
        self.by_stage[search.stage.name] += number - self._of_search[search]
        self._of_search[search] = number


class _SlotQueue:
    """For each stage, a heap of the searches that want a slot. A stage's trials all need the same kind of slot."""

    def __init__(self, searches: Iterable[Search]) -> None:
        self._searches = list(searches)
        self._positions = {search: position for position, search in enumerate(self._searches)}
        self._running: dict[int, int | None] = {}
        self._heaps: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def set(self, search: Search, running: int | None) -> None:
        """`running` is how many trials it runs, or None if it wants no more. Its older entries are dropped lazily."""
        position = self._positions[search]
        if running is not None and self._running.get(position) != running:
            heapq.heappush(self._heaps[search.stage.name], (running, position))
        self._running[position] = running

    def firsts(self) -> list[Search]:
        for heap in self._heaps.values():
            while heap and self._running[heap[0][1]] != heap[0][0]:
                heapq.heappop(heap)
        return [self._searches[position] for _, position in sorted(heap[0] for heap in self._heaps.values() if heap)]
