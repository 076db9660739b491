"""One search as a dispatcher drives it: what it builds on, what it may start, and when it is over."""

import itertools
import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from nni_airflow.config.declared import Distribution
from nni_airflow.config.pipeline import Stage, contest_rounds
from nni_airflow.config.sweep import MAX_CONCURRENCY
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.reading.wording import first_few
from nni_airflow.engine.searches.algorithms import Algorithms
from nni_airflow.engine.searches.context import SearchContext
from nni_airflow.engine.searches.rules import Verdict, failure_limit_verdict, final_verdict
from nni_airflow.engine.searches.stopping import Situation, Tally, cannot_pay_for, rule_that_holds
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import amended_stage, budget_of, limits_of
from nni_airflow.engine.stored.state import SearchState
from nni_airflow.engine.stored.trial import Lineage, Trial, item_of

log = logging.getLogger(__name__)

MAX_VARIANTS = 100_000


class Join:
    """Parents' trials multiply, but only where they agree on common ancestors. It takes them one by one."""

    def __init__(self, parents: Mapping[str, Stage]) -> None:
        stages = {name: stage.ancestors | {name} for name, stage in parents.items()}
        # For a trial of each parent: the other parents in turn, each with the stages on which it must agree by then.
        self._routes: dict[str, list[tuple[str, tuple[str, ...]]]] = {name: [] for name in parents}
        for name, route in self._routes.items():
            known, others = set(stages[name]), [other for other in parents if other != name]
            while others:
                others.remove(other := max(others, key=lambda other: len(known & stages[other])))
                route.append((other, tuple(sorted(known & stages[other]))))
                known |= stages[other]
        steps = {step for route in self._routes.values() for step in route}
        self._indexes: dict[tuple[str, tuple[str, ...]], dict[tuple[int, ...], list[Lineage]]] = {
            step: defaultdict(list) for step in steps
        }

    def add(self, trial: Trial) -> Iterator[Lineage]:
        """The variants that `trial` completes."""
        own = trial.lineage | {trial.stage: trial.number}
        for (parent, common), index in self._indexes.items():
            if parent == trial.stage:
                index[tuple(own[name] for name in common)].append(own)
        return self._extend(own, self._routes[trial.stage])

    def _extend(self, partial: Lineage, route: list[tuple[str, tuple[str, ...]]]) -> Iterator[Lineage]:
        if not route:
            yield dict(sorted(partial.items()))
            return
        for other in self._indexes[route[0]].get(tuple(partial[name] for name in route[0][1]), ()):
            yield from self._extend(partial | other, route[1:])


