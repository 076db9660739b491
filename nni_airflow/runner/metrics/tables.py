"""The rows of a CSV, JSON or JSON lines file in which a script logs its metrics."""

from __future__ import annotations

import csv
import io
import json
import re
from contextlib import suppress
from typing import Any, Dict, Iterator

Row = Dict[str, Any]

_SEPARATORS = ",;\t|"
_LINES_ABOVE_THE_HEADER = 20
_MISSING = ("", "na", "n/a", "none", "null", "-")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.I)
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WHITESPACE = re.compile(r"\s*")


class TableError(ValueError):
    """The message completes a sentence that begins with the file's name."""


def rows_of(data: bytes, metric: str, *, is_whole: bool) -> Iterator[Row]:
    """The numbers of each row that has `metric`. Unless it `is_whole`, the file may end in the middle of a row."""
    text = _text_of(data)
    if _is_json(text):
        for row in _json_rows(text, metric, is_whole):
            yield from _with_numbers(row, metric, "", "")
        return
    lines = io.StringIO(text if is_whole else text[: max(text.rfind("\n"), text.rfind("\r")) + 1], newline="")
    if not (separator := _separator_of(lines, metric)):
        return
    header: list[str] = []
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(_is_named(cell, metric) for cell in cells):  # a script that appends may write its header again
                header = [cell.strip().lstrip("#\ufeff").strip() for cell in cells]
                if header.count(metric) > 1:
                    raise TableError(f"has two columns {metric!r}. Rename one")
            elif header and cells and not cells[0].startswith("#"):
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise TableError(f"has more cells in line {reader.line_num} than its header has names. Add those")
                yield from _with_numbers(dict(zip(header, cells)), metric, separator, f" in line {reader.line_num}")
    except csv.Error as error:
        raise TableError(f"is no valid CSV in line {reader.line_num} ({error}). Write it with `csv`") from None


def names_in(data: bytes) -> list[str]:
    """The names of a file's columns or keys, as far as its start shows them."""
    text = _text_of(data)
    if _is_json(text):
        with suppress(ValueError, RecursionError):  # it may be cut off
            if isinstance(first := json.JSONDecoder().raw_decode(text.lstrip())[0], dict):
                flat = {
                    name: value[0] if isinstance(value, list) and value else value
                    for name, value in _flattened(first, "")
                }
                if not any(isinstance(value, dict) for value in flat.values()):
                    return [name for name, value in flat.items() if _number(value, "") is not None]
        return list(dict.fromkeys(re.findall(r'"([^"\\\d][^"\\]*)"\s*:[\s\[]*(?:-?\d|NaN)', text)))
    cells = (cell.strip('" ') for cell in re.split(f"[{_SEPARATORS}]", (text.splitlines() or [""])[0]))
    return [cell for cell in cells if cell and not _NUMBER.fullmatch(cell)]


def _text_of(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), errors="replace")


def _is_json(text: str) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*([\[{\]]|$))", text))


def _is_named(cell: str, metric: str) -> bool:
    return cell.strip().lstrip("#\ufeff").strip().casefold() == metric.casefold()


def _separator_of(lines: io.StringIO, metric: str) -> str | None:
    """The one that makes `metric` a column. `lines` is left at the start of the header."""
    for _ in range(_LINES_ABOVE_THE_HEADER):
        start, line = lines.tell(), lines.readline()
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if any(_is_named(cell, metric) for cell in cells):
                    lines.seek(start)
                    return separator if len(cells) > 1 else "\t"
    return None


def _json_rows(text: str, metric: str, is_whole: bool) -> Iterator[Row]:
    decoder, position = json.JSONDecoder(), 0
    while (position := _WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, position = decoder.raw_decode(text, position)
            yield from _rows_in(document, metric)
        except (json.JSONDecodeError, RecursionError) as error:
            if not is_whole:
                return
            raise TableError(f"is no valid JSON ({error}). Write it with `json.dump`") from None


def _rows_in(document: Any, metric: str) -> list[Row]:
    """From a row, a list of rows, a list for each column, or a list of rows under some key."""
    if isinstance(document, list):
        return [row for item in document if isinstance(item, (dict, list)) for row in _rows_in(item, metric)]
    if not isinstance(document, dict):
        return []
    flat = dict(_flattened(document, ""))
    if not (key := _key_for(flat, metric)):
        found = {name: rows for name, value in flat.items() if (rows := _rows_in(value, metric))}
        if len(found) > 1:
            raise TableError(f"has {metric!r} under each of {', '.join(found)}. Give the metrics different names")
        return next(iter(found.values()), [])
    if not isinstance(flat[key], list):
        return [flat]
    columns = {name: value for name, value in flat.items() if isinstance(value, list) and len(value) == len(flat[key])}
    return [dict(zip(columns, values)) for values in zip(*columns.values())]


def _flattened(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in mapping.items():
        if not isinstance(value, dict):
            yield prefix + name, value
        elif value and list(value) == list(map(str, range(len(value)))):  # a column, as pandas writes it
            yield prefix + name, list(value.values())
        else:
            yield from _flattened(value, f"{prefix}{name}.")


def _key_for(row: Row, metric: str) -> str | None:
    return metric if metric in row else next((name for name in row if _is_named(name, metric)), None)


def _with_numbers(row: Row, metric: str, separator: str, where: str) -> Iterator[Row]:
    key = _key_for(row, metric)
    if not key or str(row[key]).strip().lower() in _MISSING:
        return
    if (value := _number(row[key], separator)) is None:
        fix = "Write it as a plain number, like 0.25"
        raise TableError(f"has {str(row[key])[:80]!r} for {metric!r}{where}, which is no number. {fix}")
    numbers = ((name, _number(cell, separator)) for name, cell in row.items() if name and name != key)
    yield {metric: value, **{name: number for name, number in numbers if number is not None}}


def _number(cell: Any, separator: str) -> float | None:
    if not isinstance(cell, str):
        return cell if isinstance(cell, (int, float)) and not isinstance(cell, bool) else None
    text = cell.strip().replace("\u2212", "-")
    if _DECIMAL_COMMA.fullmatch(text) and (separator == ";" or not _LIKE_THOUSANDS.fullmatch(text)):
        text = text.replace(",", ".")
    return None if not _NUMBER.fullmatch(text) else int(text) if re.fullmatch(r"-?\d{1,15}", text) else float(text)
