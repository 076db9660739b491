"""The base of every block in a sweep file, and the value types that NNI defines."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Gt
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
    StringConstraints,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_camel

from nni_airflow.errors import InputError, brief, suggest

MASK = "**********"  # what pydantic writes for a secret field


@dataclass
class FileContext:
    """The validation context while a user's file is read. Stored configs are read without one."""

    folder: Path
    notes: list[str] = field(default_factory=list)
    is_legacy: bool = False
    """NNI lets unknown keys pass in a v1 file."""


def note(info: ValidationInfo, text: str) -> None:
    if info.context and text not in info.context.notes:
        info.context.notes.append(text)


def fold(key: object) -> str:
    """NNI's spelling rule: letter case and underscores do not matter."""
    return str(key).lower().replace("_", "")


def lookup(block: Any, key: str) -> Any:
    """The value of `key`, however it is spelt, in a block that has not been validated."""
    items = block.items() if isinstance(block, dict) else ()
    return next((value for spelt, value in items if fold(spelt) == fold(key)), None)


def respell(block: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """`block` with known keys in their usual spelling, and without nulls, which mean "unset"."""
    spelling = {fold(key): key for key in known}
    written: dict[str, str] = {}
    for key in block:
        if (first := written.setdefault(spelling.get(fold(key), key), key)) != key:
            raise InputError(f"{first!r} and {key!r} are the same key. Remove one.")
    return {key: block[spelt] for key, spelt in written.items() if block[spelt] is not None}


class Block(BaseModel):
    """A mapping of the sweep file."""

    # Building validators on first use keeps DAG parsing fast: most platforms are never needed.
    model_config = ConfigDict(
        alias_generator=to_camel,
        serialize_by_alias=True,
        extra="forbid",
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )
    obsolete: ClassVar[dict[str, str]] = {}
    """NNI's keys that change nothing here, each with the reason."""
    meant_by: ClassVar[dict[str, str]] = {}
    """What other tuners call some keys, folded, where the closest spelling would mislead."""
    advice: ClassVar[dict[str, str]] = {}
    """For keys that users expect here, folded: what to write instead."""

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, block: Any, info: ValidationInfo) -> Any:
        if not isinstance(block, dict):
            return block
        known = [field.alias or name for name, field in cls.model_fields.items()]
        block = respell(block, [*known, *cls.obsolete])
        for key in [key for key in block if key in cls.obsolete]:
            del block[key]
            note(info, f"{key} is ignored: {cls.obsolete[key]}.")
        unknown = [key for key in block if key not in known] if cls.model_config["extra"] == "forbid" else []
        fixes = {
            key: cls.advice.get(fold(key)) or suggest(cls.meant_by.get(fold(key), key), known) for key in unknown[:10]
        }
        problems = [f"unknown key {brief(key)}. {fix}" for key, fix in fixes.items()]
        if problems and not (info.context and info.context.is_legacy):
            raise InputError("\n".join(problems))
        for problem in problems:
            note(info, f"ignoring the {problem}")
        return {key: value for key, value in block.items() if key not in unknown} if unknown else block


def _quantity(value: Any, units: dict[str, float], example: str) -> Any:
    if not isinstance(value, str | bool):
        return value
    match = re.fullmatch(r"\s*(\d{1,15}\.?\d*|\.\d+)\s*([a-z]+)\s*", str(value).lower())
    if not match or match[2] not in units:
        raise InputError(
            f"{brief(value)} is not a number with one of the units {', '.join(units)}. Write it like {example}."
        )
    return math.ceil(round(float(match[1]) * units[match[2]], 6))


def _seconds(value: Any) -> Any:
    return _quantity(value, {"d": 86400, "h": 3600, "m": 60, "s": 1}, "90s or 1.5h")


def _megabytes(value: Any) -> Any:
    units = {"tb": 2**20, "gb": 2**10, "mb": 1, "kb": 2**-10, "b": 2**-20}
    units |= {"ti": 2**20, "gi": 2**10, "mi": 1}  # as Kubernetes writes them
    return _quantity(value, units, "512mb or 8gb")


def _gpu_indices(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return value if isinstance(value, list) else [value]


def _distinct(indices: list[int]) -> list[int]:
    if len(set(indices)) < len(indices):
        raise InputError(f"{brief(indices)} names a GPU twice. Name each once.")
    return indices


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"{str(value).lower()} is not a number. Write a whole number.")
    return value


def _resolve(path: str, info: ValidationInfo) -> str:
    if not info.context or "://" in path:
        return path
    try:
        return str((info.context.folder / Path(path).expanduser()).resolve())
    except (OSError, RuntimeError) as error:
        raise InputError(f"{brief(path)} cannot be resolved ({error}). Write the full path.") from None


def _existing_folder(path: str, info: ValidationInfo) -> str:
    if info.context and not os.path.isdir(path):
        raise InputError(f"{path} is not a folder. Paths are relative to the sweep file.")
    return path


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _lowercase(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def absolute_address(address: str) -> str:
    """A URL as it is, and a path in full."""
    return address if "://" in address else os.path.abspath(os.path.expanduser(address))


def format_duration(seconds: float) -> str:
    """Seconds in the sweep file's notation."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds and seconds % size == 0:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.10g}s"


# None of these holds a `Field`. Merging two of those, pydantic 2.11 drops all validators of a kind but the last.
AnyCase = BeforeValidator(_lowercase)
OneOrMany = BeforeValidator(_listed)
Count = Annotated[int, Ge(0), BeforeValidator(_no_boolean)]
PositiveCount = Annotated[int, Ge(1), BeforeValidator(_no_boolean)]
Seconds = Annotated[float, Ge(0), BeforeValidator(_seconds, json_schema_input_type=float | str)]
PositiveSeconds = Annotated[float, Gt(0), BeforeValidator(_seconds, json_schema_input_type=float | str)]
Megabytes = Annotated[float, Gt(0), BeforeValidator(_megabytes, json_schema_input_type=float | str)]
GpuIndices = Annotated[
    list[Count],
    BeforeValidator(_gpu_indices, json_schema_input_type=int | str | list[int]),
    AfterValidator(_distinct),
]
Text = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
LocalPath = Annotated[Text, AfterValidator(_resolve)]
LocalFolder = Annotated[LocalPath, AfterValidator(_existing_folder)]
Secret = Annotated[SecretStr, BeforeValidator(_as_text, json_schema_input_type=str | int)]
