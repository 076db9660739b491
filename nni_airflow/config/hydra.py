"""A trial's parameters in the grammar of Hydra's command line, where JSON's types and text would not survive."""

import json
import re
from collections.abc import Iterator
from typing import Any

OVERRIDES = ("hydra", "overrides")
"""The reference that stands for them."""
RUN_FOLDER = "hydra.run.dir=${oc.env:NNI_OUTPUT_DIR}"
"""Hydra's own is named by the second, so trials would share it."""


def overrides(parameters: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """A named option selects that config of a group, and its own parameters go under it."""
    for name, value in parameters.items():
        key = prefix.removesuffix(".") if name == "_name" and prefix else prefix + name
        if isinstance(value, dict) and value:
            yield from overrides(value, f"{key}.")
        else:
            yield f"{key}={_literal(value)}"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    if isinstance(value, dict):
        entries = (f"{_escaped_key(name)}:{_literal(child)}" for name, child in value.items())
        return f"{{{','.join(entries)}}}"
    if not isinstance(value, str):
        return json.dumps(value)
    # Backslashes are special only before an interpolation or a quote.
    inert = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return "'{}'".format(re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + found[2].replace("'", r"\'"), inert))


def _escaped_key(name: str) -> str:
    return re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", name)
