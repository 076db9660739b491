"""One of Optuna's pruners as an assessor."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import optuna
from optuna import pruners
from optuna.trial import TrialState

from nni_airflow.algorithms.base import Assessor
from nni_airflow.algorithms.curves import step_of
from nni_airflow.algorithms.studies import create_study

_WITH_STATE = (pruners.SuccessiveHalvingPruner, pruners.HyperbandPruner)


class PrunerAssessor(Assessor):
    """A report's step is its own `step`, or else its position, counted from 0 as in Optuna."""

    def __init__(self, pruner: pruners.BasePruner, mode: str | None) -> None:
        # A threshold needs the values as they were reported.
        self._study = create_study(
            direction="maximize" if mode == "maximize" else "minimize",
            pruner=pruner,
            sampler=optuna.samplers.RandomSampler(),
        )
        self._sign = -1 if mode == "maximize" else 1
        self._has_state = any(isinstance(part, _WITH_STATE) for part in (pruner, *vars(pruner).values()))
        self._trials: dict[int, optuna.Trial] = {}
        self._steps: dict[int, set[int]] = {}
        self._reports: Counter[int] = Counter()
        self._stopped: set[int] = set()

    def observe(self, number: int, losses: Sequence[float | None], reported: Sequence[Any]) -> None:
        trial = self._trial(number)
        for loss, report in zip(losses, reported, strict=True):
            step = max(int(self._reports[number] if (own := step_of(report)) is None else own), 0)
            self._reports[number] += 1
            if step not in self._steps[number]:
                self._steps[number].add(step)
                trial.report(math.nan if loss is None else self._sign * loss, step)
                # Such a pruner notes what it is asked, so it must be asked in the same way after a crash.
                if self._has_state and number not in self._stopped and trial.should_prune():
                    self._stopped.add(number)

    def should_stop(self, number: int) -> bool:
        if self._has_state:
            return number in self._stopped
        return number in self._trials and self._trials[number].should_prune()

    def close(self, number: int, succeeded: bool, loss: float | None = None) -> None:
        if succeeded and loss is not None:
            self._study.tell(self._trial(number), self._sign * loss)
        elif number in self._trials:
            self._study.tell(self._trials[number], state=TrialState.PRUNED)
        self._trials.pop(number, None)
        self._steps.pop(number, None)
        self._reports.pop(number, None)
        self._stopped.discard(number)

    def _trial(self, number: int) -> optuna.Trial:
        if number not in self._trials:
            self._trials[number], self._steps[number] = self._study.ask(), set()
        return self._trials[number]