class Search:
    """It joins its parents' surviving trials into *variants*, journals those, and has its tuner suggest trials on them.

    It is *open* once this dispatcher has worked the variants out again, and has found that the journal's are the same.
    A subclass may change `can_build_on`, `new_variants`, `early_verdict` and `conclude`, which `advance` calls.
    """

    def __init__(self, context: SearchContext, key: str, parents: list["Search"]) -> None:
        self.key, self.parents = key, parents
        self.descendants: list[Search] = []
        self.run = context.run.for_item(item_of(key))
        self._context, self._state, self._record = context, context.state, context.record
        self._planned = self.stage = context.run.searches[key]
        self._reset()

    def _reset(self) -> None:
        """Drops all that it holds beside the journal."""
        self.take_amendments()
        self.algorithms = Algorithms(self._context, self.key)
        self.reconsider()

    def reconsider(self) -> None:
        """Makes it work out its variants and its end again, as a new dispatcher would, since a result is undone."""
        self._withdrawn: set[int] = set()
        """The waiting trials that are no longer wanted."""
        self.verdict: Verdict | None = None
        self._tally = Tally()
        self.is_open = False
        self._has_all_variants = False
        self._join = Join({parent.stage.name: parent.stage for parent in self.parents})
        self._taken = dict.fromkeys(self.parents, 0)

    def take_amendments(self) -> None:
        self.stage = amended_stage(self._planned, self._state, self.run.item)

    @property
    def progress(self) -> SearchState:
        return self._state.searches[self.key]

    @property
    def budget(self) -> float:
        return budget_of(self.stage, self.progress, len(self.progress.variants))

    def trials_to_come(self, elapsed: float) -> float:
        """How many more the tuner may be asked for, as things stand."""
        progress = self.progress
        if not self.is_open or self.verdict or self.algorithms.failure:
            return 0
        # A tuner that has nothing may have more after the next result.
        if self._was_finished_by_a_user or progress.is_stalled or rule_that_holds(self._situation(elapsed)):
            return 0
        return max(self.budget - len(progress.trials), 0)

    @property
    def next_trial(self) -> Trial | None:
        """The one that gets its next slot. If there is none, the tuner is asked."""
        waiting = self.progress.waiting if self.is_open else {}
        return next((trial for number, trial in waiting.items() if number not in self._withdrawn), None)

    @property
    def awaits_its_tuner(self) -> bool:
        return self.algorithms.is_at_work and not self.next_trial

    def demand(self, elapsed: float) -> int:
        """How many of its trials could be running now, given the slots."""
        waiting = 0 if self.verdict or not self.is_open else len(self.progress.waiting) - len(self._withdrawn)
        unfinished = len(self.progress.running) + waiting + self.trials_to_come(elapsed)
        return int(min(MAX_CONCURRENCY, unfinished))

    def suggest(self, elapsed: float, wait: float = math.inf) -> bool:
        """Asks the tuner for a trial, and records it as waiting, with its repeats. False if there is none for now.

        A tuner that needs more than `wait` seconds goes on in the background, and a later call records its suggestion.
        """
        return bool(self.trials_to_come(elapsed)) and self._ask(elapsed, wait)

    def await_tuner(self, elapsed: float) -> None:
        """Records the suggestion that is under way, if any. That must come before other uses of the tuner."""
        if self.progress.is_suggesting and not self.verdict:
            self._ask(elapsed, math.inf)

    def answer(self, trial: Trial, name: str, distribution: Distribution, elapsed: float) -> list[Any]:
        """As `Tuning.answer`."""
        self.await_tuner(elapsed)
        return [] if self.progress.is_suggesting else self.algorithms.tuning.answer(trial, name, distribution)

    def objection_to(self, search_space: Any, elapsed: float) -> str | None:
        """As `Tuning.objection_to`."""
        if self.verdict or self.stage.sweep.algorithm.is_built_in:
            return None
        self.await_tuner(elapsed)
        return self.algorithms.tuning.objection_to(search_space)

    def advance(self, elapsed: float) -> None:
        """Takes in what its parents have come to, and ends it if it is over."""
        if self.verdict:
            return
        self.verdict = self.early_verdict() or self._take_variants()
        self._withdraw(elapsed)
        if not self.verdict and self._has_all_variants and not self.demand(elapsed):
            self.verdict = self.early_verdict() or self.conclude()  # an algorithm may have failed as it was made
        if self.verdict and self.verdict != (self.progress.status, self.progress.reason):
            self._record(r.SearchEnded(self.key, *self.verdict))
        if self.verdict and not self.progress.running:
            self.algorithms.release()

    def survivors(self, start: int = 0) -> list[Trial]:
        """The trials that later stages may build on, from the `start`th to finish."""
        if count := self.stage.sweep.reduce:
            return ranked(self.progress.trials, self.stage.sweep)[:count] if not start else []
        return [trial for trial in self.progress.finished_sets[start:] if trial.has_survived]

    def start_over(self, reason: str) -> bool:
        """Sets aside its trials, and those of all that build on it. While any of them run, it only returns False."""
        searches = [self, *self.descendants]
        if any(search.progress.running for search in searches):
            return False
        log.warning("The stage %s starts over, because %s.", self.key, reason)
        for search in searches:
            self._record(r.SearchRestarted(search.key, search.progress.revision, reason))
            search.algorithms.release()
            search._reset()
        return True

    def early_verdict(self) -> Verdict | None:
        """Its end, if that has come before its trials have all run."""
        for parent in self.parents:
            if parent.verdict and parent.verdict.status != "SUCCEEDED":
                return Verdict("CANCELED", f"It needs the stage {parent.stage.name}, which did not succeed.")
        self._tally.catch_up(self.progress, self.stage.sweep)
        if problem := self.algorithms.failure or self._tally.problem:
            return Verdict("FAILED", problem)
        return failure_limit_verdict(self.progress, self.stage.sweep)

    def conclude(self) -> Verdict | None:
        """Called once it has nothing left to run. Returns its end, or None if it is to go on after all."""
        # A later shortfall is only the mean's error, and no reason to waste what has been spent.
        contest = 2 * contest_rounds(self.stage.sweep) if self.run.contest_size_after(self.stage.name) else 0
        if contest and len(self.progress.finished_sets) == 1 and cannot_pay_for(self._situation(0), contest):
            fix = "Raise it, or lower champion.repeats."
            return Verdict("FAILED", f"stop.total does not pay for the contest's {contest} trials. {fix}")
        if self.progress.variants:
            return final_verdict(self.progress, self.stage)
        passed = (f"{p.stage.name} passed on {_list(p.survivors())}" for p in self.parents)
        return Verdict(
            "FAILED",
            f"It has nothing to run on: {'; '.join(passed)}. No combination of these has the same ancestors. "
            "Raise reduce, or reduce only one branch.",
        )

    def _ask(self, elapsed: float, wait: float) -> bool:
        if not self.algorithms.tuning.ask(wait):
            if not self.progress.is_suggesting:
                self._record(r.Suggesting(self.key))
            return False
        if suggestion := self.algorithms.tuning.take_suggestion():
            found = suggestion.parameters, suggestion.memo, suggestion.variant
            number = len(self.progress.trials)
            self._record(r.Suggested(self.key, number, *found, round(elapsed, 3), repeats=self.stage.repeats))
        elif not self.algorithms.failure:
            self._record(r.TunerStalled(self.key))
        return suggestion is not None

    def _withdraw(self, elapsed: float) -> None:
        """Takes back the parameter sets that have not begun, and would not be suggested now. They may yet be wanted."""
        progress, self._withdrawn = self.progress, set()
        if not progress.waiting and not progress.running:
            return
        first = self._first_unwanted(elapsed)
        for trial in [*progress.running.values(), *progress.waiting.values()] if first < len(progress.trials) else ():
            has_begun = any(one.result or (one.attempts and not one.is_queued) for one in trial.parameter_set)
            if trial.number >= first and not (has_begun or trial.added_by):
                if trial.state == "WAITING":
                    self._withdrawn.add(trial.number)
                elif not trial.current.is_dequeued:
                    self._record(r.DequeueRequested(self.key, trial.number))

    def _first_unwanted(self, elapsed: float) -> float:
        """The number from which on the tuner's trials are beyond a stop rule or the budget."""
        # `total` has counted those that wait, and holds because of them.
        if (
            self.verdict
            or self._was_finished_by_a_user
            or rule_that_holds(self._situation(elapsed)) not in (None, "total")
        ):
            return 0
        if (budget := self.budget) >= len(self.progress.trials):
            return math.inf
        own = [trial.number for trial in self.progress.trials if not trial.added_by]
        return own[int(budget) - self.progress.added]

    @property
    def _was_finished_by_a_user(self) -> bool:
        return self.progress.limits_when_finished_early == limits_of(self._planned)

    def _situation(self, elapsed: float) -> Situation:
        reserved = self.run.contest_size_after(self.stage.name)
        return Situation(self.progress, self.stage.sweep, elapsed, self._tally, reserved)

    def _take_variants(self) -> Verdict | None:
        if self._has_all_variants or not all(map(self.can_build_on, self.parents)):
            return None
        is_final = all(parent.verdict for parent in self.parents)
        new = list(itertools.islice(self.new_variants(), MAX_VARIANTS + 1))
        if len(new) + (len(self.progress.variants) if self.is_open else 0) > MAX_VARIANTS:
            return Verdict("FAILED", f"It has more than {MAX_VARIANTS:,} upstream variants. Use reduce before it.")
        if not self.is_open:
            known, wanted = set(map(_identity, self.progress.variants)), set(map(_identity, new))
            if known - wanted or (known and wanted - known and not self.stage.is_exhaustive):
                has_restarted = self.start_over("what it builds on has changed")
                self._join, self._taken = (
                    Join({p.stage.name: p.stage for p in self.parents}),
                    dict.fromkeys(self.parents, 0),
                )
                return self._take_variants() if has_restarted else None
            new = [variant for variant in new if _identity(variant) not in known]
        if new or is_final != self.progress.has_all_variants:
            self._record(r.Offered(self.key, new, is_final))
        self.is_open, self._has_all_variants = True, is_final
        return None

    def can_build_on(self, parent: "Search") -> bool:
        """Whether to take that parent's trials now. A search that runs every variant need not wait for the slowest."""
        sweep = self.stage.sweep
        can_stream = self.stage.is_exhaustive and not (sweep.max_trial_number or sweep.stop_on_failure)
        unfinished = itertools.chain(parent.progress.running.values(), parent.progress.waiting.values())
        can_stream = can_stream and (self.is_open or not any(trial.has_been_built_on for trial in unfinished))
        return bool(parent.verdict or (can_stream and parent.is_open and not parent.stage.sweep.reduce))

    def new_variants(self) -> Iterator[r.Variant]:
        """Those that its parents' trials have given since the last call."""
        if not self.parents:
            yield {"upstream": {}}
        for parent in self.parents:
            survivors, self._taken[parent] = parent.survivors(self._taken[parent]), len(parent.progress.finished_sets)
            for trial in survivors:
                yield from ({"upstream": lineage} for lineage in self._join.add(trial))


def _identity(variant: r.Variant) -> str:
    return json.dumps(variant, sort_keys=True)


def _list(trials: list[Trial]) -> str:
    def describe(trial: Trial) -> str:
        origins = ", ".join(f"{name} {ancestor.number}" for name, ancestor in trial.upstream.items())
        return f"trial {trial.number}" + (f" (from {origins})" if origins else "")

    return first_few([describe(trial) for trial in trials])
