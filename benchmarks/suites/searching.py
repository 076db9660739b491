"""Runs one search of one problem, with one of our tuners or with one of Optuna's samplers as Optuna runs it."""

import math
import random
import statistics
import warnings
from collections import deque
from typing import Any, NamedTuple

import optuna

from benchmarks.suites.making import Loss, Parameters, Problem
from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.algorithms.points import random_point
from nni_airflow.config.space import parse_space
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.dispatch.sending_ahead import queue_length

SAMPLERS = {"Optuna's TPE": optuna.samplers.TPESampler, "Optuna's GP": optuna.samplers.GPSampler}


class Setting(NamedTuple):
    trials: int
    at_once: int = 1
    is_noisy: bool = False
    is_sent_ahead: bool = False
    """Whether as many more trials are without a result as the queue of brief trials ever holds."""


def search(problem: Problem, tuner: str, seed: int, setting: Setting) -> list[float]:
    """After each trial, the true loss of the one that has the best score so far."""
    loss, luck = problem.loss_for(seed), random.Random(seed)
    noise = _noise_of(problem, loss) if setting.is_noisy else 0
    searcher = (_Theirs if tuner in SAMPLERS else _Ours)(problem, tuner, seed)
    running = deque((number, searcher.ask(number)) for number in range(setting.at_once))
    best, curve = (math.inf, math.inf), []
    while running:
        number, parameters = running.popleft()
        truth = loss(parameters)
        searcher.tell(number, score := truth + luck.gauss(0, noise))
        best = min(best, (score, truth))
        curve.append(best[1])
        queued = queue_length(setting.at_once, len(curve)) if setting.is_sent_ahead else 0
        while len(running) < setting.at_once + queued and (following := len(curve) + len(running)) < setting.trials:
            running.append((following, searcher.ask(following)))
    return curve


def _noise_of(problem: Problem, loss: Loss) -> float:
    """A fifth of the way from the median of random trials to their best."""
    space, generator = parse_space(problem.space), random.Random("noise")
    losses = [
        one for one in (loss(space.parameters(random_point(space, generator))) for _ in range(25)) if one < math.inf
    ]
    return (statistics.median(losses) - min(losses)) / 5


class _Ours:
    def __init__(self, problem: Problem, name: str, seed: int) -> None:
        sweep = Sweep.model_validate({"searchSpace": problem.space, "tuner": {"name": name}})
        self._tuner = make_tuner(sweep, seed, None, "")

    def ask(self, number: int) -> Any:
        suggestion = self._tuner.ask(number)
        assert suggestion
        return suggestion.parameters

    def tell(self, number: int, loss: float) -> None:
        self._tuner.tell(number, Outcome((loss,) if loss < math.inf else None))


class _Theirs:
    def __init__(self, problem: Problem, name: str, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            self._study, self._space = optuna.create_study(sampler=SAMPLERS[name](seed=seed)), problem.space

    def ask(self, number: int) -> Parameters:
        with warnings.catch_warnings(action="ignore"):
            return _suggest(self._study.ask(), self._space, "")

    def tell(self, number: int, loss: float) -> None:
        if loss < math.inf:
            self._study.tell(number, loss)
        else:
            self._study.tell(number, state=optuna.trial.TrialState.FAIL)


def _suggest(trial: optuna.Trial, space: Parameters, prefix: str) -> Parameters:
    """As a user would write the space in Optuna."""

    def one(name: str, kind: str, values: list[Any]) -> Any:
        if kind.endswith("uniform"):
            low, high, *step = values
            return trial.suggest_float(name, low, high, step=next(iter(step), None), log="log" in kind)
        if kind.endswith("randint"):
            low, high, *step = values
            return trial.suggest_int(name, low, high - 1, step=next(iter(step), 1), log="log" in kind)
        if not isinstance(values[0], dict):
            return trial.suggest_categorical(name, values)
        options = {option["_name"]: option for option in values}
        chosen = trial.suggest_categorical(name, list(options))
        return _suggest(trial, options[chosen], f"{name}.{chosen}.")

    return {
        name: one(prefix + name, entry["_type"], entry["_value"]) if isinstance(entry, dict) else entry
        for name, entry in space.items()
    }
