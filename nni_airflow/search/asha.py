"""Asynchronous successive halving, on Optuna's pruner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import optuna

from nni_airflow.search.base import Assessor
from nni_airflow.spec.algorithms import AshaArguments


@dataclass
class _Climber:
    trial: optuna.Trial
    next_rung: int
    steps: int = 0
    has_fallen: bool = False


class AshaAssessor(Assessor):
    def __init__(self, arguments: AshaArguments) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.SuccessiveHalvingPruner(arguments.min_resource, arguments.reduction_factor)
        self._study = optuna.create_study(pruner=pruner, sampler=optuna.samplers.RandomSampler())
        self._arguments = arguments
        self._climbers: dict[int, _Climber] = {}

    def observe(self, number: int, losses: Sequence[float | None], reported: Sequence[Any]) -> None:
        if number not in self._climbers:
            self._climbers[number] = _Climber(self._study.ask(), self._arguments.min_resource)
        climber = self._climbers[number]
        for loss in losses:
            climber.steps += 1
            # Only rungs matter to the pruner, and each report copies all the earlier ones.
            if climber.steps == climber.next_rung and not climber.has_fallen:
                climber.trial.report(math.nan if loss is None else loss, climber.steps)
                climber.has_fallen = climber.trial.should_prune()
                climber.next_rung *= self._arguments.reduction_factor

    def should_stop(self, number: int) -> bool:
        return self._climbers[number].has_fallen

    def close(self, number: int, succeeded: bool) -> None:
        self._climbers.pop(number, None)
