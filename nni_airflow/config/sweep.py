"""The sweep file: NNI's v2 config, plus our own keys."""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from nni_airflow.config import references
from nni_airflow.config.algorithms import AssessorBlock, Mode, TunerBlock
from nni_airflow.config.conditions import Conditions
from nni_airflow.config.fields import (
    AnyCase,
    Block,
    Count,
    LocalFolder,
    LocalPath,
    Megabytes,
    OneOrMany,
    PositiveCount,
    PositiveSeconds,
    Seconds,
    Text,
    lookup,
    note,
)
from nni_airflow.config.functions import check_target, command_for
from nni_airflow.config.items import check_for_each
from nni_airflow.config.objective import Objective
from nni_airflow.config.requirements import read_requirements
from nni_airflow.config.space import DECLARED
from nni_airflow.config.stage_block import stages_validator
from nni_airflow.config.stop_block import StopBlock
from nni_airflow.config.training_service import (
    NO_CALLING_HOME,
    ServiceBlock,
    SharedStorage,
    TrialCommand,
    parse_service,
)
from nni_airflow.errors import InputError, brief

MAX_CONCURRENCY = 10_000
MAX_REPEATS = 1000
DEFAULT_TUNER = "Auto"
STAGE = "search"
"""The name of a sweep's one stage."""
_QUEUE_TIMEOUT = 7 * 86400
_OMITTED_IF_EMPTY = {
    *("objective", "sharedPaths", "readOnlyHistory", "requirements", "python", "constraints", "failIf", "stop"),
    *("retryOn", "trialRetryDelay", "maxTrialsPerMinute", "forEach", "toleratedItemFailures", "repeats"),
}
TWO_THINGS_TO_RUN = "trialFunction and trialCommand both say what a trial runs. Remove one."


def _schedule(schedule: Any) -> Any:
    if not isinstance(schedule, dict):
        return schedule
    assets = lookup(schedule, "assets") or lookup(schedule, "asset")
    names = assets if isinstance(assets, list) else [assets]
    if len(schedule) > 1 or not all(name and isinstance(name, str) for name in names):
        raise InputError(f"{brief(schedule)} names no Asset. Write it like {{assets: [training-data]}}.")
    return {"assets": names}


class AirflowBlock(Block):
    dag_id: str | None = Field(
        None, pattern=r"^[\w.-]+$", max_length=200, description="The id of the DAG that build_dag makes."
    )
    schedule: Annotated[Text | dict[str, list[Text]], BeforeValidator(_schedule)] | None = Field(
        None, description="A cron expression, a preset such as @daily, or {assets: [NAME]}."
    )
    tags: Annotated[list[Text], OneOrMany] = Field([], description="That DAG's tags.")
    pool: Text | None = Field(None, description="The Airflow pool of the sweep's tasks.")
    queue: Text | None = Field(None, description="The executor's queue for the sweep's tasks.")
    deferrable: bool = Field(True, description="False for an Airflow that runs no triggerer.")
    trial_tasks: Count = Field(64, le=1024, description="The largest budget that gets a task for each trial.")


def _service(block: Any, info: ValidationInfo) -> Any:
    return parse_service(block, info.context)


def _services(blocks: Any, info: ValidationInfo) -> Any:
    if not isinstance(blocks, list):
        return _service(blocks, info)
    hybrid = Annotated[list[Annotated[Any, PlainValidator(_service)]], Field(min_length=1)]
    return TypeAdapter(hybrid).validate_python(blocks, context=info.context)


def _dump_services(blocks: ServiceBlock | list[ServiceBlock]) -> Any:
    if isinstance(blocks, list):
        return [_dump_services(block) for block in blocks]
    return blocks.model_dump(mode="json")


def _stages(blocks: Any, info: ValidationInfo) -> Any:
    if blocks == {}:
        return {}
    return stages_validator(Sweep).validate_python(blocks, context=info.context)


def _dump_stages(blocks: dict[str, Any]) -> Any:
    return {name: block.model_dump(mode="json", exclude_unset=True) for name, block in blocks.items()}


def _champion(block: Any, info: ValidationInfo) -> Any:
    if block is False or block is None:
        return None
    from nni_airflow.config.champion_block import ChampionBlock

    return ChampionBlock.model_validate({} if block is True else block, context=info.context)


def _resource(written: Any, info: ValidationInfo) -> Any:
    remote = lookup(written, "remote")
    if isinstance(remote, str) and len(written) == 1 and "\0" not in remote:
        return {"remote": remote}
    if not isinstance(written, str) or "://" in written:
        raise InputError(
            f"{brief(written)} is not a path here. Write a path, or {{remote: ADDRESS}} to use it as given."
        )
    return TypeAdapter(LocalPath).validate_python(written, context=info.context)


