"""A Gaussian process over the rows of a `Cube`, with a Matérn 5/2 kernel and a length scale for each column.

It models `log(gap + knee)`, where the gap is a loss less the best. A small knee keeps a few dreadful losses from hiding
the differences between the good ones, and a large one changes nothing. Each range is warped too, since what matters
may be crowded at one of its ends. All of this is fitted together, as the most probable given the results.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from nni_airflow.algorithms.cube import Array

Mask = NDArray[np.bool_]


class Prior(NamedTuple):
    """For the logarithm of a hyperparameter: a normal distribution, and its bounds."""

    mean: float
    deviation: float
    low: float
    high: float


_SCALE = Prior(-1.0, 0.9, -4.5, 4.0)
_NOISE = Prior(-6.0, 2.5, -16.0, 1.0)
_KNEE = Prior(0.0, 1.5, -4.0, 5.0)  # in median gaps
_WARP = Prior(0.0, 0.25, -1.5, 1.5)
_MOST_STEPS = 20
_EDGE = 0.01  # keeps the warp's slope finite


class Data(NamedTuple):
    rows: Array
    gaps: Array
    """Each loss less the best of its run, in units of the median."""
    ages: Array
    """For each row, 0 if it is of this run, 1 if of the run before, and so on."""


@dataclass(frozen=True)
class Hyperparameters:
    is_category: Mask
    logs: Array
    """The noise and the knee, a length scale for each column, and two shapes of the warp for each with an order."""

    @property
    def noise(self) -> float:
        """As a share of the signal's variance."""
        return float(np.exp(self.logs[0]))

    @property
    def knee(self) -> float:
        return float(np.exp(self.logs[1]))

    @property
    def scales(self) -> Array:
        return np.exp(self.logs[2 : 2 + len(self.is_category)])

    def warp(self, rows: Array) -> tuple[Array, Array]:
        """The ordered columns through Kumaraswamy's distribution, and their slopes by the logarithms of its shapes."""
        a, b = np.exp(self.logs[2 + len(self.is_category) :]).reshape(2, -1)
        x = _EDGE + (1 - 2 * _EDGE) * np.nan_to_num(rows[:, ~self.is_category], nan=0.5)
        rest = 1 - x**a
        left = rest**b
        return 1 - left, np.array([b * left / rest * (1 - rest) * a * np.log(x), -b * left * np.log(rest)])

    def features(self, rows: Array) -> tuple[Array, Array]:
        """The ordered columns in units of their length scales, and the others."""
        return self.warp(rows)[0] / self.scales[~self.is_category], np.nan_to_num(rows[:, self.is_category], nan=-1)

    def distances(self, ours: tuple[Array, Array], theirs: tuple[Array, Array]) -> Array:
        """Between two sets of features, times the root of 5."""
        squares = cdist(ours[0], theirs[0], "sqeuclidean")
        for column, scale in enumerate(self.scales[self.is_category]):
            squares += (ours[1][:, column, None] != theirs[1][None, :, column]) * (0.5 / scale**2)
        return np.asarray(np.sqrt(5 * squares))


