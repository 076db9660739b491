"""What the journal adds up to. Nothing changes it but applying a record."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from nni_airflow.engine import records as r
from nni_airflow.engine.records import Record, RerunCause, RunStatus, TrialState


@dataclass
class Attempt:
    """One go at a trial."""

    service: str
    environment: str
    job: str
    gpus: list[int] | None
    folder: str
    phase: int
    started: float | None = None
    intermediates: list[Any] = field(default_factory=list)
    final: r.ReportedFinal | None = None
    refused_phase: int = 0
    was_dismissed: bool = False
    """Whether it asked for more after its final result, and there was no more."""
    stop_reason: str | None = None
    shared_a_gpu: bool = False


@dataclass
class Trial:
    stage: str
    number: int
    parameters: Any
    state: TrialState = "WAITING"
    attempts: int = 0
    attempt: Attempt | None = None
    """The latest."""
    reruns: Counter[RerunCause] = field(default_factory=Counter)
    reason: str | None = None
    result: r.Finished | None = None
    collected: r.Collected | None = None

    @property
    def values(self) -> list[float] | None:
        return self.result.values if self.result else None

    @property
    def current(self) -> Attempt:
        assert self.attempt
        return self.attempt


@dataclass
class Environment:
    service: str
    by_dispatcher: bool
    offset: int = 0
    jobs: dict[str, Trial] = field(default_factory=dict)
    was_used: bool = False
    retired_because: str | None = None


@dataclass
class Stage:
    trials: list[Trial] = field(default_factory=list)
    waiting: dict[int, Trial] = field(default_factory=dict)
    running: dict[int, Trial] = field(default_factory=dict)
    ended: Counter[TrialState] = field(default_factory=Counter)
    recent_failures: list[Trial] = field(default_factory=list)
    """Since the run was last reopened, so that a resumed sweep gets a fresh allowance."""
    is_stalled: bool = False


class State:
    def __init__(self) -> None:
        self.epoch = 0
        self.elapsed = 0.0
        self.status: RunStatus = "RUNNING"
        self.reason: str | None = None
        self.stages: dict[str, Stage] = defaultdict(Stage)
        self.environments: dict[str, Environment] = {}
        """Those that may still be alive."""
        self.closed_environments: set[str] = set()
        self._paused_at: float | None = None

    def knows(self, environment: str) -> bool:
        return environment in self.environments or environment in self.closed_environments

    def tenants(self, service: str, gpu: int) -> list[Trial]:
        """The trials on one card of a machine."""
        environments = (environment for environment in self.environments.values() if environment.service == service)
        return [trial for e in environments for trial in e.jobs.values() if gpu in (trial.current.gpus or ())]

    def apply(self, record: Record) -> None:
        match record:
            case r.Collected():
                self.stages[record.stage].trials[record.number].collected = record
            case r.TrialRecord():
                self._apply_to_trial(record, self.stages[record.stage])
            case r.Elapsed():
                self.elapsed = record.seconds
            case r.EventsConsumed():
                self.environments[record.environment].offset = record.offset
            case r.EnvironmentOpened():
                self.environments[record.environment] = Environment(record.service, record.by_dispatcher)
            case r.EnvironmentRetired():
                self.environments[record.environment].retired_because = record.reason
            case r.EnvironmentClosed():
                del self.environments[record.environment]
                self.closed_environments.add(record.environment)
            case r.TunerStalled():
                self.stages[record.stage].is_stalled = True
            case r.TookOver():
                self._take_over(record.at)
            case r.Paused():
                self._paused_at = record.at
            case r.Concluded():
                self.status, self.reason = record.status, record.reason

    def _take_over(self, at: float) -> None:
        self.epoch += 1
        if self._paused_at is not None:
            self.elapsed += max(at - self._paused_at, 0)
            self._paused_at = None
        if self.status != "RUNNING":
            self.status, self.reason = "RUNNING", None
            for stage in self.stages.values():
                stage.recent_failures.clear()

    def _apply_to_trial(self, record: r.TrialRecord, stage: Stage) -> None:
        if isinstance(record, r.Suggested):
            stage.trials.append(Trial(record.stage, record.number, record.parameters))
            stage.waiting[record.number] = stage.trials[record.number]
            return
        trial = stage.trials[record.number]
        assert not trial.result, f"trial {trial.number} has its result, which never changes"
        match record:
            case r.Measured():
                trial.current.intermediates += record.values
            case r.Assigned():
                self._assign(trial, record, stage)
            case r.Began():
                trial.current.started = record.at
            case r.ReportedFinal():
                trial.current.final = record
            case r.RefusedParameters():
                trial.current.refused_phase = record.phase
                trial.current.was_dismissed = trial.current.final is not None
            case r.StopRequested():
                trial.current.stop_reason = record.reason
            case r.Requeued():
                self._unassign(trial, stage, "WAITING", record.reason)
                trial.reruns[record.cause] += 1
                stage.waiting[trial.number] = trial
            case r.Finished():
                self._unassign(trial, stage, record.state, record.reason)
                trial.result = record
                stage.ended[record.state] += 1
                stage.is_stalled = False
                if record.state == "FAILED":
                    stage.recent_failures.append(trial)

    def _assign(self, trial: Trial, record: r.Assigned, stage: Stage) -> None:
        environment = self.environments[record.environment]
        trial.attempt = Attempt(
            environment.service, record.environment, record.job, record.gpus, record.folder, record.phase
        )
        trial.attempts += 1
        trial.state, trial.reason = "RUNNING", None
        stage.running[trial.number] = stage.waiting.pop(trial.number)
        for gpu in record.gpus or ():
            for neighbour in self.tenants(environment.service, gpu):
                neighbour.current.shared_a_gpu = trial.attempt.shared_a_gpu = True
        environment.jobs[record.job] = trial
        environment.was_used = True

    def _unassign(self, trial: Trial, stage: Stage, state: TrialState, reason: str | None) -> None:
        del stage.running[trial.number]
        del self.environments[trial.current.environment].jobs[trial.current.job]
        trial.state, trial.reason = state, reason
