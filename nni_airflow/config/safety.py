"""Finds secrets that are written where they would be stored, and values that would choose code to run."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from nni_airflow.config.pipeline import Stage
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError, brief
from nni_airflow.runner.secrecy import is_secret_input, is_secret_variable, leaves, secrets_within

_STORED = "holds a secret, and would be stored with every trial."
_USE_ENV = "Move the secret to env, like API_KEY: <% $variables.KEY %>, and"
_EVALUATES_ITS_TEXT = re.compile(
    r"\b(eval|let|ssh|su|xargs)\s|\[\[|<<|\b(\w*sh|python[\d.]*|perl|node)(\s+-\S+)*\s+-\w*[ce]\b"
)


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
    yield from exposed_values("forEach", sweep.for_each)
    yield from _in_command("setupCommand", sweep.setup_command or "")
    if any(secret for line in sweep.requirements for secret in secrets_within(line)):
        yield f"requirements: {_STORED} {_USE_ENV} write ${{API_KEY}} in its place."
    for name, resource in sweep.resources.items():
        if isinstance(resource, dict) and any(secrets_within(resource["remote"])):
            yield f"resources.{name}: {_STORED} {_USE_ENV} read it from os.environ."


def _in_command(field: str, command: str) -> Iterator[str]:
    if any(secrets_within(command)):
        yield f'{field}: {_STORED} {_USE_ENV} write "$API_KEY" in its place.'


def refuse_code(stages: Iterable[Stage], given: Any) -> None:
    """`given` comes from someone who may not edit the sweep file."""
    stages = list(stages)
    commands = [command for stage in stages for command in stage.commands]
    spaces, is_hydra = [stage.sweep.search_space for stage in stages], any("$hydra." in text for text in commands)
    has_flags = any("$argparse." in text for text in commands)
    for text in _texts(given) - _texts(spaces) if has_flags else ():
        if text.startswith("-"):
            raise InputError(
                f"{brief(text)} is refused, because the script would read it as a flag. Add it to the file."
            )
    if is_hydra or has_flags or any(stage.sweep.trial_function for stage in stages):
        known = _keys(spaces).union(("_type", "_value"), *(stage.tuned for stage in stages))
        for name in _keys(given) - known:  # it would reach an argument or a key that could be a path, or code
            raise InputError(f"the name {brief(name)} is refused, because the sweep does not tune it. Add it there.")
        if is_hydra:
            _refuse_other_configs(_texts(given) - _texts(spaces) - known, known)
    if any(
        re.search(r"\$(parameters|stages|hydra|argparse)", text) and _EVALUATES_ITS_TEXT.search(text)
        for text in commands
    ):
        for text in _texts(given) - _texts(spaces):
            if not re.fullmatch(r"[\w.+-]*", text):
                raise InputError(
                    f"{brief(text)} is refused, because trialCommand evaluates its parameters as code. "
                    "Use letters, digits and . _ + -, or add the value to the sweep file."
                )
    if any("\0" in text for text in _texts(given)):
        raise InputError("a value holds a NUL character. Remove it.")


def _refuse_other_configs(new_texts: set[str], names: set[str]) -> None:
    """To Hydra, text can be the path of a config, and a `_target_` is code."""
    for text in new_texts:
        if re.search(r"[/\\]|\.\.", text) or any(name.endswith("_target_") for name in names):
            raise InputError(f"{brief(text)} is refused, because Hydra could load it. Add it to the sweep file.")


def _keys(value: Any) -> set[str]:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set(value if isinstance(value, dict) else ()).union(*map(_keys, children))


def _texts(value: Any) -> set[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return {text for item in value for text in _texts(item)}
    return {value} if isinstance(value, str) else set()
