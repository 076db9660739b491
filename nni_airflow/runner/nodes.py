"""The nodes of one environment, which run each trial together.

Every node obeys the environment's commands, lease and stop file, and writes events and a status of its own. Rank 0
leads: it alone speaks to the dispatcher, and it folds the others' events into its own.
"""

from __future__ import annotations

import json
import re
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable, Mapping

from .codec import to_line
from .files import read_if_present, replace_file
from .host import Host
from .jobs.job import Job
from .messages import (
    EVENTS,
    MAX_READ,
    NODES,
    STATUS,
    Advice,
    Declared,
    Ended,
    Event,
    Metrics,
    Node,
    RunnerState,
    Start,
    Status,
    ValueQuestion,
    decode,
)
from .metrics.ranks import LowestRank

_LEADER_FILE = "leader.json"  # from the leader: all addresses, and the jobs that it has called off
_POLL_SECONDS = 0.02
_STATUS_SECONDS = 1.0
_LONGEST_SILENCE = 120.0


def node_folder(environment: Path, rank: int) -> Path:
    return environment / NODES / str(rank) if rank else environment


def read_status(folder: Path) -> Status | None:
    data = read_if_present(folder / STATUS)
    return Status(**json.loads(data)) if data else None


class NodeGroup:
    """An environment of one node, which has nothing to agree on."""

    def __init__(self, environment: Path, host: Host) -> None:
        self._environment = environment
        self._host = host
        self._nodes = [Node(**node) for node in host.settings.nodes]

    def assemble(self, own: Status, abandon: threading.Event) -> None:
        """Blocks until this node may call itself ready."""
        self._learn([own.address])

    def make_job(self, start: Start) -> Job:
        return Job(start, self._host)

    def watch(self, jobs: Mapping[str, Job]) -> Status | None:
        """Called at each tick. Returns the end that this node must come to because of another."""
        return None

    def _learn(self, addresses: list[str]) -> None:
        def fill(match: re.Match[str]) -> str:
            return str(self._host.rank) if match[1] == "rank" else addresses[int(match[1])]

        templates = self._host.settings.node_variables
        variables = {name: re.sub(r"@(rank|\d+)@", fill, template) for name, template in templates.items()}
        self._host.variables = {**variables, **self._host.variables}  # what an operator has set stands


class Follower(NodeGroup):
    _knows_addresses = False

    def assemble(self, own: Status, abandon: threading.Event) -> None:
        """It is the leader that waits for the others."""

    def make_job(self, start: Start) -> Job:
        if not self._knows_addresses:  # no trial is sent before the leader has published them
            self._learn(json.loads((self._environment / _LEADER_FILE).read_bytes())["addresses"])
            self._knows_addresses = True
        return super().make_job(start)

    def watch(self, jobs: Mapping[str, Job]) -> Status | None:
        if jobs:
            for name in json.loads(read_if_present(self._environment / _LEADER_FILE) or "{}").get("called_off", ()):
                if job := jobs.get(name):
                    job.stop("killed")
        leader = read_status(self._environment)
        return Status(RunnerState.STOPPED, "rank 0 has ended") if leader and leader.has_ended else None


class Leader(NodeGroup):
    def __init__(self, environment: Path, host: Host) -> None:
        super().__init__(environment, host)
        self._followers = range(1, len(self._nodes))
        self._offsets = dict.fromkeys(self._followers, 0)
        self._events: dict[str, list[tuple[int, Event]]] = defaultdict(list)
        self._statuses: dict[int, Status] = {}
        self._heard: dict[int, float] = {}
        self._next_look = 0.0
        self._addresses: list[str] = []
        self._mutex = threading.Lock()

    def assemble(self, own: Status, abandon: threading.Event) -> None:
        while not abandon.wait(_POLL_SECONDS):
            late = [rank for rank in self._followers if self._statuses.get(rank, own).state != RunnerState.READY]
            if not late:
                self._addresses = [own.address, *(self._statuses[rank].address for rank in self._followers)]
                self._learn(self._addresses)
                self.call_off([])
                return
            own.reason = f"waiting for {self.name_of(late[0])}"

    def make_job(self, start: Start) -> Job:
        return _GroupJob(start, self._host, self, self._nodes)

    def watch(self, jobs: Mapping[str, Job]) -> Status | None:
        now = time.monotonic()
        if now < self._next_look:
            return None
        self._next_look = now + _STATUS_SECONDS / (1 if self._addresses else 5)
        for rank in self._followers:
            if status := read_status(node_folder(self._environment, rank)):
                if rank not in self._statuses or status.beat != self._statuses[rank].beat:
                    self._heard[rank] = now
                self._statuses[rank] = status
                if status.has_ended:
                    return Status(status.state, f"{self.name_of(rank)}: {status.reason}")
                if now - self._heard[rank] > _LONGEST_SILENCE:
                    return Status(RunnerState.LOST, f"{self.name_of(rank)} has gone silent")
        return None

    def name_of(self, rank: int) -> str:
        return f"rank {rank} ({self._nodes[rank].role} {self._nodes[rank].index})"

    def call_off(self, jobs: list[str]) -> None:
        replace_file(self._environment / _LEADER_FILE, to_line({"addresses": self._addresses, "called_off": jobs}))

    def take_events(self, job: str) -> list[tuple[int, Event]]:
        """What the followers have newly said of `job`, each with its rank."""
        with self._mutex:
            for rank, offset in self._offsets.items():
                path = node_folder(self._environment, rank) / EVENTS
                events, length = decode(read_if_present(path, offset, MAX_READ))
                self._offsets[rank] += length
                for event in events:
                    if not isinstance(event, Advice):  # rank 0 has the same to say
                        self._events[event.job].append((rank, event))
            return self._events.pop(job, [])


