"""What the journal adds up to. Nothing changes it but applying a record."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from nni_airflow.config.declared import Distribution, distribution_of, values_of, widened
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.records import Record, RunStatus, TrialState
from nni_airflow.engine.stored.repeats import combined
from nni_airflow.engine.stored.trial import Attempt, Trial, item_of, search_key, stage_of


@dataclass
class RecordedEnvironment:
    service: str
    by_dispatcher: bool
    opened_at: float
    snapshot: dict[str, Any] | None = None
    is_in_place: bool | None = None
    ready_at: float | None = None
    gpus: list[dict[str, Any]] = field(default_factory=list)
    offset: int = 0
    jobs: dict[str, Trial] = field(default_factory=dict)
    was_used: bool = False
    retired_because: str | None = None


@dataclass
class SearchState:
    generation: int = 0
    """How often it has started over."""
    revision: int = 0
    """Which of the plan's revisions it follows."""
    status: RunStatus = "RUNNING"
    reason: str | None = None
    began: float = 0.0
    ended_at: float | None = None
    """Both on the sweep's own clock."""
    variants: list[r.Variant] = field(default_factory=list)
    has_all_variants: bool = False
    trials: list[Trial] = field(default_factory=list)
    finished: list[Trial] = field(default_factory=list)
    """In the order that they did."""
    finished_sets: list[Trial] = field(default_factory=list)
    """Likewise, the first trial of each parameter set whose repeats have all finished."""
    siblings: list[str] = field(default_factory=list)
    """The searches of other items that it learns from."""
    waiting: dict[int, Trial] = field(default_factory=dict)
    running: dict[int, Trial] = field(default_factory=dict)
    ended: Counter[TrialState] = field(default_factory=Counter)
    recent_failures: list[Trial] = field(default_factory=list)
    """Since the run was last reopened, so that a resumed sweep gets a fresh allowance."""
    is_suggesting: bool = False
    has_news_for_its_tuner: bool = False
    """Whether the suggestion that is under way has missed something that may give the tuner more."""
    is_stalled: bool = False
    limits_when_finished_early: list[Any] | None = None
    """If a user has finished it early, the limits that it was planned with then."""
    added: int = 0
    """How many of its trials users have added, on top of its budget."""
    amendments: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    space_since: int = 0
    """The first trial that was suggested in today's search space."""
    declared: dict[str, Distribution] = field(default_factory=dict)
    """For each parameter that its Optuna objective has asked for, a distribution that holds all of its ranges."""

    def note_news(self) -> None:
        self.is_stalled, self.has_news_for_its_tuner = False, self.is_suggesting

    def folder(self, name: str) -> str:
        return f"{name}.{self.generation}" if self.generation else name