def _inside_the_code(written: str) -> str:
    """It keeps a slash at its end, which says that it is a folder."""
    slashed = written.strip().replace("\\", "/")
    path = posixpath.normpath(slashed)
    if path.partition("/")[0] in ("", ".", "..", "~") or re.search(r"[*?]|^\w:", path):
        raise InputError(
            f"{brief(written)} is not one file or folder inside the code folder. Write it like data/ or cache.db. "
            "Paths outside that folder are shared anyway."
        )
    return path + "/" * slashed.endswith("/")


VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
VariableValue = Annotated[
    str,
    Field(pattern=r"^[^\x00]*$"),
    BeforeValidator(references.as_text),
    AfterValidator(lambda text: references.check(text, ("connections", "variables"))),
]


class Sweep(Block):
    """A sweep file, normalised: paths are absolute, durations are seconds and sizes are megabytes."""

    obsolete: ClassVar[dict[str, str]] = {
        "nniManagerIp": NO_CALLING_HOME,
        "debug": "Airflow's logging settings apply",
        "logLevel": "Airflow's logging settings apply",
        "tunerGpuIndices": "the tuner runs inside the dispatch task",
        "multiPhase": "any trial may ask for new parameters after its final result",
    }
    meant_by: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("maxtrials", "ntrials", "numtrials", "trials", "numsamples"), "maxTrialNumber"),
        **dict.fromkeys(("maxexecduration", "maxduration", "timeout"), "maxExperimentDuration"),
        "maxfaileditems": "toleratedItemFailures",
        "retries": "maxTrialRetries",
        "pythonversion": "python",
        "sampler": "tuner",
        "pruner": "assessor",
    }

    advice: ClassVar[dict[str, str]] = dict.fromkeys(("schedule", "dagid", "tags"), "Move it under airflow.")

    experiment_name: Text | None = Field(None, description="Names the DAG and the results folder.")
    experiment_type: Literal["hpo"] = Field(
        "hpo", description="NNI's kind of experiment. Only hyperparameter tuning is supported."
    )
    experiment_working_directory: LocalPath | None = Field(None, description="The root of all results.")
    use_annotation: bool = Field(False, description="NNI's annotations, which are not supported.")

    search_space_file: LocalPath | None = Field(None, description="JSON or YAML; wins over searchSpace.")
    search_space: Any = None
    inputs: dict[str, Any] = Field({}, description="Fixed values merged into every trial's parameters.")
    for_each: Annotated[
        Any, PlainValidator(check_for_each, json_schema_input_type=dict[str, list[Any]] | list[dict[str, Any]] | None)
    ] = Field(None, description="A search for each item, like {customer: [a, b]}. Its values are inputs.")
    tolerated_item_failures: Count = Field(0, description="So many items may fail in a run that succeeds.")
    repeats: PositiveCount | None = Field(
        None, le=MAX_REPEATS, description="Trials for each parameter set, whose mean is its score."
    )
    tuner: TunerBlock | None = Field(None, description="The algorithm that chooses each trial's parameters.")
    advisor: TunerBlock | None = Field(None, exclude=True, description="An older word for tuner.")
    assessor: AssessorBlock | None = Field(None, description="The algorithm that stops poor trials early.")
    objective: Annotated[list[Objective], Field(min_length=1), OneOrMany] = Field([])

    constraints: Conditions = Field(
        [], description="What a trial's metrics must meet for it to count, like latency < 10."
    )
    fail_if: Conditions = Field([], description="The sweep fails if its best trial meets one of these, like auc < 0.9.")
    stop: StopBlock | None = Field(None, description="Ends a search early, as a success.")

    trial_command: TrialCommand | None = Field(None, description="A shell line, run in a copy of the code.")
    trial_function: Annotated[Text, AfterValidator(check_target)] | None = Field(
        None, description="module:function, instead of trialCommand. It takes the parameters, and returns the metric."
    )
    trial_code_directory: LocalFolder = Field(
        ".", validate_default=True, description="The folder with the trials' code."
    )
    setup_command: Annotated[Text, AfterValidator(lambda text: references.check(text, ()))] | None = Field(
        None, description="Runs once in each environment, before its first trial."
    )
    requirements: Annotated[list[Text], BeforeValidator(read_requirements, json_schema_input_type=str | list[str])] = (
        Field([], description="Packages, or a requirements.txt, for a virtual environment that trials run in.")
    )
    python: Text | None = Field(None, description="The Python that trials run in: its path, or a version like 3.12.")
    env: dict[VariableName, VariableValue] = Field({}, description="Variables for set-up and trials.")
    shared_paths: Annotated[list[Annotated[Text, AfterValidator(_inside_the_code)]], OneOrMany] = Field(
        [], description="Files and folders in the code folder that all trials share."
    )
    keep_outputs: Annotated[Literal["best", "all"], AnyCase] = Field(
        "best", description="Whose outputs are fetched from other machines, or into an object store."
    )
    trial_reuse: Annotated[Literal["environment", "imports", "process"], AnyCase] = Field(
        "imports", description="What trials share: only the machine, the script's imports, or one interpreter."
    )
    trial_gpu_number: Count | None = Field(None, description="GPUs for each trial; 0 hides them all.")
    trial_gpu_memory: Megabytes | None = Field(None, description="What one trial needs on each GPU.")

    trial_concurrency: PositiveCount = Field(1, le=MAX_CONCURRENCY, description="Trials that run at once.")
    max_trial_number: PositiveCount | None = Field(None, description="The budget, in parameter sets.")
    max_experiment_duration: PositiveSeconds | None = Field(None, description="No trial starts after this.")
    max_trial_duration: PositiveSeconds | None = Field(None, description="A trial is stopped after this.")
    max_trial_log_size: Megabytes = Field(2048, description="A trial that prints more than this fails.")
    max_trial_retries: Count = Field(0, description="Reruns of a trial whose own code failed.")
    retry_on: Annotated[list[Annotated[Count | Text, Field(union_mode="left_to_right")]], OneOrMany] = Field(
        [], description="Only these exit statuses and exceptions are retried."
    )
    trial_retry_delay: Seconds = Field(
        0, description="Before a trial's first retry. Each further one waits twice as long."
    )
    max_trials_per_minute: float | None = Field(
        None, gt=0, description="Trials start evenly, at no more than this rate."
    )
    max_trial_losses: Count = Field(10, description="Reruns of a trial whose environment was lost.")
    max_failed_trials: PositiveCount | None = Field(None, description="The sweep fails at this many.")
    stop_grace_period: Seconds = Field(10, description="From SIGTERM to SIGKILL.")
    orphan_timeout: PositiveSeconds = Field(1800, ge=1, description="How long runners outlive a dispatcher.")
    start_timeout: PositiveSeconds = Field(3600, description="How long an environment may take to be ready.")
    queue_timeout: PositiveSeconds = Field(_QUEUE_TIMEOUT, description="How long a job may wait in Slurm or Kueue.")
    capacity_timeout: PositiveSeconds = Field(3600, description="How long to wait with nowhere to run.")

    stages: Annotated[Any, PlainValidator(_stages), PlainSerializer(_dump_stages)] = Field(
        {}, description="A pipeline. The top level's keys are each stage's defaults."
    )
    resources: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], Annotated[Any, PlainValidator(_resource)]] = Field(
        {}, description="Files and folders to ship, or {remote: PATH} for those that are there already."
    )
    reduce: PositiveCount | None = Field(None, description="Only so many of a stage's best trials go on.")
    stop_on_failure: bool = Field(False, description="Stop everything at a failure, rather than go on without it.")
    warm_start: bool | None = Field(None, description="Learn from earlier runs. On for scheduled sweeps.")
    champion: Annotated[Any, PlainValidator(_champion), PlainSerializer(lambda b: b and b.model_dump())] = Field(
        None, description="Promote a winner only if it beats the last one by more than noise."
    )
    keep_runs: PositiveCount | None = Field(None, description="Only so many runs that succeeded keep their outputs.")
    read_only_history: bool = Field(False, description="Learn from the history of this name, and write nothing to it.")

    training_service: Annotated[Any, PlainValidator(_services), PlainSerializer(_dump_services)] = Field(
        {"platform": "local"}, validate_default=True, description="Where trials run; a list mixes platforms."
    )
    shared_storage: SharedStorage | None = Field(None, description="A mount that remote machines share.")
    airflow: AirflowBlock = Field(
        default_factory=lambda: AirflowBlock.model_validate({}), description="Settings of the DAG and its tasks."
    )

    _default_tuner: str = PrivateAttr(DEFAULT_TUNER)

    @property
    def default_tuner(self) -> TunerBlock:
        """For a search that names none."""
        return TunerBlock.by_default(self._default_tuner)

    def with_default_tuner(self, name: str) -> Self:
        """A stored run keeps the one that it began with."""
        (copy := self.model_copy())._default_tuner = name
        copy.tuner = copy.default_tuner if self.tuner and self.tuner._is_default else self.tuner
        return copy

    @property
    def services(self) -> list[ServiceBlock]:
        blocks = self.training_service
        return blocks if isinstance(blocks, list) else [blocks]

    @property
    def algorithm(self) -> TunerBlock:
        assert self.tuner is not None
        return self.tuner

    @property
    def is_declared(self) -> bool:
        """Whether its function is an Optuna objective, which declares the search space as it runs."""
        return bool(self.search_space == DECLARED)

    @property
    def command(self) -> str | None:
        return command_for(self.trial_function) if self.trial_function else self.trial_command

    @property
    def input_files(self) -> list[str]:
        """The other files that its config was read from."""
        keys = ("openpai_config_file", "pod_template_file")
        named = [self.search_space_file, *(getattr(block, key, None) for block in self.services for key in keys)]
        return [path for path in named if path]

    def code_on(self, service: ServiceBlock) -> str:
        return service.trial_code_directory or self.trial_code_directory

    @model_serializer(mode="wrap")
    def _without_empty_keys(self, dump: SerializerFunctionWrapHandler) -> Any:
        keys = {key: value for key, value in dump(self).items() if value or key not in _OMITTED_IF_EMPTY}
        return {key: value for key, value in keys.items() if (key, value) != ("queueTimeout", _QUEUE_TIMEOUT)}

    @model_validator(mode="after")
    def _settle_algorithms(self, info: ValidationInfo) -> Self:
        if self.tuner and self.advisor:
            raise InputError("tuner and advisor mean the same. Remove one.")
        self.tuner, self.advisor = self.tuner or self.advisor, None
        if self.resources and not self.stages:
            for text in references.texts_in(self.inputs):
                references.check(text, references.LINKS)
        if self.trial_function and self.trial_command and not self.stages:
            raise InputError(TWO_THINGS_TO_RUN)
        if not self.stages:  # each stage settles its own
            settle_directions(self, lambda text: note(info, text))
            self.tuner = self.tuner or self.default_tuner
        return self


