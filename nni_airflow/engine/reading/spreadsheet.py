"""Trials as CSV, for the command line and the Sweep tab alike."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from nni_airflow.config.references import as_text
from nni_airflow.engine.reading.results import as_columns
from nni_airflow.engine.stored.format import Json

_COLUMNS = ("stage", "number", "state", "value", "environment", "attempts", "started", "ended", "reason", "output")
_OPTIONAL_COLUMNS = ("item", "repeat", "seed", "mean", "spread")


def csv_records(trials: list[Json]) -> list[str]:
    """The header, and then a record for each described trial. Each has its line ending."""
    rows = [
        {column: trial[column] for column in (*_COLUMNS, *_OPTIONAL_COLUMNS) if column in trial}
        | as_columns(trial, "parameters", "metrics", "upstream")
        for trial in trials
    ]
    columns = list(dict.fromkeys([*_COLUMNS, *(column for row in rows for column in row)]))
    return [_record(columns), *(_record(_cell(row.get(column)) for column in columns) for row in rows)]


def _record(cells: Iterable[str]) -> str:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return "" if value is None else as_text(value)
