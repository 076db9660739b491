"""What a stage may say for itself. The model is built on first use, since most sweeps have no stages."""

import functools
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, create_model

from nni_airflow.config.fields import Block, fold
from nni_airflow.errors import InputError, brief

MAX_STAGES = 50
_OWN_KEYS = """
    search_space_file search_space inputs tuner assessor objective reduce warm_start repeats
    trial_command trial_function trial_reuse keep_outputs trial_gpu_number trial_gpu_memory trial_concurrency
    max_trial_number max_experiment_duration max_trial_duration max_trial_log_size
    max_trial_retries max_trial_losses max_failed_trials
    constraints fail_if stop retry_on trial_retry_delay max_trials_per_minute
""".split()  # noqa: SIM905
_TAKEN = ("champion", "plan", "provision", "ready", "dispatch", "release", "result", "started")


@functools.cache
def stage_block(sweep: type[Block]) -> type[Block]:
    """A model with some of the fields of the top level's, `sweep`."""
    fields: dict[str, Any] = {key: (sweep.model_fields[key].annotation, sweep.model_fields[key]) for key in _OWN_KEYS}
    model = create_model("StageBlock", __base__=Block, **fields)
    model.meant_by = sweep.meant_by | {"advisor": "tuner", "command": "trialCommand"}
    model.advice = dict.fromkeys(
        ("dependson", "needs", "after", "requires"),
        "References make the dependencies: put <% $stages.NAME.output %> in inputs.",
    )
    return model


@functools.cache
def stages_validator(sweep: type[Block]) -> TypeAdapter[dict[str, Any]]:
    """For the key `stages`."""
    name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=60), AfterValidator(_is_free)]
    block: Any = Annotated[stage_block(sweep), BeforeValidator(functools.partial(_has_only_its_own_keys, sweep))]
    return TypeAdapter(Annotated[dict[name, block], Field(max_length=MAX_STAGES)])


def _is_free(name: str) -> str:
    if name in _TAKEN:
        raise InputError(f"{name!r} is the name of one of a sweep's own parts. Rename the stage.")
    return name


def _has_only_its_own_keys(sweep: type[Block], block: Any) -> Any:
    common = {fold(name) for name in sweep.model_fields if name not in (*_OWN_KEYS, "advisor")}
    for key in block if isinstance(block, dict) else ():
        if fold(key) in common:
            raise InputError(f"{brief(key)} holds for all stages. Move it to the top level.")
    return {} if block is None else block
