"""Tuners on Optuna's samplers. Optuna sees each choice as an index, and each number as a quantile."""

import logging
import math
import random
import statistics
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import optuna
from optuna import samplers
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import TrialState

from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner
from nni_airflow.algorithms.simple import RandomTuner
from nni_airflow.config.algorithms import TpeSettings
from nni_airflow.config.space import Choice, Dimension, Point, Space, identity

SamplerFactory = Callable[[int], BaseSampler]
"""Makes a sampler from a seed."""

WITHOUT_STATE = ("TPE", "GP", "Random")
"""The tuners whose samplers know nothing but the history."""
MOST_RESULTS, _BEST_KEPT, _LATEST_KEPT = 300, 25, 200

_STUDY_NAME = "sweep"  # Hyperband's pruner picks a trial's bracket by it, so it must not change

# Optuna's verbosity is the whole process's, which may be Airflow's API server. This drops only the lines about ours.
logging.getLogger(optuna.storages.InMemoryStorage.__module__).addFilter(
    lambda line: not line.getMessage().endswith(f": {_STUDY_NAME}")
)


def create_study(**options: Any) -> optuna.Study:
    """One in memory, of which Optuna logs nothing."""
    return optuna.create_study(study_name=_STUDY_NAME, **options)


class Study:
    """An in-memory Optuna study that speaks in points. Its trials are known by Optuna's ids."""

    def __init__(self, space: Space, objectives: int = 1, *, numeric_choices: bool = False) -> None:
        self._space = space
        self._study = create_study(directions=["minimize"] * objectives, sampler=RandomSampler())
        self._objectives = objectives
        self._numeric_choices = numeric_choices
        self._trial_ids = 0

    def sample(self, sampler: BaseSampler) -> tuple[int, Point]:
        """Opens a trial where `sampler` wants it."""
        self._study.sampler = sampler
        trial = self._study.ask()

        def pick(dimension: Dimension) -> float:
            if not isinstance(dimension, Choice):
                return trial.suggest_float(dimension.key, 0, 1)
            count = len(dimension.options)
            if self._numeric_choices:
                return min(int(trial.suggest_float(dimension.key, 0, count)), count - 1)
            return int(trial.suggest_categorical(dimension.key, range(count)))

        return self._trial_id(), self._space.point(pick)

    def peek(self, sampler: BaseSampler) -> Point:
        """Where `sampler` would go, leaving no trace that a sampler looks at."""
        trial_id, point = self.sample(sampler)
        self.close(trial_id, Outcome(None))
        return point

    def open(self, point: Point) -> int:
        """Opens a trial at `point`."""
        distributions = {d.key: self._distribution(d) for d in self._space.walk() if d.key in point}
        trial = optuna.trial.create_trial(state=TrialState.RUNNING, params=point, distributions=distributions)
        self._study.add_trial(trial)
        return self._trial_id()

    def close(self, trial_id: int, outcome: Outcome) -> None:
        if losses := losses_for(self._study.sampler, outcome):
            if outcome.excess:
                set_constraints(optuna.Trial(self._study, trial_id), outcome)
            self._study.tell(trial_id, losses)
        elif outcome.stopped_early and self._objectives == 1:
            self._study.tell(trial_id, state=TrialState.PRUNED)  # TPE ranks these below every finished trial
        else:
            self._study.tell(trial_id, state=TrialState.FAIL)

    def _distribution(self, dimension: Dimension) -> BaseDistribution:
        if not isinstance(dimension, Choice):
            return FloatDistribution(0, 1)
        count = len(dimension.options)
        return FloatDistribution(0, count) if self._numeric_choices else CategoricalDistribution(range(count))

    def _trial_id(self) -> int:
        self._trial_ids += 1
        return self._trial_ids - 1


def losses_for(sampler: BaseSampler, outcome: Outcome) -> tuple[float, ...] | None:
    """CMA-ES knows no constraints, and a good score beyond one would draw it there."""
    return outcome.losses or (None if isinstance(sampler, samplers.CmaEsSampler) else outcome.infeasible_losses)


