"""A search's tuner and assessor. They store nothing: a new dispatcher leads them through the journal again."""

from collections.abc import Iterator

from nni_airflow.engine.searches.assessing import Assessing
from nni_airflow.engine.searches.context import SearchContext
from nni_airflow.engine.searches.guard import Guard
from nni_airflow.engine.searches.tuning import Tuning
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import Trial, item_of


class Algorithms:
    """Of hundreds of items, only those whose turn has come need them, so an item's are made on first use."""

    def __init__(self, context: SearchContext, key: str) -> None:
        self._context, self._key = context, key
        self._tuning: Tuning | None = None
        self._assessing: Assessing | None = None
        self._backlog: list[r.Record] = []
        if not item_of(key):
            self._start()

    @property
    def tuning(self) -> Tuning:
        return self._tuning or self._start()

    @property
    def failure(self) -> str | None:
        return next((guard.failure for guard in self._guards() if guard.failure), None)

    @property
    def is_at_work(self) -> bool:
        """Whether the tuner is at work in the background."""
        return bool(self._tuning and self._tuning.guard.has_begun and not self._tuning.guard.is_done())

    def should_stop(self, trial: Trial) -> bool:
        if not self._tuning:
            self._start()
        return bool(self._assessing and self._assessing.should_stop(trial))

    def take(self, record: r.Record, *, is_recalled: bool = False) -> None:
        """Takes in a record of this search. One that `is_recalled` is from an earlier dispatcher."""
        if not self._tuning:
            self._backlog.append(record)
            return
        self._tuning.take(record, is_recalled=is_recalled)
        if self._assessing:
            self._assessing.notice(record)

    def interrupt(self) -> None:
        """Stops waiting for a user's algorithm, as the dispatcher ends. A signal handler may call it."""
        for guard in self._guards():
            guard.interrupt()

    def release(self) -> None:
        """Frees what they hold, once the search is over."""
        for guard in self._guards():
            guard.stop()
        self._tuning, self._assessing, self._backlog = None, None, []

    def _guards(self) -> Iterator[Guard]:
        return (part.guard for part in (self._tuning, self._assessing) if part)

    def _start(self) -> Tuning:
        stage = self._context.run.searches[self._key]
        self._tuning = tuning = Tuning(self._context, self._key)
        if block := stage.sweep.assessor:
            self._assessing = Assessing(self._context, stage, block)
        backlog, self._backlog = self._backlog, []
        for record in backlog:
            self.take(record, is_recalled=True)
        return tuning
