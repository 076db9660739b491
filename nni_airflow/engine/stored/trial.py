"""A trial, as far as the journal knows it."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nni_airflow.config.declared import Declaration
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.records import RerunCause, TrialState
from nni_airflow.runner.messages import TRIAL_OUTPUT

Lineage = dict[str, int]
"""A trial's number in each ancestor stage."""


def search_key(stage: str, item: str = "") -> str:
    """A *search* is one tuner with its trials. A stage has one for each item that it runs on, or else just one."""
    return f"{stage}@{item}" if item else stage


def stage_of(search: str) -> str:
    return search.partition("@")[0]


def item_of(search: str) -> str:
    """The searches of one item build on each other, and on no other item's."""
    return search.partition("@")[2]


@dataclass
class Attempt:
    """One go at a trial."""

    service: str
    environment: str
    job: str
    gpus: list[int] | None
    folder: str
    phase: int
    code: str
    is_in_place: bool | None = None
    is_sent_ahead: bool = False
    is_dequeued: bool = False
    """Whether the runner has been asked not to begin it."""
    started: float | None = None
    intermediates: list[Any] = field(default_factory=list)
    inherited: int = 0
    """How many of those are from earlier attempts."""
    declared: dict[str, Declaration] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    """Both from its Optuna objective."""
    final: r.ReportedFinal | None = None
    refused_phase: int = 0
    was_refused_after_result: bool = False
    """Whether it asked for more after its final result, and there was no more."""
    stop_reason: str | None = None
    stop_state: TrialState = "EARLY_STOPPED"
    shared_a_gpu: bool = False
    keeps_curve: bool = False
    predecessor: list[str] | None = None
    """The environment and the job of the attempt whose curve it continues, if that job ran no other trial."""

    def follow(self, earlier: "Attempt") -> None:
        if earlier.keeps_curve:
            self.predecessor = None if earlier.phase else [earlier.environment, earlier.job]
            self.intermediates, self.inherited = earlier.intermediates, len(earlier.intermediates)

    @property
    def is_catching_up(self) -> bool:
        return 0 < self.inherited == len(self.intermediates)


@dataclass(eq=False)
class Trial:
    search: str
    """The key of the search that it belongs to."""
    number: int
    parameters: Any
    variant: r.Variant
    upstream: dict[str, "Trial"]
    """Its ancestors, by stage."""
    added_by: str | None
    name: str
    """Names its folder and its jobs. That is its number, unless a trial that a torn batch held may have had it."""
    state: TrialState = "WAITING"
    attempts: int = 0
    attempt: Attempt | None = None
    """The latest."""
    reruns: Counter[RerunCause] = field(default_factory=Counter)
    reason: str | None = None
    result: r.Finished | None = None
    """Its own."""
    outcome: r.Finished | None = None
    """That of its parameter set, once all the repeats have ended. Without repeats, it is `result`."""
    repeats: Sequence["Trial"] = ()
    """If there are several, all the trials of its parameter set. The first stands for the set."""
    has_been_built_on: bool = False
    """Whether later stages may have variants on an earlier result of it."""
    collected: r.Collected | None = None
    proposals: dict[str, Declaration] = field(default_factory=dict)
    """The tuner's values for what its Optuna objective may ask for. They are dropped when it ends."""
    given: dict[str, Any] = field(default_factory=dict)
    """Once its objective has declared its `parameters`: what it was suggested with, and what any attempt has used."""

    @cached_property
    def stage(self) -> str:
        return stage_of(self.search)

    @property
    def parameter_set(self) -> Sequence["Trial"]:
        return self.repeats or [self]

    @property
    def repeat(self) -> int:
        return self.number - self.parameter_set[0].number

    @property
    def values(self) -> list[float] | None:
        """The scores of its parameter set, one for each objective."""
        return self.outcome.values if self.outcome else None

    @property
    def value(self) -> float | None:
        return self.values[0] if self.values else None

    @property
    def own_value(self) -> float | None:
        return self.result.values[0] if self.result and self.result.values else None

    @property
    def spread(self) -> float | None:
        """The standard deviation of its repeats' scores."""
        return statistics.stdev(one.own_value or 0 for one in self.repeats) if self.repeats and self.values else None

    @property
    def has_survived(self) -> bool:
        """Whether it stands for a set that ended in order and meets the constraints, and so can win and be built on."""
        outcome = self.outcome
        is_orderly = outcome and (outcome.state == "SUCCEEDED" or (outcome.values and not outcome.was_killed))
        return bool(is_orderly and not self.violation and not self.repeat)

    @property
    def violation(self) -> float:
        """By how much its parameter set breaks the constraints, in all. 0 if it meets them."""
        return sum(max(excess, 0) for excess in self.outcome.excess) if self.outcome and self.outcome.excess else 0

    @property
    def is_queued(self) -> bool:
        """Whether it was sent ahead to wait at a runner, and has not begun."""
        return bool(self.attempt and self.attempt.is_sent_ahead and self.attempt.started is None)

    @property
    def lineage(self) -> Lineage:
        return {name: ancestor.number for name, ancestor in self.upstream.items()}

    @property
    def heritage(self) -> dict[str, Any]:
        """The parameters of its ancestors, by stage. Unlike their numbers, these mean the same in another run."""
        return {name: ancestor.parameters for name, ancestor in self.upstream.items()}

    @property
    def output_folder(self) -> str:
        return (self.result and self.result.output) or f"{self.current.folder}/{TRIAL_OUTPUT}"

    @property
    def has_written(self) -> bool:
        """Whether it has left files in its working folder."""
        return bool(self.result and self.result.has_written)

    @property
    def current(self) -> Attempt:
        assert self.attempt
        return self.attempt
