"""A trial's parameters as the flags that argparse reads, for `<% $argparse.flags %>`."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any

from nni_airflow.config.references import as_text


def as_flags(parameters: dict[str, Any], options: Collection[str], prefix: str = "") -> Iterator[str]:
    """`options` are the words after `flags`. A named option is its choice's value, and its own parameters follow."""
    for key, value in parameters.items():
        name = prefix.removesuffix(".") if key == "_name" and prefix else prefix * ("flat" not in options) + key
        if isinstance(value, dict):
            yield from as_flags(value, options, f"{name}.")
        elif value is not None:
            yield from _flag(name.replace("_", "-") if "hyphens" in options else name, value, options)


def _flag(name: str, value: Any, options: Collection[str]) -> list[str]:
    flag = name if name.startswith("-") else f"--{name}"
    if isinstance(value, bool) and "booleans" not in options:
        return [flag] if value else [f"--no-{flag.lstrip('-')}"] * ("negations" in options)
    if isinstance(value, list):
        return [flag, *map(_word, value)]
    word = as_text(value)
    return [f"{flag}={word}"] if "equals" in options or word.startswith("-") else [flag, word]


def _word(item: Any) -> str:
    """Without an exponent, since argparse takes -1e-05 for a flag."""
    return f"{Decimal(repr(item)):f}" if isinstance(item, float) and item < 0 else as_text(item)
