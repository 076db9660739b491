"""Progress on stderr: a live line on a terminal, and plain lines anywhere else."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nni_airflow.engine.dispatcher import Dispatcher
from nni_airflow.engine.results import ranked
from nni_airflow.engine.state import Trial


class _CurrentStderr(logging.Handler):
    """A live display swaps sys.stderr, so that lines scroll above it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe or terminal is no reason to stop a sweep
            print(record.getMessage(), file=sys.stderr)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("nni_airflow"), _CurrentStderr()
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


class Progress:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
        self._is_live = sys.stderr.isatty()
        self._next_update = 0.0
        self._shown_count = 0
        self._unseen: list[Trial] = []
        self._known = 0
        self._best: list[Trial] = []

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()

    def update(self) -> None:
        now, done = time.monotonic(), self._dispatcher.stage.ended.total()
        if now < self._next_update or not (self._is_live or done > self._shown_count):
            return
        self._next_update, self._shown_count = now + (0.1 if self._is_live else 5), done
        with suppress(OSError):
            if self._is_live:
                self._live.update(self._render(done), refresh=True)
            else:
                print(self._line(done), file=sys.stderr)

    def _render(self, done: int) -> Group:
        budget, waiting_for = self._dispatcher.run.budget, self._dispatcher.waiting_for
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(None if math.isinf(budget) else budget, done, width=20), Text(self._line(done)))
        return Group(row, *([Text(f"Waiting: {waiting_for}", style="yellow")] if waiting_for else []))

    def _line(self, done: int) -> str:
        budget, running = self._dispatcher.run.budget, len(self._dispatcher.stage.running)
        parts = [
            f"{done} trials done" if math.isinf(budget) else f"{done} of {budget:.0f} trials done",
            f"{running} running",
        ]
        for best in self._best_so_far():
            parts.append(f"best {(best.values or [0])[0]:.6g} (trial {best.number})")
        if math.isfinite(left := self._seconds_left(done)):
            parts.append(f"{timedelta(seconds=math.ceil(min(left, 1e9)))} left")
        return ", ".join(parts)

    def _best_so_far(self) -> list[Trial]:
        """Looks only at trials that were unfinished last time, so that it stays cheap in a long sweep."""
        trials = self._dispatcher.stage.trials
        candidates, self._known = self._unseen + trials[self._known :], len(trials)
        self._unseen = [trial for trial in candidates if not trial.result]
        self._best = ranked(self._best + candidates, self._dispatcher.run.sweep)[:1]
        return self._best

    def _seconds_left(self, done: int) -> float:
        run, elapsed = self._dispatcher.run, self._dispatcher.elapsed
        by_count = elapsed / done * (run.budget - done) if done else math.inf
        return max(min(by_count, (run.sweep.max_experiment_duration or math.inf) - elapsed), 0)
