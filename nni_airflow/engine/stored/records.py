"""The entries of the journal. Their tags and fields are the stored format: to change one, add a migration."""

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
    torn: int = 0
    """How many batches before this one were cut short, and count as never committed."""


@dataclass
class Elapsed:
    """The sweep's running time so far, which `maxExperimentDuration` limits."""

    seconds: float
    at: float = 0.0


@dataclass
class Deferred:
    """The dispatcher left its trials running, and a trigger watches them."""

    at: float


@dataclass
class Concluded:
    status: RunStatus
    reason: str | None


@dataclass
class Waiting:
    """Why trials wait, if they do."""

    reason: str | None


@dataclass
class EventsConsumed:
    """Committed with what the events led to, so that none is acted on twice."""

    environment: str
    offset: int


@dataclass
class EnvironmentRecord:
    environment: str


@dataclass
class EnvironmentOpened(EnvironmentRecord):
    service: str
    by_dispatcher: bool
    at: float
    snapshot: dict[str, Any] | None = None
    """The code that it runs, which the plan no longer names once the run has been resumed with other code."""
    is_in_place: bool | None = None
    """Whether its trials write straight into the run's folder. Format 1 does not say."""


@dataclass
class EnvironmentReady(EnvironmentRecord):
    at: float


@dataclass
class GpusSeen(EnvironmentRecord):
    gpus: list[dict[str, Any]]


@dataclass
class EnvironmentRetired(EnvironmentRecord):
    """It takes no more trials, and is being stopped."""

    reason: str


@dataclass
class EnvironmentClosed(EnvironmentRecord):
    pass


@dataclass
class Steered:
    """Someone's request, committed with whatever it led to."""

    id: str
    by: str
    at: float
    action: str
    words: str
    refusal: str | None


@dataclass
class Amended:
    """A setting of one search, or of the whole run, that now differs from what it `was` in the plan."""

    search: str | None
    key: str
    was: Any
    value: Any


@dataclass
class SearchRecord:
    search: str
    """Its key."""


@dataclass
class Finishing(SearchRecord):
    """It is to start no more trials, for as long as it is planned with these limits."""

    limits: list[Any]


@dataclass
class Imported(SearchRecord):
    """Parameters, each with its metric, that its tuner is to know of."""

    trials: list[list[Any]]


@dataclass
class Offered(SearchRecord):
    """More variants for a search to run on."""

    variants: list[Variant]
    is_final: bool


@dataclass
class SearchEnded(SearchRecord):
    status: RunStatus
    reason: str | None


@dataclass
class SearchRestarted(SearchRecord):
    """Its trials so far are set aside, and numbers count from 0 again."""

    revision: int
    reason: str


@dataclass
class Decided:
    """How a contest has ended."""

    champion: dict[str, Any]
    item: str = ""


@dataclass
class WarmStarted(SearchRecord):
    """An item without a history learns from these searches of other items, which have ended."""

    siblings: list[str]


@dataclass
class Suggesting(SearchRecord):
    """The tuner was asked here, and is slow. Its next suggestion knows only the results before this record."""


@dataclass
class TunerStalled(SearchRecord):
    """The tuner was asked, and had nothing."""


@dataclass
class TrialRecord:
    search: str
    number: int


@dataclass
class Suggested(TrialRecord):
    parameters: Any
    memo: Any
    variant: int
    elapsed: float
    added_by: str | None = None
    repeats: int = 1
    """How many trials it makes, with these parameters and with the numbers from its own on."""


@dataclass
class Assigned(TrialRecord):
    environment: str
    job: str
    gpus: list[int] | None
    folder: str
    phase: int
    """Above 0 for a trial that goes on in the process of an earlier one."""
    code: str
    is_sent_ahead: bool = False
    """Whether it is to wait at the runner, since all slots are taken."""


@dataclass
class DequeueRequested(TrialRecord):
    """It was sent ahead, and is no longer wanted. If it has begun meanwhile, it runs to its end."""


@dataclass
class Began(TrialRecord):
    at: float


@dataclass
class Declared(TrialRecord):
    """Its Optuna objective has used these parameters. Each is a distribution, with the `value` that it got."""

    parameters: dict[str, dict[str, Any]]
    is_an_answer: bool = False
    """Whether the trial had to ask for the value."""


@dataclass
class Annotated(TrialRecord):
    """Its Optuna objective has set these user attributes."""

    attributes: dict[str, Any]


@dataclass
class Measured(TrialRecord):
    values: list[Any]
    is_inherited: bool = False


@dataclass
class ReportedFinal(TrialRecord):
    value: Any


@dataclass
class RefusedParameters(TrialRecord):
    phase: int


@dataclass
class StopRequested(TrialRecord):
    reason: str
    state: TrialState = "EARLY_STOPPED"


@dataclass
class Requeued(TrialRecord):
    cause: RerunCause
    reason: str
    keeps_curve: bool = False
    """Whether the next attempt's intermediates follow on from these."""


@dataclass
class Finished(TrialRecord):
    state: TrialState
    values: list[float] | None
    """One for each objective."""
    reported: Any
    reason: str | None
    at: float
    was_killed: bool = False
    """Whether a signal cut it short. Its model may then be half written, so it cannot win, whatever its values."""
    output: str | None = None
    """Its output's path, if its process ran several trials and so could not give each its own folder."""
    has_written: bool = False
    """Whether its output holds files from its working folder, which later stages then find in theirs."""
    is_unfair: bool = False
    """Whether it failed through the sweep's fault. It might have won, so its stage then fails."""
    excess: list[float] | None = None
    """For each constraint, how far it is from the limit. One above 0 is broken."""


@dataclass
class Reopened(TrialRecord):
    """It is to run again: it failed and the user has asked for that, or an output that it needs or made is lost."""


@dataclass
class Collected(TrialRecord):
    """Its log has been copied into the run's folder from where it ran."""

    with_output: bool


Record = (
    TookOver
    | Elapsed
    | Deferred
    | Concluded
    | Waiting
    | EventsConsumed
    | Steered
    | Amended
    | Decided
    | EnvironmentRecord
    | SearchRecord
    | TrialRecord
)
CODEC: Codec[Record] = Codec(
    {
        "TookOver": TookOver,
        "Elapsed": Elapsed,
        "Paused": Deferred,
        "Concluded": Concluded,
        "Waiting": Waiting,
        "EventsConsumed": EventsConsumed,
        "EnvironmentOpened": EnvironmentOpened,
        "EnvironmentReady": EnvironmentReady,
        "GpusSeen": GpusSeen,
        "EnvironmentRetired": EnvironmentRetired,
        "EnvironmentClosed": EnvironmentClosed,
        "Steered": Steered,
        "Amended": Amended,
        "Finishing": Finishing,
        "Imported": Imported,
        "Offered": Offered,
        "StageEnded": SearchEnded,
        "StageRestarted": SearchRestarted,
        "Decided": Decided,
        "WarmStarted": WarmStarted,
        "Suggesting": Suggesting,
        "TunerStalled": TunerStalled,
        "Suggested": Suggested,
        "Assigned": Assigned,
        "DequeueRequested": DequeueRequested,
        "Began": Began,
        "Declared": Declared,
        "Annotated": Annotated,
        "Measured": Measured,
        "ReportedFinal": ReportedFinal,
        "RefusedParameters": RefusedParameters,
        "StopRequested": StopRequested,
        "Requeued": Requeued,
        "Finished": Finished,
        "Reopened": Reopened,
        "Collected": Collected,
    }
)
