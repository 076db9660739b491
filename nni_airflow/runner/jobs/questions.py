"""Passes an Optuna objective's questions on, and their answers back. The other side is `standin/nni/_optuna.py`."""

from __future__ import annotations

import threading
import time
from pathlib import Path
from typing import Any, Iterator

from ..codec import to_line
from ..files import replace_file
from ..messages import Annotated, Answer, Declared, Event, PruneQuestion, ValueQuestion

_ANSWERS = "answers.json"


class Questions:
    """The runner's thread calls `take`, and the job's own thread all else."""

    def __init__(self, job: str, sys_dir: Path) -> None:
        self._job, self._path = job, sys_dir / _ANSWERS
        self._answers = Answer(job)
        self._asked: set[str] = set()
        self._has_news = False
        self._mutex = threading.Lock()
        self.last_asked = -float("inf")
        self.pruned: str | None = None
        """The message of its `TrialPruned`, once it has raised that."""

    @property
    def awaits_a_value(self) -> bool:
        with self._mutex:
            return bool(self._asked - self._answers.values.keys())

    def events_for(self, kind: str, values: list[Any]) -> Iterator[Event]:
        """`values` are those of a run of records of one kind, from the job's metrics file."""
        if kind == "PRUNED":
            self.pruned = str(values[-1])
        elif kind in ("DECLARED", "ANNOTATED"):
            merged = {name: item for value in values for name, item in value.items()}
            yield (Declared if kind == "DECLARED" else Annotated)(self._job, merged)
        elif kind == "PRUNE_QUESTION":
            self.last_asked = time.monotonic()
            yield PruneQuestion(self._job, max(values))
        else:
            self.last_asked = time.monotonic()
            for name, distribution in values:
                with self._mutex:
                    self._asked.add(name)
                yield ValueQuestion(self._job, name, distribution)

    def take(self, answer: Answer) -> None:
        with self._mutex:
            known = self._answers
            known.values.update(answer.values)
            if answer.judged > known.judged:
                known.judged, known.should_prune = answer.judged, answer.should_prune
            self._has_news = True

    def pass_answers_on(self) -> None:
        with self._mutex:
            if self._has_news:
                replace_file(self._path, to_line(vars(self._answers)))
                self._has_news = False
