"""Choosing values must not mean choosing code, as it could with Hydra or `bash -c '... <% $parameters.x %>'`."""

import re
from collections.abc import Iterable
from typing import Any

from nni_airflow.errors import InputError, brief
from nni_airflow.spec.pipeline import Stage

_EVALUATES_ITS_TEXT = re.compile(
    r"\b(eval|let|ssh|su|xargs)\s|\[\[|<<|\b(\w*sh|python[\d.]*|perl|node)(\s+-\S+)*\s+-\w*[ce]\b"
)


def refuse_code(stages: Iterable[Stage], given: Any) -> None:
    """`given` comes from someone who may not edit the sweep file."""
    stages = list(stages)
    commands = [command for stage in stages for command in stage.commands]
    spaces, is_hydra = [stage.sweep.search_space for stage in stages], any("$hydra." in text for text in commands)
    if is_hydra or any(stage.sweep.trial_function for stage in stages):
        known = _keys(spaces).union(("_type", "_value"), *(stage.tuned for stage in stages))
        for name in _keys(given) - known:  # it would reach an argument or a key that could be a path, or code
            raise InputError(f"the name {brief(name)} is refused, because the sweep does not tune it. Add it there.")
        if is_hydra:
            _refuse_other_configs(_texts(given) - _texts(spaces) - known, known)
    if any(re.search(r"\$(parameters|stages|hydra)", text) and _EVALUATES_ITS_TEXT.search(text) for text in commands):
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
