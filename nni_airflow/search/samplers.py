"""Optuna's samplers, configured from NNI's `classArgs`."""

import warnings
from collections.abc import Callable
from typing import Any

from optuna import samplers
from optuna.exceptions import ExperimentalWarning

from nni_airflow.search.base import Tuner
from nni_airflow.search.studies import HistoryTuner, RefiningTuner, SamplerFactory, StatefulTuner
from nni_airflow.spec.algorithms import TpeSettings
from nni_airflow.spec.space import Space


def sampler_tuner(name: str, arguments: Any, space: Space, seed: int, objectives: int) -> Tuner:
    match name:
        case "TPE":
            sampler = tpe(arguments.tpe_args or TpeSettings())
            if objectives == 1:
                return RefiningTuner(space, seed, sampler)
            return HistoryTuner(space, seed, objectives, sampler)
        case "GP":
            gp = _factory(
                samplers.GPSampler, n_startup_trials=arguments.cold_start_num, warn_independent_sampling=False
            )
            return HistoryTuner(space, seed, objectives, gp)
        case "CMA-ES":
            cma = _factory(
                samplers.CmaEsSampler,
                popsize=arguments.population_size,
                sigma0=arguments.sigma0,
                warn_independent_sampling=False,
            )
            return StatefulTuner(space, seed, objectives, cma, numeric_choices=True)
        case "Sobol":
            sobol = _factory(samplers.QMCSampler, scramble=True, warn_independent_sampling=False)
            return StatefulTuner(space, seed, objectives, sobol)
    # With one objective, NSGA-II is what Evolution stands for: tournaments and mutation in a population.
    genetic = _factory(samplers.NSGAIISampler, population_size=arguments.population_size)
    return StatefulTuner(space, seed, objectives, genetic)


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
