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

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.reading.wording import in_words
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored.trial import Trial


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
        self._is_live = sys.stderr.isatty() and not dispatcher.run.plan.is_debug
        searches = list(dispatcher.searches.by_key.values())
        self._rows: list[_Row | _ItemsRow] = (
            [_ItemsRow([one for one in searches if one.stage.name == name]) for name in dispatcher.run.stages]
            if dispatcher.run.items
            else [_Row(search) for search in searches]
        )
        self._next_update = 0.0

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()

    def update(self) -> None:
        now = time.monotonic()
        if now < self._next_update or not (rows := [row for row in self._rows if self._is_live or row.has_news]):
            return
        self._next_update = now + (0.1 if self._is_live else 5)
        with suppress(OSError):
            if self._is_live:
                self._live.update(self._render(), refresh=True)
            else:
                print(*map(self._line, rows), sep="\n", file=sys.stderr)

    def _render(self) -> Group:
        table, waiting_for = Table.grid(padding=(0, 1)), self._dispatcher.state.waiting_for
        for row in self._rows:
            budget, done = row.total_and_done
            table.add_row(
                ProgressBar(None if math.isinf(budget) else budget or 1, done, width=20), Text(self._line(row))
            )
        return Group(table, *([Text(f"Waiting: {waiting_for}", style="yellow")] if waiting_for else []))

    def _line(self, row: "_Row | _ItemsRow") -> str:
        return f"{row.name}: " * (len(self._rows) > 1) + row.describe(self._dispatcher.active.elapsed)


class _Row:
    """One search's progress. It looks only at trials that are new to it, so that it stays cheap in a long sweep."""

    def __init__(self, search: Search) -> None:
        self.search, self.name = search, search.key
        self._generation = self._shown = self._sets_ranked = 0
        self._best: list[Trial] = []

    @property
    def has_news(self) -> bool:
        return len(self.search.progress.finished) != self._shown

    @property
    def total_and_done(self) -> tuple[float, int]:
        return self.search.budget, len(self.search.progress.finished)

    def describe(self, elapsed: float) -> str:
        search, progress = self.search, self.search.progress
        if progress.generation != self._generation:
            self._generation, self._sets_ranked, self._best = progress.generation, 0, []
        self._best = ranked(self._best + progress.finished_sets[self._sets_ranked :], search.stage.sweep)[:1]
        self._sets_ranked = len(progress.finished_sets)
        self._shown = done = len(progress.finished)
        if not progress.variants:
            return in_words(progress.status) if search.verdict else "waiting for the stages before it"
        budget = search.budget if progress.has_all_variants else math.inf
        parts = [f"{done} trials done" if math.isinf(budget) else f"{done} of {budget:.0f} trials done"]
        parts += [f"{_running(search)} running", *(f"best {t.value:.6g} (trial {t.number})" for t in self._best)]
        spent = elapsed - progress.began
        by_count = spent / done * (budget - done) if done else math.inf
        left = max(min(by_count, (search.stage.sweep.max_experiment_duration or math.inf) - spent), 0)
        if math.isfinite(left) and not search.verdict:
            parts.append(f"{timedelta(seconds=math.ceil(min(left, 1e9)))} left")
        return ", ".join(parts)


def _running(search: Search) -> int:
    return sum(not trial.is_queued for trial in search.progress.running.values())


class _ItemsRow:
    """One stage's progress over all items."""

    def __init__(self, searches: list[Search]) -> None:
        self._searches, self.name, self._shown = searches, searches[0].stage.name, 0

    @property
    def has_news(self) -> bool:
        return self._trials_done != self._shown

    @property
    def total_and_done(self) -> tuple[float, int]:
        return len(self._searches), sum(search.verdict is not None for search in self._searches)

    def describe(self, elapsed: float) -> str:
        self._shown, (total, done) = self._trials_done, self.total_and_done
        running = sum(map(_running, self._searches))
        return f"{done} of {total} items done, {self._shown} trials done, {running} running"

    @property
    def _trials_done(self) -> int:
        return sum(len(search.progress.finished) for search in self._searches)
