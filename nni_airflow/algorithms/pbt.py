"""Population-based training: each generation goes on from the checkpoints of the one before."""

import math
import random
from collections import deque
from dataclasses import dataclass
from typing import Any

from nni_airflow.algorithms.base import Outcome, Suggestion, Tuner, random_for
from nni_airflow.algorithms.points import draw, random_point
from nni_airflow.config.algorithms import PbtArguments
from nni_airflow.config.space import Choice, Dimension, Point, Space


@dataclass
class Member:
    index: int
    point: Point
    checkpoint: str
    loss: float = math.inf


class PbtTuner(Tuner):
    def __init__(self, space: Space, seed: int, arguments: PbtArguments, checkpoints: str) -> None:
        self._space, self._seed, self._arguments = space, seed, arguments
        self._checkpoints = arguments.all_checkpoint_dir or checkpoints
        self._generation = 0
        self._members = [
            Member(index, random_point(space, random_for(seed, 0, index)), self._folder(index))
            for index in range(arguments.population_size)
        ]
        self._due = deque(self._members)
        self._running: dict[int, Member] = {}

    def ask(self, number: int) -> Suggestion | None:
        if not self._due:
            return None
        member = self._running[number] = self._due.popleft()
        folders = {
            "load_checkpoint_dir": member.checkpoint,
            "save_checkpoint_dir": self._folder(member.index),
        }
        return Suggestion(self._space.parameters(member.point) | folders)

    def accept(self, number: int, point: Point, parameters: Any) -> Any:
        self._due[0].point = point
        suggestion = self.ask(number)
        assert suggestion
        return suggestion.parameters | parameters

    def absorb(self, point: Point | None, parameters: Any, outcome: Outcome) -> None:
        """A mended trial counts if its generation is not over."""
        for member in self._members:
            if parameters.get("save_checkpoint_dir") == self._folder(member.index):
                self._note(member, outcome)

    def tell(self, number: int, outcome: Outcome) -> None:
        self._note(self._running.pop(number), outcome)
        if not self._due and not self._running:
            self._breed()

    def _note(self, member: Member, outcome: Outcome) -> None:
        member.loss = math.inf
        if outcome.losses and not outcome.stopped_early:  # otherwise there may be no whole new checkpoint
            member.loss, member.checkpoint = outcome.loss, self._folder(member.index)

    def _breed(self) -> None:
        self._generation += 1
        ranked = sorted(self._members, key=lambda member: member.loss)
        count = min(math.ceil(self._arguments.fraction * len(ranked)), len(ranked) // 2)
        for loser in ranked[len(ranked) - count :]:
            generator = random_for(self._seed, self._generation, loser.index)
            winner = generator.choice(ranked[:count])
            loser.point, loser.checkpoint = self._perturb(winner.point, generator), winner.checkpoint
        self._due.extend(self._members)

    def _perturb(self, point: Point, generator: random.Random) -> Point:
        def pick(dimension: Dimension) -> float:
            if dimension.key not in point or generator.random() < self._arguments.resample_probability:
                return draw(dimension, generator)
            step, top = self._arguments.factor, 1
            if isinstance(dimension, Choice):
                step, top = 1, len(dimension.options) - 1
            return min(max(point[dimension.key] + generator.choice((-step, step)), 0), top)

        return self._space.point(pick)

    def _folder(self, index: int) -> str:
        return f"{self._checkpoints}/{index}/{self._generation}"
