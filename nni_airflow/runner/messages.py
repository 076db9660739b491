"""Everything that passes between a dispatcher and a runner.

Each writer appends JSON lines to a file of its own, and a message's number is its byte offset there.
A *job* is one process tree: one attempt of a trial, or of several trials if it asks for new parameters.
"""

from __future__ import annotations

import json
import re
import struct
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Iterable, Union

from .codec import Codec, to_line

PROTOCOL = 2
"""Raised with any change to a message, even a new field, since a runner may outlive an upgrade."""

# The files of an environment's folder.
RUNNER = "runner.zip"
SETTINGS = "settings.json"
STATUS = "status.json"
EVENTS = "events.jsonl"
COMMANDS = "commands"  # holds <epoch>.jsonl for each dispatcher; only the highest is obeyed
LEASE = "lease"  # renewed by changing its content, so that no two clocks are ever compared
STOP = "stop"
TOKEN = "token"  # admits its bearer to the WebSocket
CLAIM = "claim"  # locked for as long as the runner lives
RUNNER_LOG = "runner.log"
SETUP_LOG = "setup.log"
NODES = "nodes"  # holds a folder for each node but the first, with its own status, events and set-up log

# A trigger's last renewal of a lease ends in one of these words, since its task may not be scheduled for days.
FINISH = "finish"  # the lease lasts while trials run
STAY = "stay"  # it also lasts afterwards, since their files would end with the runner
LONGEST_LEASE = 7 * 86400.0

# The files of a trial's folder.
TRIAL_LOG = "trial.log"
NODE_LOG = "rank-{}.log"  # for each node but the first
TRIAL_OUTPUT = "output"
TRIAL_RESULT = "returned-metrics.json"  # in its output: the lists and dicts that its function returned
TRIAL_SOFTWARE = "software.txt"  # the versions of its Python and packages, if they were asked for

MAX_READ = 8 * 2**20  # above the longest message, and small enough that no runner holds up the others
FRAME_HEADER = struct.Struct(">QQ")
"""Starts each WebSocket frame: its bytes' offset in the sender's file, and how much of the other's is stored."""

OWNER_VARIABLE = "NNI_AIRFLOW_OWNER"
"""Marks every process of an environment, so that one that leaves its process group is still found."""

LINKS_VARIABLE = "NNI_AIRFLOW_LINKS"
"""Set where large files are linked, so that Python guards them."""

# What a container is told.
ROLE_VARIABLE = "NNI_NODE_ROLE"
INDEX_VARIABLE = "NNI_NODE_INDEX"
ADDRESS_VARIABLE = "NNI_AIRFLOW_ADDRESS"
ENCODED_VARIABLES = "NNI_AIRFLOW_VARIABLES"  # the sweep's `env`, as JSON in hex, which no platform tries to expand


class ProtocolError(ValueError):
    pass


def on_site(path: str) -> str:
    """Stands for a path on the site, whose full name only the runner knows."""
    return f"\0site:{path}\0"


def as_input(path: str) -> str:
    """Stands for the trial's own copy of what is at that path, on the site or elsewhere on the runner's machine."""
    return f"\0input:{path}\0"


PLACE = re.compile("\0(site|input):([^\0]*)\0")


def check_protocol(theirs: object) -> None:
    if theirs != PROTOCOL:
        raise ProtocolError(
            f"the other side speaks protocol version {theirs}, and this side version {PROTOCOL}. "
            "Use one version of nni-airflow on all Airflow components."
        )


@dataclass
class Settings:
    """How to be one environment. Paths are relative to the site: the folder that holds `environments/`."""

    environment: str
    experiment: str
    code: str
    commands: dict[str, list[list[str]]]
    """By role, the literal pieces of each trial command. They are checked before the runner calls itself ready."""
    setup_command: str | None
    orphan_timeout: float
    grace_period: float
    gpus_per_trial: int = 0
    gpu_holder: str = ""
    """Runners with the same holder may share a GPU, since one dispatcher counts their trials."""
    gpu_needs: list[list[Any]] = field(default_factory=list)
    """Each is a number of GPUs, and the megabytes for each or None. It must be able to meet one of them."""
    gpu_indices: list[int] | None = None
    websocket: bool = False
    path_prefix: str | None = None
    origin: str | None = None
    """The code's real folder, where that is on the runner's machine."""
    left_out: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    """Those of them that hold secrets, and so are never copied."""
    shared_paths: list[str] = field(default_factory=list)
    nodes: list[dict[str, Any]] = field(default_factory=list)
    """A `Node` for each container, by rank. A machine has none."""
    node_variables: dict[str, str] = field(default_factory=dict)
    """For trials. In a value, `@3@` is the address of rank 3, and `@rank@` the node's own rank."""
    functions: list[list[Any]] = field(default_factory=list)
    """For each `trialFunction`: its command, its parameters' names if they are known, and whether it takes a trial."""
    code_digest: str | None = None
    """On a cluster, the SHA-256 of `code`."""
    signs_written_files: bool = False
    """Whether all of the run's runners have the key, and so can sign what trials write in their working folders."""
    python: str | None = None
    requirements: list[str] = field(default_factory=list)
    metrics: list[str] = field(default_factory=list)
    """The keys that the sweep looks for in results, which are never masked."""
    protocol: int = PROTOCOL


