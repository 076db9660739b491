"""A command like `bash -c '... <% $parameters.x %>'` runs its values. Choosing a value must not mean that."""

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
    if any("$hydra." in text for text in commands):
        _refuse_new_overrides([stage.sweep.search_space for stage in stages], given)
    if any(re.search(r"\$(parameters|stages|hydra)", text) and _EVALUATES_ITS_TEXT.search(text) for text in commands):
        for text in _texts(given) - _texts([stage.sweep.search_space for stage in stages]):
            if not re.fullmatch(r"[\w.+-]*", text):
                raise InputError(
                    f"{brief(text)} is refused, because trialCommand evaluates its parameters as code. "
                    "Use letters, digits and . _ + -, or add the value to the sweep file."
                )
    if any("\0" in text for text in _texts(given)):
        raise InputError("a value holds a NUL character. Remove it.")


def _refuse_new_overrides(spaces: list[Any], given: Any) -> None:
    """Any key of a Hydra config could be a path, and a `_target_` is code."""
    known = _keys(spaces) | {"_type", "_value"}
    chooses_code = any(key.endswith("_target_") for key in known)
    for text in _texts(given) - _texts(spaces) - known if chooses_code else _keys(given) - known:
        raise InputError(
            f"{brief(text)} is refused, because it would be a new Hydra override. Add it to the sweep file."
        )


def _keys(value: Any) -> set[str]:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set(value if isinstance(value, dict) else ()).union(*map(_keys, children))


def _texts(value: Any) -> set[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return {text for item in value for text in _texts(item)}
    return {value} if isinstance(value, str) else set()
