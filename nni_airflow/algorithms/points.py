"""Ways to come by points of a space: at random, in grid order, without repeats, and from a trial's parameters."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nni_airflow.config.dimensions import Integers, Reals
from nni_airflow.config.space import Choice, Constant, Dimension, Entry, Point, Space, identity


def draw(dimension: Dimension, generator: random.Random) -> float:
    return generator.randrange(len(dimension.options)) if isinstance(dimension, Choice) else generator.random()


def random_point(space: Space, generator: random.Random) -> Point:
    return space.point(lambda dimension: draw(dimension, generator))


def grid(space: Space) -> Iterator[Point]:
    """Ever finer grids, the last parameter changing fastest. Each repeats the points of the one before."""
    for depth in itertools.count():
        yield from _product(space.dimensions, depth)
        if all(isinstance(d, Choice) or d.is_covered(depth) for d in space.walk()):
            return


def _product(dimensions: Sequence[Dimension], depth: int) -> Iterator[Point]:
    """Unlike itertools.product, this never lists an axis, which may be a billion integers long."""
    if not dimensions:
        yield {}
        return
    half = len(dimensions) // 2
    if not half:
        yield from _axis(dimensions[0], depth)
        return
    for slow in _product(dimensions[:half], depth):
        for fast in _product(dimensions[half:], depth):
            yield slow | fast


def _axis(dimension: Dimension, depth: int) -> Iterator[Point]:
    if not isinstance(dimension, Choice):
        yield from ({dimension.key: quantile} for quantile in dimension.grid(depth))
        return
    for index, option in enumerate(dimension.options):
        for nested in _product(option.dimensions if isinstance(option, Space) else (), depth):
            yield {dimension.key: index, **nested}


class Unvisited:
    """Keeps a search from visiting a parameter set twice."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._visited: set[str] = set()
        self._grid = grid(space)

    def __contains__(self, point: Point) -> bool:
        return identity(self._space.parameters(point)) not in self._visited

    def visit(self, point: Point) -> None:
        self._visited.add(identity(self._space.parameters(point)))

    def take(self, candidates: Iterable[Point]) -> Point | None:
        """The first new candidate, or else the first new point of the grid. None if all are visited."""
        for point in itertools.chain(candidates, self._grid):
            if point in self:
                self.visit(point)
                return point
        return None

    def take_or_draw(self, candidates: Iterable[Point], generator: random.Random) -> Point | None:
        draws = (random_point(self._space, generator) for _ in range(50))
        return self.take(itertools.chain(candidates, draws))


class OutsideError(ValueError):
    """The message names the parameter."""


def locate(space: Space, parameters: Any, *, rounds: bool = True) -> Point:
    """Parameters that the space has lost are ignored. Those that it has gained are missing from the point.

    A value between two steps is taken for the nearer one if it `rounds`, and otherwise lies outside.
    """
    if (values := space.take_apart(parameters)) is None:
        raise OutsideError("the whole of them")
    point: Point = {}
    for name, entry in space.entries.items():
        if name in values:
            if (found := _in_entry(entry, values[name], rounds)) is None:
                raise OutsideError(name)
            point |= found
    return point


def part_of_point(space: Space, parameters: Any, *, rounds: bool = True) -> Point | None:
    """As `locate`, with None for parameters that lie outside the space."""
    try:
        return locate(space, parameters, rounds=rounds)
    except OutsideError:
        return None


def point_of(space: Space, parameters: Any) -> Point | None:
    """Only if they give each of its parameters a value that it allows: no tuner suggests this point again."""
    point = part_of_point(space, parameters, rounds=False)
    return point if point is not None and point == completed(space, point) else None


def completed(space: Space, point: Point) -> Point:
    """With the first option, or the middle of the range, for what it lacks."""
    return space.point(lambda dimension: point.get(dimension.key, 0 if isinstance(dimension, Choice) else 0.5))


def exactly(located: Any, original: Any) -> Any:
    """The parameters at a located point, without the rounding that the way there and back has added."""
    if isinstance(located, dict) and isinstance(original, dict):
        return {name: exactly(value, original.get(name)) for name, value in located.items()}
    if isinstance(located, list) and isinstance(original, list) and len(located) == len(original):
        return list(map(exactly, located, original))
    if not isinstance(located, float) or not isinstance(original, float):
        return located
    is_a_step = located == float(f"{original:.10g}")
    return original if math.isclose(located, original, rel_tol=1e-7) and not is_a_step else located


def _in_entry(entry: Entry, value: Any, rounds: bool) -> Point | None:
    match entry:
        case Constant():
            return {}
        case Space():
            return None if entry.take_apart(value) is None else locate(entry, value, rounds=rounds)
        case Choice():
            return _in_choice(entry, value, rounds)
    return _in_range(entry, value, rounds)


def _in_choice(choice: Choice, value: Any, rounds: bool) -> Point | None:
    outside, wanted = None, identity(value)
    for index, option in enumerate(choice.options):
        if isinstance(option, Constant):
            if identity(option.value) == wanted:
                return {choice.key: index}
        elif option.could_give(value):
            try:
                return {choice.key: index, **locate(option, value, rounds=rounds)}
            except OutsideError as error:  # another option may differ from this one only in its ranges
                outside = error if option.form == "mapping" else outside
    if outside:
        raise outside
    return None


def _in_range(dimension: Integers | Reals, value: Any, rounds: bool) -> Point | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not dimension.at(0) <= value <= dimension.at(1):
        return None
    quantile = dimension.quantile_of(value)
    if dimension.step and not rounds and abs(dimension.at(quantile) - value) > dimension.step * 1e-6:
        return None
    return {dimension.key: quantile}
