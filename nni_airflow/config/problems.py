"""Turns pydantic's errors into lines that name the field, the value and the fix."""

import re

from pydantic import ValidationError

from nni_airflow.errors import brief
from nni_airflow.runner.secrecy import is_secret_variable, leaves, secrets_within

_MAX_LINES = 20
_SECRET_KEYS = {"password", "sshPassphrase", "token", "storageAccountKey", "accessKeySecret", "env", "secrets"}
_WORDING = {
    "model_type": "should be a mapping of keys to values",
    "dict_type": "should be a mapping of keys to values",
    "string_type": "should be text; put it in quotes",
    "string_too_short": "should not be empty",
    "string_pattern_mismatch": "holds a character that is not allowed there",
    "list_type": "should be a list; start each entry with a dash",
    "too_short": "should not be empty",
}


def describe(error: ValidationError, within: tuple[str, ...] = ()) -> list[str]:
    lines = []
    for problem in error.errors(include_url=False):
        path = tuple(_without_a_value(part) for part in (*within, *problem["loc"]))
        if problem["type"] == "value_error":
            texts = str(problem["ctx"]["error"]).splitlines()
        elif problem["type"] == "missing":
            texts = ["is missing. Add it."]
        else:
            is_secret = _SECRET_KEYS.intersection(path) or _shows_a_secret(problem["input"])
            value = "the value" if is_secret else brief(problem["input"])
            rule = _WORDING.get(problem["type"], problem["msg"].removeprefix("Input "))
            texts = [f"{value} {rule}." if rule.startswith(("should", "holds")) else f"{value}: {rule}."]
        field = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in path if part != "[key]"
        ).lstrip(".")
        lines += [f"{field}: {text}" if field else text for text in texts]
    return lines[:_MAX_LINES]


def _shows_a_secret(block: object) -> bool:
    return any(is_secret_variable(name, value) or any(secrets_within(value)) for _, name, value in leaves(block))


def _without_a_value(key: str | int) -> str | int:
    """Where the space after a colon is missing, as in {TOKEN:abc}, the value is read as a part of the key."""
    return re.sub(r"(?s)(?<=[:=]).+", "…", key) if isinstance(key, str) else key
