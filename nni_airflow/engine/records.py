"""The entries of the journal. Their names and fields are the stored format: add to them, never rename."""

from dataclasses import dataclass
from typing import Any, Literal

from nni_airflow.runner.codec import Codec

TrialState = Literal["WAITING", "RUNNING", "SUCCEEDED", "FAILED", "EARLY_STOPPED", "CANCELED"]
RunStatus = Literal["RUNNING", "SUCCEEDED", "FAILED", "CANCELED"]
RerunCause = Literal["failure", "loss", "memory", "interruption", "declined"]
Variant = dict[str, Any]
"""What a trial builds on. Its `upstream` has a trial's number for each ancestor stage."""


@dataclass
class TookOver:
    """A new dispatcher, and a new epoch. Those before it can commit nothing more."""

    at: float


@dataclass
class Elapsed:
    """The sweep's running time so far, which `maxExperimentDuration` limits."""

    seconds: float


@dataclass
class Paused:
    """The dispatcher left its trials running, and a trigger watches them."""

    at: float


@dataclass
class Concluded:
    status: RunStatus
    reason: str | None


@dataclass
class EnvironmentOpened:
    environment: str
    service: str
    by_dispatcher: bool


@dataclass
class EventsConsumed:
    """Committed with what the events led to, so that none is acted on twice."""

    environment: str
    offset: int


@dataclass
class EnvironmentRetired:
    """It takes no more trials, and is being stopped."""

    environment: str
    reason: str


@dataclass
class EnvironmentClosed:
    environment: str


@dataclass
class Offered:
    """More variants for a stage to run on."""

    stage: str
    variants: list[Variant]
    is_final: bool


@dataclass
class StageEnded:
    stage: str
    status: RunStatus
    reason: str | None


@dataclass
class StageRestarted:
    """Its trials so far are set aside, and numbers count from 0 again."""

    stage: str
    revision: int
    reason: str


@dataclass
class Decided:
    """The summary's `champion`."""

    champion: dict[str, Any]


@dataclass
class TunerStalled:
    """The tuner was asked, and had nothing."""

    stage: str


@dataclass
class TrialRecord:
    stage: str
    number: int


@dataclass
class Suggested(TrialRecord):
    parameters: Any
    memo: Any
    variant: int
    elapsed: float


@dataclass
class Assigned(TrialRecord):
    environment: str
    job: str
    gpus: list[int] | None
    folder: str
    phase: int
    """Above 0 for a trial that goes on in the process of an earlier one."""
    code: str


@dataclass
class Began(TrialRecord):
    at: float


@dataclass
class Measured(TrialRecord):
    values: list[Any]


@dataclass
class ReportedFinal(TrialRecord):
    value: Any


@dataclass
class RefusedParameters(TrialRecord):
    phase: int


@dataclass
class StopRequested(TrialRecord):
    reason: str


@dataclass
class Requeued(TrialRecord):
    cause: RerunCause
    reason: str


@dataclass
class Finished(TrialRecord):
    state: TrialState
    values: list[float] | None
    """One for each objective."""
    reported: Any
    reason: str | None
    at: float


@dataclass
class Reopened(TrialRecord):
    """It failed, and the user has asked for another go."""


@dataclass
class Collected(TrialRecord):
    """Its log has been copied into the run's folder from where it ran."""

    with_output: bool


Record = (
    TookOver
    | Elapsed
    | Paused
    | Concluded
    | EnvironmentOpened
    | EventsConsumed
    | EnvironmentRetired
    | EnvironmentClosed
    | Offered
    | StageEnded
    | StageRestarted
    | Decided
    | TunerStalled
    | TrialRecord
)
CODEC: Codec[Record] = Codec([*Record.__args__, *TrialRecord.__subclasses__()])
