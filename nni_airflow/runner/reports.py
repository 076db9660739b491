"""What a trial reports: records in NNI's metrics file, and lines that `objective.pattern` matches."""

from __future__ import annotations

import json
import math
import re
from collections import deque
from pathlib import Path
from typing import Any, Callable, Mapping

from .files import read_if_present

MAX_METRIC_BYTES = 64 * 2**10
MAX_REPORTS = 1_000_000
_MAX_DEPTH = 16
_HEADER = re.compile(rb"ME(\d{6})")


class ReportError(ValueError):
    pass


class MetricsFile:
    """Reads `ME`, a six-digit length and a JSON record, over and over. Nothing in it is ever unpickled."""

    def __init__(self, path: Path, mask: Callable[[str], str]) -> None:
        self._path = path
        self._mask = mask
        self._offset = 0

    def read(self) -> list[tuple[str, Any]]:
        """Some of the new records, as (`PERIODICAL` or `FINAL`, metric) or (`REQUEST_PARAMETER`, phase)."""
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

    def _parse(self, data: bytes) -> tuple[str, Any]:
        try:
            record = json.loads(data)
            if record["type"] == "REQUEST_PARAMETER":
                return "REQUEST_PARAMETER", int(record["parameter_index"])
            size, metric = len(record["value"]), json.loads(record["value"])
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise ReportError(f"wrote a metric record that cannot be read ({error!r})") from None
        if size > MAX_METRIC_BYTES:
            raise ReportError(
                f"reported a metric of {size:,} bytes, above the limit of {MAX_METRIC_BYTES:,}; "
                "save large values in NNI_OUTPUT_DIR"
            )
        return "FINAL" if record["type"] == "FINAL" else "PERIODICAL", self._clean(metric, 0)

    def _clean(self, value: Any, depth: int) -> Any:
        """`value` as strict JSON, without secrets."""
        if depth > _MAX_DEPTH:
            raise ReportError(f"reported a metric nested deeper than {_MAX_DEPTH} levels")
        if isinstance(value, dict):
            if "__ndarray__" in value:  # how the real NNI sends numpy arrays, even 0-d ones
                return self._clean(value["__ndarray__"], depth + 1)
            if "__nni_obj__" in value:
                return "<a pickled object>"
            return {key: self._clean(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self._clean(item, depth + 1) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        return self._mask(value) if isinstance(value, str) else value


class PrintedMetrics:
    """One thread feeds it output; another takes the matches."""

    def __init__(self, patterns: Mapping[str, str], mask: Callable[[str], str]) -> None:
        self._patterns = {metric: re.compile(pattern) for metric, pattern in patterns.items()}
        self._mask = mask
        self._matches: deque[dict[str, Any]] = deque()
        self.latest: dict[str, Any] = {}

    def feed(self, lines: bytes) -> None:
        if not self._patterns:
            return
        for line in lines.decode(errors="replace").splitlines():
            matches = ((metric, pattern.search(line)) for metric, pattern in self._patterns.items())
            found: dict[str, Any] = {}
            for metric, match in matches:
                found.update(self._read(metric, match) if match else ())
            if found:
                self.latest.update(found)
                self._matches.append(found)

    def take(self) -> list[tuple[str, Any]]:
        return [("PERIODICAL", self._matches.popleft()) for _ in range(min(len(self._matches), 1000))]

    def _read(self, metric: str, match: re.Match[str]) -> dict[str, Any]:
        """The metric is the first group that is not named `step`."""
        step = match.re.groupindex.get("step")
        group = next((index for index in range(1, match.re.groups + 1) if index != step), 0)
        return {metric: self._number(match[group]), **({"step": self._number(match[step])} if step else {})}

    def _number(self, text: str | None) -> float | str:
        try:
            number = float(text or "")
        except ValueError:
            return self._mask(text or "")[:100]
        return number if math.isfinite(number) else str(number)
