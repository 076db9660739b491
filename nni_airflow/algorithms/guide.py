"""Finds promising points from this run's results together with earlier runs', by one Gaussian process.

Runs are alike to a degree that is estimated from the results. So after a slight drift the old ones give the shape of
the landscape, and after an upheaval they are soon ignored. Each run has a level of its own: only shapes carry over.
"""

import functools
import math
import random
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from nni_airflow.algorithms.points import draw, random_point
from nni_airflow.config.space import Choice, Dimension, Point, Space

Array = NDArray[np.float64]
Observation = tuple[Point, float]

_LATEST_RUN, _OLDER_RUNS = 80, 25  # observations, since the work grows with their cube
_LIKENESSES = (0.0, 0.5, 0.8, 0.95, 0.99)
_SCALES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
_NOISES = (1e-4, 1e-2, 1e-1)
_UPHEAVAL, _ENOUGH_ALONE, _WIDENINGS = 0.5, 8, (0.5, 1, 2, 4)
_STEPS = (0.3, 0.15, 0.06, 0.02)
_CANDIDATES = 150
_MARGIN = 0.1  # of the scores' spread. A smaller gain is not worth a trial


class Guide:
    def __init__(self, space: Space, past: Sequence[Sequence[Observation]]) -> None:
        """Each run's observations come best first, and the latest run first."""
        self._space = space
        self._dimensions = list(space.walk())
        self._owners = [index for index, d in enumerate(self._dimensions) for _ in _features(d, {})]
        self._past = [_thinned(run, _OLDER_RUNS if age else _LATEST_RUN) for age, run in enumerate(past)]
        self._knee = _knee_of(self._past[0])

    def promising_points(
        self, finished: Sequence[Observation], running: Sequence[Point], generator: random.Random
    ) -> Iterator[Point]:
        """The most promising first. A failed trial has an infinite loss."""
        scales, noise = self._shape
        models = (
            self._model([finished, *self._past], scales, noise, likeness, self._knee) for likeness in _LIKENESSES[::-1]
        )
        model = max(models, key=lambda model: model.evidence)
        leaders = [point for point, _ in sorted(finished, key=lambda seen: seen[1])[:3]]
        if model.likeness <= _UPHEAVAL and sum(math.isfinite(loss) for _, loss in finished) >= _ENOUGH_ALONE:
            model = self._model_without_the_past(finished)
        else:
            leaders += (point for point, _ in self._past[0][:2])
        if running:  # each is taken to score as expected, which takes away the hope of a surprise there
            model = model.expecting(self._encode(running))
        points = [random_point(self._space, generator) for _ in range(_CANDIDATES)]
        for step in _STEPS:
            points += [self._near(generator.choice(leaders), step, generator) for _ in range(_CANDIDATES)]
            order = np.argsort(-model.expected_gain(self._encode(points)), kind="stable")
            points = [points[index] for index in order[:_CANDIDATES]]
            leaders = [*leaders[:1], *points[:3]]
        return iter(points)

    @functools.cached_property
    def _shape(self) -> tuple[Array, float]:
        """How far each parameter's effect reaches, and how noisy scores are: as best explains the past."""

        def evidence(scales: Array, noise: float) -> float:
            spread = np.log(scales)
            fit = self._model([[], *self._past[:2]], scales, noise, 0.9, self._knee).evidence
            return float(fit - ((spread - spread.mean()) ** 2).sum())

        count = len(self._dimensions)
        scales, noise = max(
            ((np.full(count, s), n) for s in _SCALES for n in _NOISES), key=lambda both: evidence(*both)
        )
        for index in range(count if count <= 30 else 0):
            options = (np.where(np.arange(count) == index, scale, scales) for scale in _SCALES)
            scales = max(options, key=lambda option: evidence(option, noise))
        return scales, noise

    def _model_without_the_past(self, finished: Sequence[Observation]) -> "_Model":
        """The past's scales suit the detail around its optimum, which is too fine for finding a new one."""
        scales, knee = self._shape[0], _knee_of(finished)
        models = (self._model([finished], scales * wider, noise, 0, knee) for wider in _WIDENINGS for noise in _NOISES)
        return max(models, key=lambda model: model.evidence)

    def _model(
        self, runs: Sequence[Sequence[Observation]], scales: Array, noise: float, likeness: float, knee: float
    ) -> "_Model":
        points = self._encode([point for run in runs for point, _ in run])
        ages = np.array([age for age, run in enumerate(runs) for _ in run])
        targets = np.concatenate([_tamed([loss for _, loss in run], knee) for run in runs])
        targets = (targets - targets.mean()) / (targets.std() or 1)
        return _Model(points, ages, targets, scales[self._owners], noise, likeness)

    def _encode(self, points: Sequence[Point]) -> Array:
        rows = [[value for dimension in self._dimensions for value in _features(dimension, point)] for point in points]
        return np.array(rows, dtype=float).reshape(len(points), len(self._owners))

    def _near(self, centre: Point, step: float, generator: random.Random) -> Point:
        def pick(dimension: Dimension) -> float:
            if dimension.key not in centre or (isinstance(dimension, Choice) and generator.random() < step):
                return draw(dimension, generator)
            if isinstance(dimension, Choice):
                return centre[dimension.key]
            return min(max(generator.gauss(centre[dimension.key], step), 0), 1)

        return self._space.point(pick)


