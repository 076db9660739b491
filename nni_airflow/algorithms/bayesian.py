"""Bayesian optimisation: the points at which Gaussian processes of the results expect the most improvement.

It serves the tuner Auto and every warm start. What it suggests depends only on the calls that it has had, in their
order, and on the generator that it is given. So a resumed run recalls its trials without fitting anything.
"""

import functools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr
from threadpoolctl import ThreadpoolController

from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.cube import Array, Cube
from nni_airflow.algorithms.gaussian_process import Data, GaussianProcess, Hyperparameters, fit
from nni_airflow.config.space import Point

Observation = tuple[Point, float]
Score = Callable[[Array], Array]
"""How promising each row is. Only the order counts."""

_MOST_RESULTS, _BEST_KEPT, _LATEST_KEPT, _OTHERS_KEPT = 120, 40, 30, 30
_MOST_RUNNING = 64
_LATEST_RUN, _OLDER_RUNS = 70, 20  # results, since the work grows with their cube
_LIKENESSES = (0.99, 0.95, 0.8, 0.5, 0.0)
_UPHEAVAL, _ENOUGH_ALONE = 0.5, 8
_RANDOM_POINTS, _OFFSPRING, _ROUNDS, _LEADERS = 150, 100, 7, 5
_LARGEST = 1e150  # so that differences and ratios of losses fit a float
_THREADS = ThreadpoolController()  # on matrices this small, and beside trials, several are ten times as slow as one
_DOUBT = 1.5  # widens predictions, since hyperparameters that are fitted to few results are too sure


class Result(NamedTuple):
    point: Point
    outcome: Outcome


class Results:
    """The results that are modelled. Of a long search it keeps the best, the latest and a sample of the others."""

    def __init__(self) -> None:
        self.kept: list[Result] = []
        self.fitted_to: list[Result] = []
        """A recent copy of `kept`. Hyperparameters change slowly, and fitting them is most of the work."""
        self._unfitted = 0

    def add(self, result: Result) -> None:
        self.kept.append(result)
        if len(self.kept) > _MOST_RESULTS:
            self._forget()
        self._unfitted += 1
        if self._unfitted > len(self.kept) // 16:
            self.fitted_to, self._unfitted = list(self.kept), 0

    def _forget(self) -> None:
        losses = _losses(self.kept)
        as_good = (losses[:, None] >= losses[None, :]).all(axis=2).sum(axis=1)
        order = np.lexsort((as_good, [_excess(one.outcome) > 0 for one in self.kept])).tolist()
        kept = {*order[:_BEST_KEPT], *range(len(order) - _LATEST_KEPT, len(order))}
        others = [index for index in order if index not in kept]
        kept.update(others[round(step)] for step in np.linspace(0, len(others) - 1, _OTHERS_KEPT))
        self.kept = [self.kept[index] for index in sorted(kept)]