@dataclass
class Node:
    role: str
    index: int
    enough: int | None
    """A trial has succeeded once this many nodes of the role have."""


class RunnerState(str, Enum):
    """What a runner says of itself, or its platform of it. All but the first three are ends."""

    STARTING = "starting"
    """It waits for a node, or runs `setupCommand`."""
    READY = "ready"
    OUT_OF_REACH = "out of reach"
    """Its files cannot be read just now."""
    STOPPED = "stopped"
    """It was asked to end, or its lease has expired."""
    FAILED = "failed"
    """For a reason that would end the next one too, such as a missing image."""
    LOST = "lost"
    """For a reason that may pass, such as an eviction. Its trials are rerun."""
    EXHAUSTED = "exhausted"
    """Its trial took more memory or disk than it has, and would do so again."""
    OUTDATED = "outdated"
    """An earlier release started it."""
    UNREACHABLE = "unreachable"
    """It never started, because its machine did not answer or no node came free."""

    def __str__(self) -> str:
        return str(self.value)


@dataclass
class Status:
    state: RunnerState
    reason: str = ""
    beat: int = 0
    host: str = ""
    address: str = ""
    python: str = ""
    time: float = 0.0
    ready_since: float = 0.0
    wakeup_socket: str | None = None
    port: int | None = None
    gpus: list[dict[str, Any]] = field(default_factory=list)
    is_queued: bool = False
    """Whether it waits its turn in a healthy queue. That time counts only against `queueTimeout`."""
    seconds_left: float | None = None
    """Until its platform ends it, if it has a time limit."""
    protocol: int = PROTOCOL

    def __post_init__(self) -> None:
        self.state = RunnerState(self.state)  # JSON has it as text

    @property
    def has_ended(self) -> bool:
        return self.state not in (RunnerState.STARTING, RunnerState.READY, RunnerState.OUT_OF_REACH)


@dataclass
class Gpu:
    """Memory is in megabytes; None is what the driver would not tell."""

    index: int
    uuid: str
    name: str
    memory_total: int | None
    memory_used: int | None
    memory_free: int | None
    memory_free_when_idle: int | None
    """What was free when this runner last had no trial on it."""
    utilization: int | None
    foreign: list[str]
    """Processes that are not this runner's trials."""
    locked: bool
    """Whether another sweep on the host holds it."""


@dataclass
class Hello:
    """The first line of every channel file."""

    protocol: int = PROTOCOL


@dataclass
class Start:
    job: str
    number: int
    folder: str
    commands: dict[str, list[Any]]
    """By role: literal pieces, with a value between each two.

    A value is text, or `{"variable": ...}` for a secret by its name.
    Here and in parameters, text may hold `on_site` and `as_input`.
    """
    parameters: dict[str, Any]
    timeout: float | None = None
    log_limit: int | None = None
    patterns: dict[str, str] = field(default_factory=dict)
    gpus: list[int] | None = None
    variables: dict[str, str] = field(default_factory=dict)
    reuse: str = "environment"
    predecessor: list[str] | None = None
    """The environment and the job of the attempt before, if the dispatcher may have missed its last metrics."""
    slots: int | None = None
    """How many jobs may run at once, from now on. The others wait their turn."""
    upstream: list[str] = field(default_factory=list)
    """The outputs of its ancestors that wrote in their working folders, in order."""
    is_rerun: bool = False
    records_software: bool = False
    metric_files: list[list[str]] = field(default_factory=list)
    """For each metric that is read from a file: its name, `file` or `tensorboard`, and the path."""
    call: dict[str, Any] | None = None
    """What `nni._function` needs to know beside the parameters, if the trial is a `trialFunction`."""
    sends_log: bool = False
    """Whether `Ended` is to bring its log, if that is short. Fetching it would take longer than a brief trial."""


