"""The contracts of tuners and assessors.

Both see *losses*: metrics with their sign set so that lower is better. Neither stores anything. After a
crash, a new one is led through the same calls in the same order, and so arrives at the same state.
"""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nni_airflow.config.declared import Declaration, Distribution
from nni_airflow.config.space import Point


@dataclass(frozen=True)
class Suggestion:
    parameters: Any
    memo: Any = None
    """Strict JSON that is journalled with the trial, and handed back to `Tuner.recall`."""
    variant: int = 0
    """Which of its stage's upstream variants it builds on."""


@dataclass(frozen=True)
class Outcome:
    losses: tuple[float, ...] | None
    """One for each objective; None for a trial without a result."""
    reported: Any = None
    """The metric as the trial gave it."""
    latest_loss: float | None = None
    """From the last usable intermediate."""
    stopped_early: bool = False
    steps: int = 0
    """How many intermediates it has."""
    excess: tuple[float, ...] = ()
    """For each constraint, how far it is from the limit. One above 0 is broken."""
    infeasible_losses: tuple[float, ...] | None = None
    """Those of a trial that breaks a constraint. To a tuner that knows no constraints, it has no result."""

    @property
    def loss(self) -> float:
        return self.losses[0] if self.losses else math.inf


class Tuner(ABC):
    @abstractmethod
    def ask(self, number: int) -> Suggestion | None:
        """None means "not before the next `tell`". With no trial left to tell of, that ends the search."""

    def recall(self, number: int, suggestion: Suggestion) -> None:
        """Stands in for the `ask` that gave `suggestion`. Override it where asking again is wasteful."""
        self.ask(number)

    def accept(self, number: int, point: Point, parameters: Any) -> Any:
        """Takes a trial that it did not choose as if it had, and returns all of that trial's parameters."""
        raise NotImplementedError

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:  # noqa: B027
        """Learns of a result that it did not ask for, if it can. `point` is None outside its space.

        That may be the result of a trial which it was told had failed, and which has been run again.
        """

    def answer(self, number: int, name: str, distribution: Distribution) -> Any:
        """A value for a running trial's Optuna objective, which has asked for one that `ask` did not propose."""
        raise NotImplementedError

    def declare(self, number: int, parameters: dict[str, Declaration]) -> None:  # noqa: B027
        """Learns of more parameters that a trial's objective has used. The trial may be one that it did not suggest."""

    @abstractmethod
    def tell(self, number: int, outcome: Outcome) -> None:
        """Called once for each suggestion, in the order that trials end."""


class Assessor(ABC):
    @abstractmethod
    def observe(self, number: int, losses: Sequence[float | None], reported: Sequence[Any]) -> None:
        """A trial's next intermediates, each also as it was `reported`. None is a loss that is not a finite number."""

    @abstractmethod
    def should_stop(self, number: int) -> bool:
        """Must not change the assessor: it is not called again after a crash."""

    @abstractmethod
    def close(self, number: int, succeeded: bool, loss: float | None = None) -> None:
        """The curve is over, with that final `loss` if any. A rerun after this starts its intermediates afresh."""


def random_for(*seeds: int | str) -> random.Random:
    """A generator that depends only on `seeds`, not on what was drawn before."""
    return random.Random(repr(seeds))