class BayesianSearch:
    def __init__(self, cube: Cube, past: Sequence[Sequence[Observation]] = ()) -> None:
        """`past` has earlier runs, the latest first, each with its best result first."""
        self.cube, self.results = cube, Results()
        self.running: dict[int, Point] = {}
        self._past = [_thinned(run, _OLDER_RUNS if age else _LATEST_RUN) for age, run in enumerate(past)]
        self._fits: dict[int, tuple[list[Result], Cube, Hyperparameters]] = {}

    def tell(self, number: int, outcome: Outcome) -> None:
        self.results.add(Result(self.running.pop(number), outcome))

    def absorb(self, point: Point, outcome: Outcome) -> None:
        """Takes in a result that it did not wait for. That replaces a failure at the same point."""
        if failures := [one for one in self.results.kept if not one.outcome.losses]:
            rows = self.cube.rows([point, *(one.point for one in failures)])
            for index in np.flatnonzero(np.isclose(rows[1:], rows[0], equal_nan=True).all(axis=1)):
                self.results.kept.remove(failures[index])
        self.results.add(Result(point, outcome))

    def promising_points(self, generator: random.Random) -> Iterator[Point]:
        """The most promising first. There are none while all results are equal."""
        with _THREADS.limit(limits=1, user_api="blas"):
            return map(self.cube.point, self._promising_rows(generator))

    def _promising_rows(self, generator: random.Random) -> Iterable[Array]:
        kept, luck = self.results.kept, np.random.default_rng(generator.getrandbits(64))
        rows, columns = self.cube.rows([one.point for one in kept]), _columns(kept)
        running = self.cube.rows(list(self.running.values())[-_MOST_RUNNING:])
        is_feasible = np.array([_excess(one.outcome) <= 0 for one in kept], dtype=bool)
        if self._past and (model := self._model_with_the_past(rows, columns[0])):
            models = [model]
        else:
            models = [self._model(index, rows, values) for index, values in enumerate(columns[:-1]) if np.ptp(values)]
        scores: list[Score] = []
        leaders = rows[np.argsort(columns[-1], kind="stable")]
        if models and (is_feasible.any() or not kept):
            known = rows[is_feasible] if kept else self._past_data.rows
            improvement, order = _improvement([one.expecting(running) for one in models], known, running, luck)
            scores, leaders = [improvement], known[order]
        if not is_feasible.all() and np.ptp(columns[-1]):
            scores.append(self._feasibility(len(columns) - 1, rows, columns[-1]))
        if not scores:
            return ()
        leaders = np.vstack([leaders[:_LEADERS], self._past_data.rows[:2]]) if self._past else leaders[:_LEADERS]
        return _maximise(lambda tried: np.sum([score(tried) for score in scores], axis=0), self.cube, leaders, luck)

    def _model(self, index: int, rows: Array, values: Array) -> GaussianProcess:
        """Of one of `_columns`."""
        basis = self.results.fitted_to
        if (known := self._fits.get(index)) is None or known[0] is not basis or known[1] is not self.cube:
            then = _columns(basis)
            earlier = then[index] if len(then) == len(_columns(self.results.kept)) else np.zeros(len(basis))
            data = _data(self.cube.rows([one.point for one in basis]), earlier)
            known = self._fits[index] = basis, self.cube, fit(data, self.cube.is_category)
        return GaussianProcess(_data(rows, values), known[2])

    def _feasibility(self, index: int, rows: Array, excesses: Array) -> Score:
        """The logarithm of the chance that a row meets the constraints."""
        model = self._model(index, rows, excesses)
        limit = np.log(max(-excesses.min(), 0) / _unit(excesses) + self._fits[index][2].knee)

        def score(tried: Array) -> Array:
            means, deviations = model.predict(tried)
            return np.asarray(log_ndtr((limit - means) / deviations))

        return score

    def _model_with_the_past(self, rows: Array, losses: Array) -> GaussianProcess | None:
        """None once this run has enough results of its own, and has turned out to be unlike the earlier ones."""
        own = _data(rows, losses, _unit(_losses_of_run(self._past[0])))
        data = Data(*map(np.concatenate, zip(own, self._past_data, strict=True)))
        models = (
            GaussianProcess(data, self._past_fit, likeness) for likeness in _LIKENESSES[: 5 if len(rows) > 1 else 1]
        )
        model = max(models, key=lambda model: model.evidence)
        return None if model.likeness <= _UPHEAVAL and len(rows) >= _ENOUGH_ALONE else model

    @functools.cached_property
    def _past_data(self) -> Data:
        losses = list(map(_losses_of_run, self._past))
        runs = (
            _data(self.cube.rows([point for point, _ in run]), own, _unit(losses[0]), age)
            for age, (run, own) in enumerate(zip(self._past, losses, strict=True), 1)
        )
        return Data(*map(np.concatenate, zip(*runs, strict=True)))

    @functools.cached_property
    def _past_fit(self) -> Hyperparameters:
        is_recent = self._past_data.ages <= 2
        return fit(Data(*(part[is_recent] for part in self._past_data)), self.cube.is_category, 0.9)


def _excess(outcome: Outcome) -> float:
    return max(outcome.excess, default=0.0)


def _losses(results: Sequence[Result]) -> Array:
    """A row for each. A failure counts as the worst, and a trial that was stopped early as no better than most."""
    known = [one.outcome.losses or one.outcome.infeasible_losses for one in results]
    scored = np.array([losses for losses in known if losses] or [(0.0,)])
    rows, poor = np.full((len(results), scored.shape[1]), np.nan), np.quantile(scored, 0.75, axis=0, method="higher")
    for row, losses, (_, outcome) in zip(rows, known, results, strict=True):
        if losses:
            row[:] = losses
        elif outcome.stopped_early and outcome.latest_loss is not None and len(row) == 1:
            row[:] = max(outcome.latest_loss, poor[0]) if any(known) else outcome.latest_loss
    rows, usable = rows.clip(-_LARGEST, _LARGEST), ~np.isnan(rows[:, 0])
    if not usable.any():
        return np.zeros(rows.shape)
    best, worst = rows[usable].min(axis=0), rows[usable].max(axis=0)
    rows[~usable] = np.where(worst > best, worst, worst + np.maximum(np.abs(worst), 1) * 1e-3)
    return rows


def _losses_of_run(run: Sequence[Observation]) -> Array:
    return np.clip([loss for _, loss in run], -_LARGEST, _LARGEST)


