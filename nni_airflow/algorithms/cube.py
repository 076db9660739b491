"""A search space as a unit cube, so that NumPy can work on hundreds of points at once."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nni_airflow.config.dimensions import Integers, Reals
from nni_airflow.config.space import Choice, Constant, Point, Space

Array = NDArray[np.float64]

_MOST_LEVELS, _CELLS = 256, 2048


class Condition(NamedTuple):
    """A point has the dimension `child` only if it has `parent`, and not at one of the `excluded` coordinates."""

    child: int
    parent: int
    excluded: Sequence[float]


class Cube:
    """A point is a row, with a column for each dimension, and NaN for those that its branch does not have.

    A dimension with few values is always at the middle of one value's share of the range.
    """

    def __init__(self, space: Space) -> None:
        self.space, self.dimensions = space, list(space.walk())
        self._orders = {index: _order_of(one) for index, one in enumerate(self.dimensions) if isinstance(one, Choice)}
        self.is_category = np.array([isinstance(one, Choice) and not _is_numeric(one) for one in self.dimensions])
        """For each column, whether its values have no order."""
        self.conditions = list(self._conditions_of_branches())
        """A parent's own come before its children's."""

    def rows(self, points: Sequence[Point]) -> Array:
        rows = np.array([[point.get(one.key, np.nan) for one in self.dimensions] for point in points], dtype=float)
        rows = rows.reshape(len(points), len(self.dimensions))
        for index, order in self._orders.items():
            has_it = ~np.isnan(rows[:, index])
            rows[has_it, index] = (np.argsort(order)[rows[has_it, index].astype(int)] + 0.5) / len(order)
        return self._snapped(rows)

    def point(self, row: Array) -> Point:
        """`row` has every column."""
        values = {one.key: float(value) for one, value in zip(self.dimensions, row, strict=True)}
        for index, order in self._orders.items():
            values[self.dimensions[index].key] = order[min(int(row[index] * len(order)), len(order) - 1)]
        return self.space.point(lambda dimension: values[dimension.key])

    def as_tried(self, rows: Array) -> Array:
        """What trials would get of rows that have every column."""
        rows = self._snapped(rows.copy())
        for child, parent, excluded in self.conditions:
            rows[np.isnan(rows[:, parent]) | np.isin(rows[:, parent], excluded), child] = np.nan
        return rows

    def _snapped(self, rows: Array) -> Array:
        for index, dimension in enumerate(self.dimensions):
            column = rows[:, index]
            if isinstance(dimension, Choice):
                count = len(dimension.options)
                column[:] = (np.minimum(np.floor(column * count), count - 1) + 0.5) / count
            elif dimension.size <= _MOST_LEVELS:
                edges, middles = _levels(dimension)
                column[:] = np.where(np.isnan(column), np.nan, middles[np.searchsorted(edges, column)])
        return rows

    def _conditions_of_branches(self) -> Iterable[Condition]:
        columns = {one.key: index for index, one in enumerate(self.dimensions)}
        for parent, order in self._orders.items():
            choice = self.dimensions[parent]
            assert isinstance(choice, Choice)
            for position, index in enumerate(order):
                if isinstance(option := choice.options[index], Space):
                    others = [(other + 0.5) / len(order) for other in range(len(order)) if other != position]
                    yield from (Condition(columns[one.key], parent, others) for one in option.dimensions)


def _is_numeric(choice: Choice) -> bool:
    """In a choice like 16, 32 and 64, neighbours are alike."""
    return all(isinstance(option, Constant) and type(option.value) in (int, float) for option in choice.options)


def _order_of(choice: Choice) -> list[int]:
    """The indexes of its options, from one side of the cube to the other."""
    values = [option.value for option in choice.options if isinstance(option, Constant)]
    return sorted(range(len(choice.options)), key=values.__getitem__ if _is_numeric(choice) else None)


@functools.lru_cache(1024)
def _levels(dimension: Integers | Reals) -> tuple[Array, Array]:
    """The quantiles between its values, and those of the values."""
    grid = np.linspace(0, 1, _CELLS)
    values, firsts = np.unique([dimension.at(quantile) for quantile in grid], return_index=True)
    return grid[firsts[1:]] - 0.5 / _CELLS, np.array([dimension.quantile_of(value) for value in values.tolist()])