class State:
    def __init__(self) -> None:
        self.epoch = 0
        self.elapsed = 0.0
        self.status: RunStatus = "RUNNING"
        self.reason: str | None = None
        self.searches: dict[str, SearchState] = defaultdict(SearchState)
        """By key."""
        self.running = 0
        """How many trials of all searches run."""
        self.set_aside: list[Trial] = []
        """The trials of searches that have started over."""
        self.decisions: dict[str, dict[str, Any]] = {}
        """How each item's contest has ended. Without items, the key is empty."""
        self.environments: dict[str, RecordedEnvironment] = {}
        """Those that may still be alive."""
        self.closed_environments: dict[str, RecordedEnvironment] = {}
        self.requests: dict[str, r.Steered] = {}
        self.canceled_by: str | None = None
        """Until the run has ended."""
        self.amendments: dict[str, tuple[Any, Any]] = {}
        self.waiting_for: str | None = None
        self.heard_at = 0.0
        """When a dispatcher last committed."""
        self.torn_batches = 0
        self.has_trials = False
        self._deferred_at: float | None = None

    def all_trials(self) -> list[Trial]:
        return [*self.set_aside, *(trial for search in self.searches.values() for trial in search.trials)]

    def searches_of(self, stage: str) -> list[SearchState]:
        """For all items."""
        return [search for key, search in self.searches.items() if stage_of(key) == stage]

    def upstream_of(self, search: str, variant: r.Variant) -> dict[str, Trial]:
        """By stage, the trials that a variant of that search builds on."""
        numbers = variant["upstream"].items()
        return {stage: self.searches[search_key(stage, item_of(search))].trials[number] for stage, number in numbers}

    def knows(self, environment: str) -> bool:
        return environment in self.environments or environment in self.closed_environments

    def trials_on_gpu(self, service: str, gpu: int) -> list[Trial]:
        """The trials on one GPU of a machine."""
        environments = (environment for environment in self.environments.values() if environment.service == service)
        return [trial for e in environments for trial in e.jobs.values() if gpu in (trial.current.gpus or ())]

    @property
    def is_deferred(self) -> bool:
        return self._deferred_at is not None

    def apply(self, record: Record) -> None:
        match record:
            case r.Suggested() | r.Reopened() | r.Collected():
                self._open_or_collect(record, self.searches[record.search])
            case r.TrialRecord():
                self._apply_to_trial(record, self.searches[record.search])
            case r.Elapsed():
                self.elapsed, self.heard_at = record.seconds, record.at
            case r.EventsConsumed():
                self.environments[record.environment].offset = record.offset
            case r.EnvironmentRecord():
                self._apply_to_environment(record)
            case r.SearchRecord():
                self._apply_to_search(record, self.searches[record.search])
            case _:
                self._apply_to_run(record)

    def _apply_to_run(self, record: Record) -> None:
        match record:
            case r.TookOver():
                self._take_over(record.at, record.torn)
            case r.Deferred():
                self._deferred_at = record.at
            case r.Waiting():
                self.waiting_for = record.reason
            case r.Steered():
                self.requests[record.id] = record
                if record.action == "cancel" and not record.refusal:
                    self.canceled_by = record.by
            case r.Amended(search=None):
                self.amendments[record.key] = record.was, record.value
            case r.Amended(search=str(name)):
                search = self.searches[name]
                search.amendments[record.key] = record.was, record.value
                if record.key == "search_space":
                    search.space_since = len(search.trials)
                    search.note_news()
            case r.Decided():
                self.decisions[record.item] = record.champion
            case r.Concluded():
                self.status, self.reason = record.status, record.reason
                self.waiting_for = self.canceled_by = None

    def _apply_to_environment(self, record: r.EnvironmentRecord) -> None:
        match record:
            case r.EnvironmentOpened():
                opened = RecordedEnvironment(
                    record.service, record.by_dispatcher, record.at, record.snapshot, record.is_in_place
                )
                self.environments[record.environment] = opened
            case r.EnvironmentReady():
                self.environments[record.environment].ready_at = record.at
            case r.GpusSeen():
                self.environments[record.environment].gpus = record.gpus
            case r.EnvironmentRetired():
                self.environments[record.environment].retired_because = record.reason
            case r.EnvironmentClosed():
                self.closed_environments[record.environment] = self.environments.pop(record.environment)

    def _take_over(self, at: float, torn: int) -> None:
        self.epoch, self.heard_at = self.epoch + 1 + torn, at  # a torn batch may have been a takeover
        self.torn_batches += torn
        for environment in self.environments.values() if torn else ():
            environment.retired_because = "it may have commands that a torn batch of the journal held"
        if self._deferred_at is not None:
            self.elapsed += max(at - self._deferred_at, 0)
            self._deferred_at = None
        if self.status != "RUNNING":
            self.status, self.reason = "RUNNING", None
            for search in self.searches.values():
                search.began += self.elapsed - (search.ended_at or self.elapsed)  # later searches' time is not its own
                search.ended_at = None
                search.recent_failures.clear()
                search.status, search.reason = "RUNNING", None

    def _open_or_collect(self, record: r.TrialRecord, search: SearchState) -> None:
        match record:
            case r.Suggested():
                self._add_trials(record, search)
            case r.Reopened():
                trial = search.trials[record.number]
                trial.has_been_built_on |= trial.has_survived
                search.ended[trial.state] -= 1
                search.finished.remove(trial)
                search.recent_failures.clear()
                if trial.outcome:
                    search.finished_sets.remove(trial.parameter_set[0])
                for one in trial.parameter_set:
                    one.outcome = None
                trial.state, trial.result, trial.collected, trial.reruns = "WAITING", None, None, Counter()
                self._enqueue(trial, search)
            case r.Collected():
                search.trials[record.number].collected = record

    def _add_trials(self, record: r.Suggested, search: SearchState) -> None:
        variant = search.variants[record.variant]
        upstream = self.upstream_of(record.search, variant)
        search.began = search.began if search.trials else record.elapsed
        trials = []
        for number in range(record.number, record.number + record.repeats):
            name = f"{number}.{self.torn_batches}" if self.torn_batches else str(number)
            trials.append(
                trial := Trial(record.search, number, record.parameters, variant, upstream, record.added_by, name)
            )
            trial.repeats = trials if record.repeats > 1 else ()
            if isinstance(record.memo, dict):
                trial.proposals = record.memo.get("proposals", {})
            self._enqueue(trial, search)
        search.trials += trials
        search.is_suggesting = False
        search.added += len(trials) * (record.added_by is not None)
        self.has_trials = True

    def _apply_to_search(self, record: r.SearchRecord, search: SearchState) -> None:
        match record:
            case r.Finishing():
                search.limits_when_finished_early = record.limits
            case r.WarmStarted():
                search.siblings = record.siblings
            case r.Suggesting():
                search.is_suggesting, search.has_news_for_its_tuner = True, False
            case r.TunerStalled():
                search.is_stalled = not (search.is_suggesting and search.has_news_for_its_tuner)
                search.is_suggesting = False
            case r.Offered():
                search.variants += record.variants
                search.has_all_variants = record.is_final
                search.note_news()
            case r.SearchEnded():
                search.status, search.reason, search.ended_at = record.status, record.reason, self.elapsed
            case r.SearchRestarted():
                self.set_aside += search.trials
                self.running -= len(search.running)
                self.searches[record.search] = SearchState(search.generation + bool(search.trials), record.revision)
                self.decisions.pop(item_of(record.search), None)

    def _enqueue(self, trial: Trial, search: SearchState) -> None:
        search.waiting[trial.number] = trial
        search.status, search.reason = "RUNNING", None
        self.decisions.pop(item_of(trial.search), None)

    def _apply_to_trial(self, record: r.TrialRecord, search: SearchState) -> None:
        trial = search.trials[record.number]
        assert not trial.result, f"trial {trial.number} has its result, which never changes"
        match record:
            case r.Measured():
                trial.current.intermediates += record.values
                trial.current.inherited += len(record.values) * record.is_inherited
            case r.Assigned():
                self._assign(trial, record, search)
            case r.DequeueRequested():
                trial.current.is_dequeued = True
            case r.Began():
                trial.current.started = record.at
            case r.Declared():
                self._declare(trial, record, search)
            case r.Annotated():
                trial.current.attributes |= record.attributes
            case r.ReportedFinal():
                trial.current.final = record
            case r.RefusedParameters():
                trial.current.refused_phase = record.phase
                trial.current.was_refused_after_result = trial.current.final is not None
            case r.StopRequested():
                trial.current.stop_reason, trial.current.stop_state = record.reason, record.state
            case r.Requeued():
                self._unassign(trial, search, "WAITING", record.reason)
                trial.reruns[record.cause] += 1
                trial.current.keeps_curve = record.keeps_curve
                search.waiting[trial.number] = trial
            case r.Finished():
                self._finish(trial, record, search)

    def _finish(self, trial: Trial, record: r.Finished, search: SearchState) -> None:
        self._unassign(trial, search, record.state, record.reason)
        trial.result, trial.proposals = record, {}
        search.finished.append(trial)
        search.ended[record.state] += 1
        search.note_news()
        if record.state == "FAILED":
            search.recent_failures.append(trial)
        if len(results := [one.result for one in trial.parameter_set if one.result]) == len(trial.parameter_set):
            outcome = combined(results)
            for one in trial.parameter_set:
                one.outcome = outcome
            search.finished_sets.append(trial.parameter_set[0])

    def _declare(self, trial: Trial, record: r.Declared, search: SearchState) -> None:
        trial.current.declared |= record.parameters
        trial.given = (trial.given or trial.parameters) | values_of(record.parameters)
        trial.parameters = values_of(trial.current.declared)
        for name, declaration in record.parameters.items():
            search.declared[name] = widened(search.declared.get(name), distribution_of(declaration))

    def _assign(self, trial: Trial, record: r.Assigned, search: SearchState) -> None:
        environment = self.environments[record.environment]
        earlier = trial.attempt
        trial.attempt = Attempt(
            environment.service, record.environment, record.job, record.gpus, record.folder, record.phase, record.code
        )
        trial.attempt.is_in_place, trial.attempt.is_sent_ahead = environment.is_in_place, record.is_sent_ahead
        if earlier:
            trial.attempt.follow(earlier)
        trial.attempts += 1
        trial.state, trial.reason = "RUNNING", None
        search.running[trial.number] = search.waiting.pop(trial.number)
        for gpu in record.gpus or ():
            for neighbour in self.trials_on_gpu(environment.service, gpu):
                neighbour.current.shared_a_gpu = trial.attempt.shared_a_gpu = True
        environment.jobs[record.job] = trial
        environment.was_used = True
        self.running += 1

    def _unassign(self, trial: Trial, search: SearchState, state: TrialState, reason: str | None) -> None:
        if not search.waiting.pop(trial.number, None):
            self.running -= 1
            del search.running[trial.number]
            del self.environments[trial.current.environment].jobs[trial.current.job]
        trial.state, trial.reason = state, reason