def _columns(results: Sequence[Result]) -> list[Array]:
    """What is modelled: each objective's losses, and last how far each result is beyond its tightest constraint."""
    return [*_losses(results).T, np.arcsinh([_excess(one.outcome) for one in results])]


def _unit(losses: Array) -> float:
    gaps = losses - losses.min(initial=math.inf)
    return max(float(np.median(gaps[gaps > 0])), 1 / _LARGEST) if gaps.any() else 1.0


def _data(rows: Array, losses: Array, unit: float | None = None, age: int = 0) -> Data:
    gaps = (losses - losses.min(initial=math.inf)) / (unit or _unit(losses))
    return Data(rows, np.minimum(gaps, 1e9), np.full(len(rows), float(age)))


def _improvement(
    models: list[GaussianProcess], known: Array, running: Array, luck: np.random.Generator
) -> tuple[Score, list[int]]:
    """The logarithm of the expected improvement, and the order of the `known` rows from the best on.

    The score to beat is the best that the models predict for a known row, since the best that was seen may be luck.
    """
    at_known = np.array([model.predict(np.vstack([known, running]))[0] for model in models])
    origin, spans = at_known.min(axis=1, keepdims=True), np.ptp(at_known, axis=1, keepdims=True) + 1e-9
    # Several objectives become one by their largest weighted loss. New weights each time cover the whole front.
    weights = luck.dirichlet(np.ones(len(models)))[:, None] / spans
    merged = ((at_known - origin) * weights).max(axis=0)
    draws = luck.normal(size=(32, len(models), 1))

    def score(tried: Array) -> Array:
        means, deviations = np.array([model.predict(tried) for model in models]).transpose(1, 0, 2)
        means, deviations = (means - origin) * weights, deviations * weights * _DOUBT
        if len(models) > 1:
            samples = (means + deviations * draws).max(axis=1)
            return _log_expected_improvement(merged.min(), samples.mean(axis=0), samples.std(axis=0) + 1e-12)
        return _log_expected_improvement(merged.min(), means[0], deviations[0])

    return score, np.argsort(merged[: len(known)], kind="stable").tolist()


def _log_expected_improvement(to_beat: float, means: Array, deviations: Array) -> Array:
    """Far from any improvement the plain formula gives 0, which would leave the search with no direction."""
    z = np.maximum((to_beat - means) / deviations, -1e6)
    above, below = np.maximum(z, -1), np.minimum(z, -1)
    near = np.log(above * ndtr(above) + np.exp(-(above**2) / 2) / math.sqrt(2 * math.pi))
    tail = np.maximum(1 + below * math.sqrt(math.pi / 2) * erfcx(-below / math.sqrt(2)), 1e-13)
    return np.asarray(np.log(deviations) + np.where(z > -1, near, np.log(tail / math.sqrt(2 * math.pi)) - below**2 / 2))


def _maximise(score: Score, cube: Cube, leaders: Array, luck: np.random.Generator) -> Array:
    """Rows from the most promising on. They evolve from `leaders` and from random ones, and have every column."""
    width = len(cube.dimensions)
    rows, values = np.empty((0, width)), np.empty(0)
    new = luck.random((_RANDOM_POINTS, width))
    parents = np.where(np.isnan(leaders), luck.random(leaders.shape), leaders)
    for round_ in range(_ROUNDS):
        chosen = parents[np.minimum(luck.geometric(0.35, _OFFSPRING), len(parents)) - 1]
        steps = 10 ** luck.uniform(-1.5 - round_ / 4, -0.4 - round_ / 12, (_OFFSPRING, 1))
        moves = luck.random(chosen.shape) < np.maximum(luck.random((_OFFSPRING, 1)), 1.5 / width)
        moved = np.clip(chosen + moves * steps * luck.normal(size=chosen.shape), 0, 1)
        is_redrawn = luck.random(chosen.shape) < np.where(cube.is_category, 0.7, 0.25) / width
        new = np.vstack([new, np.where(is_redrawn, luck.random(chosen.shape), moved)])
        rows, values = np.vstack([rows, new]), np.concatenate([values, score(cube.as_tried(new))])
        order = np.unique(-values, return_index=True)[1]  # which also drops those that are the same to a trial
        rows, values, new = rows[order], values[order], new[:0]
        parents = rows[:10]
    return rows


def _thinned(run: Sequence[Observation], count: int) -> list[Observation]:
    """The best, and an even sample of the others."""
    rest = run[count // 2 :]
    return [*run[: count // 2], *rest[:: (2 * len(rest) - 1) // count + 1 or 1]]