class _GroupJob(Job):
    """The leader's part of a job, which has ended only when every node's part has."""

    def __init__(self, start: Start, host: Host, leader: Leader, nodes: list[Node]) -> None:
        super().__init__(start, replace(host, emit=self._pass_on))
        self._emit: Callable[[Event], None] = host.emit
        self._leader = leader
        self._nodes = nodes
        self._ends: dict[int, Ended] = {}
        self._ranks: LowestRank[Metrics] = LowestRank()
        self._is_abandoned = False

    def stop(self, cause: str) -> None:
        self._is_abandoned |= cause == "shutdown"
        super().stop(cause)

    def run(self) -> Ended:
        run_own_part = super().run
        own_part = threading.Thread(target=lambda: self._ends.setdefault(0, run_own_part()), daemon=True)
        own_part.start()
        verdict, since = None, time.monotonic()
        while own_part.is_alive() or (len(self._ends) < len(self._nodes) and not self._is_abandoned):
            pause = min(_POLL_SECONDS + (time.monotonic() - since) / 10, _STATUS_SECONDS)
            if own_part.is_alive():
                own_part.join(pause)
                since = since if own_part.is_alive() else time.monotonic()  # the others are likely to end now too
            else:
                time.sleep(pause)
            if not own_part.is_alive() and 0 not in self._ends:
                raise RuntimeError("the leader's own part of a trial could not be run")
            with suppress(OSError):
                self._hear()
            if not verdict and (verdict := self._verdict()):
                self._leader.call_off([self.start.job])
                super().stop("killed")
        # Its peers may crash before a node that is being evicted has said so.
        if self._is_abandoned or any(end.cause == "shutdown" for end in self._ends.values()):
            return Ended(self.start.job, time.time(), "shutdown")
        for event in self._ranks.release():
            self._emit(event)
        own = self._ends[0]
        end = verdict or self._verdict() or own
        return replace(end, at=time.time(), output=own.output, has_written=own.has_written)

    def _pass_on(self, event: Event) -> None:
        if isinstance(event, Metrics) and not event.is_recovered:
            self._ranks.hear((0,), event.final, event)
        self._emit(event)

    def _hear(self) -> None:
        for rank, event in self._leader.take_events(self.start.job):
            if isinstance(event, Ended):
                self._ends[rank] = event
            elif isinstance(event, Metrics):
                self._ranks.hear((rank,), event.final, event)
            elif isinstance(event, (Declared, ValueQuestion)):  # rank 0 may never ask for that parameter
                self._emit(event)

    def _verdict(self) -> Ended | None:
        ends = list(self._ends.items())
        for rank, end in sorted(ends, key=lambda entry: entry[1].at):
            if end.cause != "exit" or end.exit_code:
                return replace(end, problem=f"{end.problem} on {self._leader.name_of(rank)}")
        for rank, end in ends:
            role, enough = self._nodes[rank].role, self._nodes[rank].enough
            if enough and sum(self._nodes[other].role == role for other, _ in ends) >= enough:
                return end
        return None


def join_node_group(environment: Path, host: Host) -> NodeGroup:
    if len(host.settings.nodes) < 2:
        return NodeGroup(environment, host)
    return (Follower if host.rank else Leader)(environment, host)