def set_constraints(trial: optuna.Trial, outcome: Outcome) -> None:
    """TPE, GP and NSGA-II then learn where the boundary is."""
    for position, excess in enumerate(outcome.excess):
        trial.set_constraint(str(position), excess)


class HistoryTuner(RandomTuner):
    """For samplers whose only state is the history: each ask gets a fresh one, so resuming asks nothing."""

    def __init__(self, space: Space, seed: int, objectives: int, sampler: SamplerFactory) -> None:
        super().__init__(space, seed)
        self._objectives, self._sampler = objectives, sampler
        self._history: dict[int, Point] = {}
        self._outcomes: dict[int, Outcome] = {}
        self._study: Study | None = None
        """Made when it is needed, since a resumed run would make and drop many."""
        self._trial_ids: dict[int, int] = {}

    def candidates(self, generator: random.Random) -> Iterator[Point]:
        if not self._study:
            self._study = Study(self._space, self._objectives)
            self._trial_ids = {number: self._study.open(point) for number, point in self._history.items()}
            for number, outcome in self._outcomes.items():
                self._study.close(self._trial_ids.pop(number), outcome)
        for _ in range(3):
            yield self._study.peek(self._sampler(generator.getrandbits(32)))

    def remember(self, number: int, point: Point) -> None:
        self._history[number] = point
        if self._study:
            self._trial_ids[number] = self._study.open(point)

    def tell(self, number: int, outcome: Outcome) -> None:
        self._outcomes[number] = outcome
        if forgotten := to_forget(self._outcomes):
            for old in forgotten:
                del self._history[old], self._outcomes[old]
            self._study = None
        elif self._study:
            self._study.close(self._trial_ids.pop(number), outcome)


def to_forget(outcomes: dict[int, Outcome]) -> set[int]:
    """A sampler's work grows with the history, so it sees only the best and the latest of a long one.

    TPE takes 25 for good, so any more of the best would be its examples of what to avoid.
    """
    if len(outcomes) <= MOST_RESULTS:
        return set()
    scored = [number for number, outcome in outcomes.items() if outcome.losses]
    losses = np.array([outcomes[number].losses for number in scored] or [(0.0,)])
    as_good = (losses[:, None] >= losses[None, :]).all(axis=2).sum(axis=1)
    best = (scored[index] for index in np.argsort(as_good, kind="stable")[: min(_BEST_KEPT, len(scored))])
    return outcomes.keys() - {*best, *list(outcomes)[-_LATEST_KEPT:]}


