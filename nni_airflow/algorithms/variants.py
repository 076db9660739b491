"""Searching a stage that follows others, where each trial also has one of the upstream variants."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner
from nni_airflow.config.declared import Declaration, Distribution
from nni_airflow.config.space import DECLARED, Point

VARIANT_KEY = "_upstream"


class EachVariant(Tuner):
    """Gives each variant a tuner of its own, and takes them in turn. More variants may come at any time."""

    def __init__(self, make: Callable[[], Tuner]) -> None:
        self._make = make
        self._turns: deque[tuple[int, Tuner | None]] = deque()
        self._count = 0

    def add_variants(self, count: int) -> None:
        self._turns.extend((variant, None) for variant in range(self._count, self._count + count))
        self._count += count

    def ask(self, number: int) -> Suggestion | None:
        while self._turns:
            variant, tuner = self._turns.popleft()
            tuner = tuner or self._make()
            if suggestion := tuner.ask(number):
                self._turns.append((variant, tuner))
                return replace(suggestion, variant=variant)
        return None

    def tell(self, number: int, outcome: Outcome) -> None:
        """It is for tuners that take no notice of results."""


class VariantChoice(Tuner):
    """Has a tuner choose the variant as one more parameter, which trials do not see."""

    def __init__(self, make: Callable[[Any], Tuner], search_space: Any, count: int) -> None:
        own = {} if search_space == DECLARED else search_space
        self._tuner = make({VARIANT_KEY: {"_type": "choice", "_value": list(range(count))}, **own})
        self._count = count

    def ask(self, number: int) -> Suggestion | None:
        if not (suggestion := self._tuner.ask(number)):
            return None
        parameters = dict(suggestion.parameters)
        variant = parameters.pop(VARIANT_KEY, number % self._count)  # a custom tuner may ignore its search space
        return Suggestion(parameters, suggestion.memo, int(variant))

    def recall(self, number: int, suggestion: Suggestion) -> None:
        self._tuner.recall(
            number, Suggestion({VARIANT_KEY: suggestion.variant, **suggestion.parameters}, suggestion.memo)
        )

    def answer(self, number: int, name: str, distribution: Distribution) -> Any:
        return self._tuner.answer(number, name, distribution)

    def declare(self, number: int, parameters: dict[str, Declaration]) -> None:
        self._tuner.declare(number, parameters)

    def tell(self, number: int, outcome: Outcome) -> None:
        self._tuner.tell(number, outcome)

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome, variant: int = 0) -> None:
        self._tuner.absorb(
            point if point is None else {json.dumps([VARIANT_KEY]): variant, **point},
            {VARIANT_KEY: variant, **parameters},
            outcome,
        )
