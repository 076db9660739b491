"""One real dispatcher and a durable journal, with 1,000 environments that exist only in memory."""

import heapq
import itertools
import random
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.common import plan, report, write_sweep
from benchmarks.throughput import spans_of
from nni_airflow.engine.environments.services import Services
from nni_airflow.platforms.base import EnvironmentService, ServiceContext, Variables
from nni_airflow.runner.messages import Command, Ended, Event, Metrics, RunnerState, Start, Started, Status
from nni_airflow.transport.channel import Channel

ENVIRONMENTS = 1000


class Fleet(EnvironmentService):
    """A trial takes `seconds`, give or take a half."""

    is_elastic = True

    def __init__(self, context: ServiceContext, seconds: float) -> None:
        super().__init__(context)
        self.site, self._seconds = context.results, seconds
        self._states: dict[str, RunnerState] = {}
        self._ends: list[tuple[float, str, JobQueue]] = []
        self._beats = itertools.count(1)
        self._mutex, self.is_over = threading.Lock(), threading.Event()
        threading.Thread(target=self._end_trials, daemon=True).start()

    def start(self, environment: str, variables: Variables) -> None:
        self._states.setdefault(environment, RunnerState.READY)

    def status(self, environments: Sequence[str]) -> dict[str, Status]:
        beat = next(self._beats)
        return {name: Status(self._states[name], beat=beat) for name in environments if name in self._states}

    def stop(self, environment: str) -> None:
        self._states[environment] = RunnerState.STOPPED

    def connect(self, environment: str, status: Status, epoch: int, offset: int, wake: Callable[[], None]) -> Channel:
        return JobQueue(self, wake)

    def begin(self, job: str, line: "JobQueue") -> None:
        line.events.append(Started(job, time.time()))
        with self._mutex:
            heapq.heappush(self._ends, (time.time() + self._seconds * random.uniform(0.5, 1.5), job, line))

    def _end_trials(self) -> None:
        while not self.is_over.wait(0.002):
            with self._mutex:
                while self._ends and self._ends[0][0] <= time.time():
                    at, job, line = heapq.heappop(self._ends)
                    line.events += [Metrics(job, True, [1]), Ended(job, at, "exit", 0)]
                    line.wake()


class JobQueue(Channel):
    def __init__(self, fleet: Fleet, wake: Callable[[], None]) -> None:
        self._fleet, self.wake, self.offset = fleet, wake, 0
        self.events: deque[Event] = deque()

    def send(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if isinstance(command, Start):
                self._fleet.begin(command.job, self)

    def receive(self) -> list[Event]:
        self.offset += (count := len(self.events))
        return [self.events.popleft() for _ in range(count)]

    def close(self) -> None:
        pass


def busy_share(seconds: float, rounds: int) -> float:
    """From when all slots have had a trial until the budget runs out."""
    with tempfile.TemporaryDirectory() as folder:
        run = plan(write_sweep(Path(folder), rounds * ENVIRONMENTS, trialConcurrency=ENVIRONMENTS))
        services = Services(run)
        fleet = services.by_name["local"] = Fleet(services["local"].context, seconds)
        spans = spans_of(run, services)
        fleet.is_over.set()
    began, ended = spans[ENVIRONMENTS][0], spans[-1][0]
    return sum(max(min(end, ended) - max(start, began), 0) for start, end in spans) / (ended - began) / ENVIRONMENTS


def main() -> bool:
    for seconds in (1, 3, 10):
        print(f"Trials of {seconds} s: slots are busy {busy_share(seconds, 5):.1%} of the time", flush=True)
    return report(f"Trials of a minute: {(share := busy_share(60, 2)):.2%}, for 99%", share >= 0.99)