class RefiningTuner(HistoryTuner):
    """Mends the two ways in which multivariate TPE loses to NNI's, which takes one parameter at a time.

    A joint sample changes every parameter at once, and so seldom keeps what was right about the best point. Later
    on, most suggestions therefore move that point in only a few parameters, to where the sampler wants those.

    On a plateau, every further tie draws the sampler back to it. So a tie with the best is told as a poor result.
    """

    _RESULTS_FIRST = 30
    _SHARE = 0.75
    _TIE = 1e-4  # of the way from a typical early loss to the best

    def __init__(self, space: Space, seed: int, sampler: SamplerFactory) -> None:
        super().__init__(space, seed, 1, sampler)
        self._points: dict[int, Point] = {}
        self._losses: list[float] = []
        self._best: tuple[float, Point] = math.inf, {}

    def candidates(self, generator: random.Random) -> Iterator[Point]:
        for point in super().candidates(generator):
            is_refining = len(self._losses) >= self._RESULTS_FIRST and generator.random() < self._SHARE
            yield self._blend(point, generator) if is_refining else point

    def remember(self, number: int, point: Point) -> None:
        super().remember(number, point)
        self._points[number] = point

    def tell(self, number: int, outcome: Outcome) -> None:
        super().tell(number, Outcome(None, stopped_early=True) if self._is_tie(outcome.loss) else outcome)
        self._losses += outcome.losses or ()
        self._best = min(self._best, (outcome.loss, self._points.pop(number)), key=lambda entry: entry[0])

    def _is_tie(self, loss: float) -> bool:
        early, best = self._losses[:10], self._best[0]
        return len(early) == 10 and abs(loss - best) <= self._TIE * (statistics.median(early) - best)

    def _blend(self, sampled: Point, generator: random.Random) -> Point:
        top = [dimension.key for dimension in self._space.dimensions]
        moved = generator.sample(top, min(generator.randint(1, max(len(top) // 3, 2)), len(top)))
        best = self._best[1]
        blend = best | sampled | {key: best[key] for key in top if key not in moved}
        return self._space.point(lambda dimension: blend[dimension.key])


class StatefulTuner(RandomTuner):
    """For samplers with generations or a sequence: one sampler lives on, and resuming asks it all again."""

    def __init__(
        self,
        space: Space,
        seed: int,
        objectives: int,
        sampler: SamplerFactory,
        *,
        numeric_choices: bool = False,
    ) -> None:
        super().__init__(space, seed)
        self._study = Study(space, objectives, numeric_choices=numeric_choices)
        self._sampler = sampler(seed % 2**32)
        self._sampled: int | None = None
        self._open: dict[int, tuple[int, str]] = {}
        self._outcomes: dict[str, Outcome] = {}

    def candidates(self, generator: random.Random) -> Iterator[Point]:
        for _ in range(10):
            self._sampled, point = self._study.sample(self._sampler)
            yield point
            # It is a repeat. Its known result lets the generation move on without running it again.
            self._study.close(self._sampled, self._outcomes.get(self._identity(point), Outcome(None)))
            self._sampled = None

    def remember(self, number: int, point: Point) -> None:
        trial_id = self._study.open(point) if self._sampled is None else self._sampled
        self._open[number], self._sampled = (trial_id, self._identity(point)), None

    def recall(self, number: int, suggestion: Suggestion) -> None:
        if self.ask(number) != suggestion:  # another version of Optuna samples otherwise; the journal is right
            if number in self._open:
                self.tell(number, Outcome(None))
            super().recall(number, suggestion)

    def tell(self, number: int, outcome: Outcome) -> None:
        trial_id, parameters = self._open.pop(number)
        self._outcomes[parameters] = outcome
        self._study.close(trial_id, outcome)

    def _identity(self, point: Point) -> str:
        return identity(self._space.parameters(point))


def sampler_tuner(name: str, arguments: Any, space: Space, seed: int, objectives: int) -> Tuner:
    sampler = sampler_named(name, arguments)
    if name == "TPE" and objectives == 1:
        return RefiningTuner(space, seed, sampler)
    if name in WITHOUT_STATE:
        return HistoryTuner(space, seed, objectives, sampler)
    return StatefulTuner(space, seed, objectives, sampler, numeric_choices=name == "CMA-ES")


def sampler_named(name: str, arguments: Any) -> SamplerFactory:
    """Optuna's counterpart of a built-in tuner."""
    quiet = {"warn_independent_sampling": False}
    match name:
        case "TPE":
            return tpe(arguments.tpe_args or TpeSettings())
        case "GP":
            return _factory(samplers.GPSampler, n_startup_trials=arguments.cold_start_num, **quiet)
        case "CMA-ES":
            return _factory(samplers.CmaEsSampler, popsize=arguments.population_size, sigma0=arguments.sigma0, **quiet)
        case "Sobol":
            return _factory(samplers.QMCSampler, scramble=True, **quiet)
        case "Random":
            return _factory(RandomSampler)
        case "GridSearch":
            return _factory(samplers.BruteForceSampler, avoid_premature_stop=True)
    # With one objective, NSGA-II is what Evolution stands for: tournaments and mutation in a population.
    return _factory(samplers.NSGAIISampler, population_size=arguments.population_size)


def tpe(settings: TpeSettings) -> SamplerFactory:
    return _factory(
        samplers.TPESampler,
        n_startup_trials=settings.n_startup_jobs,
        n_ei_candidates=settings.n_ei_candidates,
        constant_liar=settings.constant_liar_type is not None,
        multivariate=True,
        group=True,  # models each branch of a nested choice from the trials that took it
    )


def _factory(sampler: Callable[..., samplers.BaseSampler], **options: Any) -> SamplerFactory:
    def make(seed: int) -> samplers.BaseSampler:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            return sampler(seed=seed, **options)

    return make
