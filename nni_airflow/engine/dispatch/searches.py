"""All stages' lanes, which share one `trialConcurrency`."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack

from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.champion.contest import ContestSearch, UpstreamLane
from nni_airflow.engine.searches.rules import Verdict
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import concurrency_of
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State


class Searches:
    def __init__(self, run: Run, state: State, record: Callable[[r.Record], None], cleanup: ExitStack) -> None:
        self._run, self._state = run, state
        self.concurrency = run.sweep.trial_concurrency
        self.lanes: dict[str, Search] = {}
        for name, stage in run.stages.items():
            kind: type[Search] = UpstreamLane if CHAMPION in run.stages and name in run.last.ancestors else Search
            kind, parents = (ContestSearch, [run.last.name]) if name == CHAMPION else (kind, stage.parents)
            self.lanes[name] = kind(run, stage, state, [self.lanes[parent] for parent in parents], record, cleanup)
            for ancestor in stage.ancestors:
                self.lanes[ancestor].descendants.append(self.lanes[name])
        self._backlog: dict[str, list[r.Record]] = {name: [] for name in self.lanes}

    def remember(self, record: r.Record) -> None:
        """Takes in a record of an earlier dispatcher. Those before a restart may not suit today's search space."""
        if (stage := getattr(record, "stage", None)) in self._backlog:
            self._backlog[stage] = [] if isinstance(record, r.StageRestarted) else self._backlog[stage]
            self._backlog[stage].append(record)

    def catch_up(self) -> None:
        self._take_amendments()
        for name, lane in self.lanes.items():
            for record in self._backlog.pop(name):
                lane.search.recall(record)

    def notice(self, record: r.Record) -> None:
        if isinstance(record, r.Amended):
            self._take_amendments()
        if (stage := getattr(record, "stage", None)) in self._backlog:
            self.remember(record)
        elif stage in self.lanes:
            self.lanes[stage].search.notice(record)

    @property
    def running(self) -> int:
        return sum(len(lane.progress.running) for lane in self.lanes.values())

    @property
    def may_grow(self) -> bool:
        """Whether results that are still to come may bring more work than there is now."""
        unfinished = (lane for lane in self.lanes.values() if not lane.verdict)
        return any(lane.progress.is_stalled or not lane.progress.has_all_variants for lane in unfinished)

    def demand(self, elapsed: float) -> int:
        """How many trials should be running now."""
        return min(sum(lane.demand(elapsed) for lane in self.lanes.values()), self.concurrency)

    def hungry(self, elapsed: float) -> list[Search]:
        """Those that could start a trial now, beginning with the one that runs fewest."""
        if self.running >= self.concurrency:
            return []
        lanes = (lane for lane in self.lanes.values() if len(lane.progress.running) < lane.demand(elapsed))
        return sorted(lanes, key=lambda lane: len(lane.progress.running))

    def advance(self, elapsed: float) -> Verdict | None:
        """The sweep's verdict, once it has one."""
        for lane in self.lanes.values():
            lane.advance(elapsed)
        failed = [lane for lane in self.lanes.values() if lane.verdict and lane.verdict.status == "FAILED"]
        if all(lane.verdict for lane in self.lanes.values()) or (failed and self._run.sweep.stop_on_failure):
            return Verdict("FAILED", "\n".join(self._reasons(failed))) if failed else Verdict("SUCCEEDED", None)
        return None

    def _take_amendments(self) -> None:
        self.concurrency = concurrency_of(self._run, self._state)
        for lane in self.lanes.values():
            lane.take_amendments()

    def _reasons(self, failed: Iterable[Search]) -> Iterable[str]:
        for lane in failed:
            yield f"Stage {lane.name}: " * bool(self._run.sweep.stages) + str(lane.progress.reason)