class _Model:
    """Observations of age 0 are this run's."""

    def __init__(
        self, points: Array, ages: Array, targets: Array, scales: Array, noise: float, likeness: float
    ) -> None:
        self._points, self._ages, self._targets = points, ages, targets
        self._scales, self._noise, self.likeness = scales, noise, likeness
        self._factor = cho_factor(self._covariance(points, ages) + noise * np.eye(len(ages)), lower=True)
        self._weights = cho_solve(self._factor, targets)
        self._variance = max(float(targets @ self._weights) / len(ages), 1e-9)
        self.evidence = -len(ages) / 2 * np.log(self._variance) - np.log(np.diag(self._factor[0])).sum()

    def expecting(self, points: Array) -> "_Model":
        ages = np.concatenate([self._ages, np.zeros(len(points))])
        targets = np.concatenate([self._targets, self._predict(points)[0]])
        return _Model(np.vstack([self._points, points]), ages, targets, self._scales, self._noise, self.likeness)

    def expected_gain(self, points: Array) -> Array:
        current = self._points[self._ages == 0]
        to_beat = self._predict(current if len(current) else self._points)[0].min()
        mean, deviation = self._predict(points)
        z = (to_beat - _MARGIN - mean) / deviation
        return np.asarray(deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))

    def _predict(self, points: Array) -> tuple[Array, Array]:
        shared = self._covariance(points, np.zeros(len(points)))
        explained = (solve_triangular(self._factor[0], shared.T, lower=True) ** 2).sum(axis=0)
        return shared @ self._weights, np.sqrt(np.maximum(2 - explained, 1e-12) * self._variance)

    def _covariance(self, points: Array, ages: Array) -> Array:
        """Matérn 5/2, fading with the distance between runs, plus each run's own level."""
        distance = np.sqrt(5) * cdist(points / self._scales, self._points / self._scales)
        apart = np.abs(ages[:, None] - self._ages[None, :])
        return np.asarray((1 + distance + distance**2 / 3) * np.exp(-distance) * self.likeness**apart + (apart == 0))


def _knee_of(run: Sequence[Observation]) -> float:
    losses = np.array([loss for _, loss in run if math.isfinite(loss)])
    gaps = losses - losses.min()
    return float(max(np.quantile(gaps, 0.1), np.quantile(gaps, 0.9) / 300) or gaps.max() or 1)


def _tamed(losses: list[float], knee: float) -> Array:
    """So that a few dreadful scores do not flatten the differences between the good ones."""
    values = np.array(losses, dtype=float)
    if not (finite := values[np.isfinite(values)]).size:
        return np.ones(len(values))
    gaps = np.minimum(values, finite.max() + knee) - finite.min()
    return np.asarray(np.log1p(gaps / knee))


def _features(dimension: Dimension, point: Point) -> list[float]:
    """A parameter that a point does not have is put in the middle."""
    if not isinstance(dimension, Choice):
        return [point.get(dimension.key, 0.5)]
    bits = range((len(dimension.options) - 1).bit_length())
    if dimension.key not in point:
        return [0.25] * (len(dimension.options) if len(dimension.options) <= 16 else len(bits))
    index = int(point[dimension.key])
    if len(dimension.options) > 16:
        return [(index >> bit & 1) / 2 for bit in bits]
    return [(option == index) / 2 for option in range(len(dimension.options))]


def _thinned(run: Sequence[Observation], count: int) -> list[Observation]:
    """The best, and an even sample of the others."""
    rest = run[count // 2 :]
    return [*run[: count // 2], *rest[:: (2 * len(rest) - 1) // count + 1 or 1]]
