"""What the repeats of one parameter set amount to."""

import statistics
from collections.abc import Sequence
from typing import Any

from nni_airflow.engine.stored.records import Finished

_WORST_FIRST = ("FAILED", "CANCELED", "EARLY_STOPPED", "SUCCEEDED")


def combined(results: Sequence[Finished]) -> Finished:
    """The result of a parameter set, from those of all its repeats in order.

    It has a score only if each of them has, so that none wins on fewer. It meets a constraint only if each does.
    """
    if len(results) == 1:
        return results[0]
    worst = min(results, key=lambda one: (_WORST_FIRST.index(one.state), -max(one.excess or [0])))
    is_scored = all(one.values for one in results)
    return Finished(
        worst.search,
        results[0].number,
        worst.state,
        mean_of([one.values for one in results]) if is_scored else None,
        mean_of([one.reported for one in results]) if is_scored else None,
        worst.reason and f"in repeat {results.index(worst)}, {worst.reason}",
        max(one.at for one in results),
        was_killed=any(one.was_killed for one in results),
        excess=_largest([one.excess or [] for one in results]) if is_scored else None,
    )


def mean_of(values: Sequence[Any]) -> Any:
    """Of JSON values, number by number. Of texts it is the first, as with outputs, and of unlike values None."""
    first = values[0]
    if all(value == first or (isinstance(value, str) and isinstance(first, str)) for value in values):
        return first
    if all(isinstance(value, int | float) for value in values):
        return float(statistics.mean(values))
    if all(isinstance(value, dict) for value in values):
        return {name: mean_of([value.get(name) for value in values]) for name in first}
    if all(isinstance(value, list) and len(value) == len(first) for value in values):
        return [mean_of(column) for column in zip(*values, strict=True)]
    return None


def _largest(rows: list[list[float]]) -> list[float] | None:
    return [max(row[index] for row in rows if index < len(row)) for index in range(max(map(len, rows)))] or None
