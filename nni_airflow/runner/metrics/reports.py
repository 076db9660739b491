"""What a trial reports through NNI's metrics file."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ..files import read_if_present

MAX_METRIC_BYTES = 64 * 2**10
MAX_REPORTS = 1_000_000
_MAX_DEPTH = 16
OPTUNA_RECORDS = ("DECLARED", "ANNOTATED", "VALUE_QUESTION", "PRUNE_QUESTION", "PRUNED")
"""The kinds of records that an Optuna objective writes beside its metrics."""
_HEADER = re.compile(rb"ME(\d{6})")


class ReportError(ValueError):
    pass


class UnfairError(ReportError):
    """The sweep, and not the trial, is at fault. The trial might have won, so no other can be called the best."""


class Report(NamedTuple):
    kind: str
    """`PERIODICAL`, `FINAL`, `REQUEST_PARAMETER`, or one of `OPTUNA_RECORDS`."""
    value: Any
    """The metric, or the phase that is asked for."""
    sequence: object = None
    sender: dict[str, object] | None = None
    """The variables that tell its rank. The real NNI sends none."""


class MetricsFile:
    """Reads `ME`, a six-digit length and a JSON record, over and over. Nothing in it is ever unpickled."""

    def __init__(self, path: Path, mask: Callable[[str], str]) -> None:
        self._path = path
        self._mask = mask
        self._offset = 0

    def read(self) -> list[Report]:
        """Some of the new records."""
        data = read_if_present(self._path, self._offset, 2**20)  # NNI's records are under a megabyte
        records, position = [], 0
        while len(data) - position >= 8:
            header = _HEADER.match(data, position)
            if not header:
                raise ReportError("wrote something other than NNI's records to its metrics file")
            end = header.end() + int(header[1])
            if end > len(data):
                break
            records.append(self._parse(data[header.end() : end]))
            position = end
        self._offset += position
        return records

    def _parse(self, data: bytes) -> Report:
        try:
            record = json.loads(data)
            sender = dict(record["sender"]) if "sender" in record else None
            if record["type"] == "REQUEST_PARAMETER":
                return Report("REQUEST_PARAMETER", int(record["parameter_index"]), sender=sender)
            size, metric = len(record["value"]), json.loads(record["value"])
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise ReportError(f"wrote a metric record that cannot be read ({self._mask(repr(error))})") from None
        if size > MAX_METRIC_BYTES:
            raise ReportError(
                f"reported a metric of {size:,} bytes, above the limit of {MAX_METRIC_BYTES:,}; "
                "save large values in NNI_OUTPUT_DIR"
            )
        kind = record["type"] if record["type"] in ("FINAL", *OPTUNA_RECORDS) else "PERIODICAL"
        cleaned = self._clean(metric, 0)
        if kind in ("DECLARED", "VALUE_QUESTION") and cleaned != metric:
            raise ReportError(
                "has a parameter whose name or choices hold a secret, and those would be stored. Rename it, or "
                "change the secret"
            )
        return Report(kind, cleaned, record.get("sequence"), sender)

    def _clean(self, value: Any, depth: int) -> Any:
        """`value` as strict JSON, without secrets."""
        if depth > _MAX_DEPTH:
            raise ReportError(f"reported a metric nested deeper than {_MAX_DEPTH} levels")
        if isinstance(value, dict):
            if "__ndarray__" in value:  # how the real NNI sends numpy arrays, even 0-d ones
                return self._clean(value["__ndarray__"], depth + 1)
            if "__nni_obj__" in value:
                return "<a pickled object>"
            cleaned: dict[str, Any] = {}
            for position, (key, item) in enumerate(value.items()):
                name = self._mask(key)
                is_taken = name != key and (name in cleaned or name in value)
                cleaned[f"{name} ({position})" if is_taken else name] = self._clean(item, depth + 1)
            return cleaned
        if isinstance(value, list):
            return [self._clean(item, depth + 1) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        return self._mask(value) if isinstance(value, str) else value
