"""Finds secrets that are written where they would be stored. Only `env` can keep one out of a run's files."""

import re
from collections.abc import Iterator
from typing import Any

from nni_airflow.runner.secrecy import is_secret_input, is_secret_variable, leaves, secrets_within
from nni_airflow.spec.pipeline import Stage
from nni_airflow.spec.sweep import Sweep

_STORED = "holds a secret, and would be stored with every trial."
_USE_ENV = "Move the secret to env, like API_KEY: <% $variables.KEY %>, and"


def exposed_values(field: str, values: Any) -> Iterator[str]:
    """No problem shows the value."""
    for path, name, value in leaves(values, field):
        if is_secret_input(name, value):
            yield f"{path}: {_STORED} {_USE_ENV} read it from os.environ. If it is no secret, rename it."
        elif any(secrets_within(value)):
            yield f"{path}: {_STORED} {_USE_ENV} read it from os.environ."


def exposed_inputs(inputs: Any) -> Iterator[str]:
    """Of those that a DAG gives. What a task will return is judged by its name until then."""
    for name, value in inputs.items() if isinstance(inputs, dict) else ():
        is_known = value is None or isinstance(value, str | int | float | dict | list | tuple)
        yield from exposed_values("inputs", {name: value if is_known else "unknown"})


def inputs_without_secrets(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if not any(exposed_values("", {name: value}))}


def command_without_secrets(command: str, env: dict[str, str]) -> str:
    """The same for a command that has a secret written out, and for one that takes it from `env`."""
    names = "|".join(name for name, value in env.items() if is_secret_variable(name, value))
    places = [*map(re.escape, secrets_within(command)), *([rf"\$\{{?(?:{names})\b\}}?"] if names else [])]
    return re.sub(rf"""["']?(?:{"|".join(places)})["']?""", "$SECRET", command) if places else command


def exposed_in_stage(stage: Stage) -> Iterator[str]:
    sweep = stage.sweep
    yield from exposed_values("inputs", sweep.inputs)
    yield from exposed_values("searchSpace", sweep.search_space)
    for field, block in (("tuner", sweep.tuner), ("assessor", sweep.assessor)):
        for path, name, value in leaves(block and block.class_args, f"{field}.classArgs"):
            if is_secret_input(name, value) or any(secrets_within(value)):
                yield f"{path}: holds a secret, and would be stored. Have the class read it from os.environ."
    for command in stage.commands:
        yield from _in_command("trialCommand", command)


def exposed_in_sweep(sweep: Sweep) -> Iterator[str]:
    yield from _in_command("setupCommand", sweep.setup_command or "")
    for name, resource in sweep.resources.items():
        if isinstance(resource, dict) and any(secrets_within(resource["remote"])):
            yield f"resources.{name}: {_STORED} {_USE_ENV} read it from os.environ."


def _in_command(field: str, command: str) -> Iterator[str]:
    if any(secrets_within(command)):
        yield f'{field}: {_STORED} {_USE_ENV} write "$API_KEY" in its place.'