def fit(data: Data, is_category: Mask, likeness: float = 1.0) -> Hyperparameters:
    """It starts from the priors each time, so that it depends on nothing but `data`."""
    scale = _SCALE._replace(mean=_SCALE.mean + np.log(len(is_category) / 4) / 2)  # distances grow with the dimensions
    priors = np.array([_NOISE, _KNEE, *[scale] * len(is_category), *[_WARP] * (2 * int((~is_category).sum()))])
    means, deviations = priors[:, 0], priors[:, 1]

    def surprise(standardised: Array) -> tuple[float, Array]:
        model = GaussianProcess(data, Hyperparameters(is_category, means + deviations * standardised), likeness)
        return float(
            standardised @ standardised
        ) / 2 - model.evidence, standardised - deviations * model.evidence_gradient()

    bounds = (priors[:, 2:] - means[:, None]) / deviations[:, None]
    options = {"maxfun": _MOST_STEPS, "maxiter": _MOST_STEPS, "ftol": 1e-4}
    found = minimize(surprise, np.zeros(len(priors)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return Hyperparameters(is_category, means + deviations * found.x)


class GaussianProcess:
    """Runs that follow each other are alike to the degree `likeness`, and each has a level of its own."""

    def __init__(self, data: Data, hyperparameters: Hyperparameters, likeness: float = 1.0) -> None:
        self._data, self._hyper, self.likeness = data, hyperparameters, likeness
        self._features = hyperparameters.features(data.rows)
        self._distances = hyperparameters.distances(self._features, self._features)
        count, self._has_a_past = len(data.gaps), bool(data.ages.any())
        covariance = self._covariance(self._distances, data.ages[:, None])
        covariance.flat[:: count + 1] += hyperparameters.noise + 1e-9
        factor = lapack.dpotrf(covariance, lower=True)[0]
        self._whitener = lapack.dtrtri(factor, lower=True)[0]
        targets = np.log(data.gaps + hyperparameters.knee)
        ones, whitened = self._whitener.sum(axis=1), self._whitener @ targets
        residuals = whitened - ones * (ones @ whitened) / (ones @ ones)
        # Far from all results it predicts the worst of them, or a search would spend its trials in the corners.
        self._worst = targets.max()
        self._gains = self._whitener.T @ (whitened - self._worst * ones)
        self._weights, self._variance = self._whitener.T @ residuals, max(residuals @ residuals / count, 1e-12)
        self.evidence = float(-count / 2 * np.log(self._variance) - np.log(factor.diagonal()).sum() - targets.sum())
        """The logarithm of how likely it makes the losses themselves, but for a constant."""

    def predict(self, rows: Array) -> tuple[Array, Array]:
        """For this run, the mean and the standard deviation of `log(gap + knee)`, without the noise."""
        shared = self._covariance(self._hyper.distances(self._hyper.features(rows), self._features), 0)
        explained = np.square(shared @ self._whitener.T).sum(axis=1)
        deviations = np.sqrt(np.maximum(1 + self._has_a_past - explained, 1e-12) * self._variance)
        return self._worst + shared @ self._gains, deviations

    def fitted(self, rows: Array) -> Array:
        """The mean less a constant. Unlike `predict`, it expects no worse of what is far from all results."""
        shared = self._covariance(self._hyper.distances(self._hyper.features(rows), self._features), 0)
        return np.asarray(shared @ self._weights)

    def expecting(self, rows: Array) -> "GaussianProcess":
        """As if those rows had scored as it predicts, which takes away the hope of a surprise there."""
        knee = self._hyper.knee  # a prediction far below it would be lost in the subtraction
        more = Data(rows, np.maximum(np.exp(self.predict(rows)[0]), knee * 1e-9) - knee, np.zeros(len(rows)))
        model = GaussianProcess(
            Data(*map(np.concatenate, zip(self._data, more, strict=True))), self._hyper, self.likeness
        )
        model._variance = self._variance
        return model

    def evidence_gradient(self) -> Array:
        """By the logarithms of the hyperparameters."""
        hyper, (ordered, categories), distances = self._hyper, self._features, self._distances
        by_covariance = (
            np.outer(self._weights, self._weights / self._variance) - self._whitener.T @ self._whitener
        ) / 2
        by_square = by_covariance * (-5 / 6) * (1 + distances) * np.exp(-distances)
        if self._has_a_past:
            by_square *= self.likeness ** np.abs(self._data.ages[:, None] - self._data.ages)
        by_feature = 4 * (by_square.sum(axis=1)[:, None] * ordered - by_square @ ordered)
        by_scale = np.empty(len(hyper.is_category))
        by_scale[~hyper.is_category] = -(by_feature * ordered).sum(axis=0)
        apart = [by_square[column[:, None] != column].sum() for column in categories.T]
        by_scale[hyper.is_category] = -np.array(apart) / hyper.scales[hyper.is_category] ** 2
        by_warp = (by_feature * hyper.warp(self._data.rows)[1]).sum(axis=1) / hyper.scales[~hyper.is_category]
        by_knee = -(self._weights / self._variance + 1) @ (hyper.knee / (self._data.gaps + hyper.knee))
        return np.concatenate([[np.trace(by_covariance) * hyper.noise, by_knee], by_scale, by_warp.ravel()])

    def _covariance(self, distances: Array, ages: Array | int) -> Array:
        covariance = (1 + distances + distances**2 / 3) * np.exp(-distances)
        if self._has_a_past:
            apart = np.abs(ages - self._data.ages)
            covariance = covariance * self.likeness**apart + (apart == 0)
        return np.asarray(covariance)