@dataclass
class Kill:
    job: str


@dataclass
class Dequeue:
    """Unlike `Kill`, it concerns only a job that still waits its turn."""

    job: str


@dataclass
class NewParameters:
    job: str
    phase: int
    number: int
    parameters: dict[str, Any] | None


@dataclass
class Answer:
    """To an Optuna objective's questions. A job's answers add up, so one may be repeated."""

    job: str
    values: dict[str, Any] = field(default_factory=dict)
    judged: int = 0
    """The number of the `PruneQuestion` that it answers."""
    should_prune: bool = False


@dataclass
class Started:
    job: str
    at: float


@dataclass
class Metrics:
    job: str
    final: bool
    values: list[Any]
    is_recovered: bool = False
    """Whether they are its predecessor's."""


@dataclass
class ParameterRequest:
    job: str
    phase: int
    at: float
    output: str | None = None
    """Where a copy of the output of the phase before it has been put."""
    has_written: bool = False


@dataclass
class Declared:
    """An Optuna objective has used these parameters. Each is a distribution, with the `value` that it got."""

    job: str
    parameters: dict[str, dict[str, Any]]


@dataclass
class Annotated:
    """From `trial.set_user_attr`."""

    job: str
    attributes: dict[str, Any]


@dataclass
class ValueQuestion:
    """An Optuna objective waits for a value that its `Start` does not have."""

    job: str
    name: str
    distribution: dict[str, Any]


@dataclass
class PruneQuestion:
    """From `trial.should_prune`. They are numbered from 1."""

    job: str
    number: int


@dataclass
class Ended:
    job: str
    at: float
    cause: str
    """`exit`, `pruned`, `killed`, `timeout`, `broken`, `shutdown`, or `declined` or `dequeued` (it never began)."""
    exit_code: int | None = None
    problem: str = ""
    """What broke, or else how it exited, in words that follow "it"."""
    tail: str = ""
    is_orderly: bool = False
    """Whether a stopped job reported after the signal, had no final metric before it, and exited with 0."""
    output: str | None = None
    """Where its last trial's output is, if it has run several."""
    has_written: bool = False
    """Whether its output holds files from its working folder."""
    is_unfair: bool = False
    """Whether it broke through the sweep's fault, as with a pattern that misreads its score."""
    written: dict[str, list[str]] = field(default_factory=dict)
    """If it gave no result, some of the files that it wrote, each with the metrics that it seems to hold."""
    log: str | None = None
    """The bytes of its whole log file, as Latin-1."""


@dataclass
class Advice:
    """For the user."""

    text: str
    is_warning: bool = True


@dataclass
class GpuReport:
    gpus: list[dict[str, Any]]


Command = Union[Start, Kill, Dequeue, NewParameters, Answer]
Event = Union[
    Started, Metrics, ParameterRequest, Declared, Annotated, ValueQuestion, PruneQuestion, Ended, Advice, GpuReport
]

_CODEC: Codec[Any] = Codec(
    {
        "Hello": Hello,
        "Start": Start,
        "Kill": Kill,
        "Dequeue": Dequeue,
        "NewParameters": NewParameters,
        "Started": Started,
        "Metrics": Metrics,
        "ParameterRequest": ParameterRequest,
        "Answer": Answer,
        "Declared": Declared,
        "Annotated": Annotated,
        "ValueQuestion": ValueQuestion,
        "PruneQuestion": PruneQuestion,
        "Ended": Ended,
        "Advice": Advice,
        "GpuReport": GpuReport,
    }
)


def encode(messages: Iterable[Hello | Command | Event]) -> bytes:
    return b"".join(to_line(_CODEC.pack(message)) for message in messages)


def decode(data: bytes) -> tuple[list[Any], int]:
    """The whole messages at the start of `data`, and how many bytes they take. A torn line waits."""
    length = data.rfind(b"\n") + 1
    messages = []
    for line in data[:length].splitlines():
        try:
            message = _CODEC.unpack(json.loads(line))
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"a message cannot be read: {error}") from None
        if isinstance(message, Hello):
            check_protocol(message.protocol)
        else:
            messages.append(message)
    return messages, length
