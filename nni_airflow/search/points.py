"""Ways to come by points of a space: at random, in grid order, and without repeats."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

from nni_airflow.spec.space import Choice, Dimension, Point, Space, identity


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