# A direction that is stated once holds for every stage, tuner and assessor that states none.


def settle_directions(sweep: Sweep, remark: Callable[[str], None]) -> None:
    """Gives a sweep without stages its objectives. One whose direction is stated nowhere keeps None as its `mode`."""
    tuner, assessor = sweep.tuner, sweep.assessor
    is_in_nnis_terms = not (
        sweep.objective or sweep.trial_function or sweep.champion or (tuner and tuner.is_from_optuna)
    )
    sweep.objective = _objectives(sweep, [sweep], [])
    first = sweep.objective[0]
    if is_in_nnis_terms and tuner and tuner.traits.default_mode and not first.mode:
        first.mode, first._is_nnis_default = tuner.traits.default_mode, True
        remark(f"no optimize_mode or objective is given, so {tuner.label} will {first.mode} the metric.")
    if is_in_nnis_terms and assessor and assessor.mode not in (None, first.mode):
        remark(f"the tuner will {first.mode}, but the assessor will {assessor.mode}. Is that meant?")


def objectives_of_stage(seen: Sweep, block: Any, whole: Sweep) -> list[Objective]:
    """`seen` is the stage's `block` laid over the top level of the `whole` sweep."""
    return _objectives(seen, [block, whole], list(whole.stages.values()))


def _objectives(sweep: Sweep, nearest: list[Any], others: list[Any]) -> list[Objective]:
    """The `nearest` blocks are asked in turn. The `others` count only where all that state a direction agree."""
    objectives = [objective.model_copy() for objective in sweep.objective] or [Objective.model_validate({})]
    first, tuner_mode = objectives[0], sweep.tuner.mode if sweep.tuner else None
    if first.mode and tuner_mode and first.mode != tuner_mode:
        raise InputError(
            f"objective.mode is {first.mode}, but tuner.classArgs.optimize_mode is {tuner_mode}. Remove one."
        )
    first.mode = first.mode or tuner_mode
    for objective in (objective for objective in objectives if not objective.mode):
        namesakes = (o for block in (*nearest, *others) for o in block.objective if o.metric == objective.metric)
        if objective.metric != "default":
            objective.mode = _agreed({namesake.mode for namesake in namesakes})
    if not first.mode:
        # An assessor comes last, since it may judge another metric than the final one.
        stated = [*map(_stated, nearest), *(block.assessor and block.assessor.mode for block in nearest)]
        first.mode = (
            next(filter(None, stated), None)
            or _agreed({_stated(block) for block in others})
            or _agreed({mode for block in others for mode in _all_stated(block)})
        )
    if sweep.trial_function and len(objectives) > 1 and {objective.metric for objective in objectives} == {"default"}:
        for position, objective in enumerate(objectives):  # the function returns a tuple
            objective.metric = f"values_{position}"
    return objectives


def _stated(block: Any) -> Mode | None:
    mode: Mode | None = (block.objective and block.objective[0].mode) or (block.tuner and block.tuner.mode) or None
    return mode


def _all_stated(block: Any) -> Iterator[Mode | None]:
    yield _stated(block)
    yield block.assessor and block.assessor.mode


def _agreed(modes: set[Mode | None]) -> Mode | None:
    return modes.pop() if len(modes := modes - {None}) == 1 else None
