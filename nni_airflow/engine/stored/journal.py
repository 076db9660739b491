"""A run's journal: its records, and the state that they add up to."""

from collections.abc import Callable

from nni_airflow.engine.stored.batches import Batches, FencedError
from nni_airflow.engine.stored.records import Record, TookOver
from nni_airflow.engine.stored.state import State
from nni_airflow.transport.storage import Storage

Listener = Callable[[Record], None]


class Journal:
    """A record changes the state at once, and is durable after `commit`. Act on it only then."""

    def __init__(self, storage: Storage) -> None:
        self.state = State()
        self._batches = Batches(storage)
        self._uncommitted: list[Record] = []
        self._subscribers: list[Listener] = []

    @property
    def is_dirty(self) -> bool:
        return bool(self._uncommitted)

    @property
    def is_torn(self) -> bool:
        """Whether the journal ends in a batch that was cut short."""
        return bool(self._batches.torn)

    def refresh(self, listener: Listener | None = None) -> State:
        """Catches up with what others have committed."""
        for record in self._batches.read():
            try:
                self.state.apply(record)
            except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise self._batches.misfit(record) from error
            if listener:
                listener(record)
        return self.state

    def take_over(self, now: float, listener: Listener | None = None) -> None:
        """Becomes the one writer, even against a dispatcher that is still committing."""
        while True:
            self.refresh(listener)
            takeover = TookOver(now, self._batches.torn)
            try:
                self._batches.append([takeover])
            except FencedError:
                self._batches.check_not_replaced()
            else:
                self.state.apply(takeover)
                return

    def subscribe(self, listener: Listener) -> None:
        """`listener` gets each record that this process makes from now on, once the state has it."""
        self._subscribers.append(listener)

    def record(self, record: Record) -> None:
        self.state.apply(record)
        self._uncommitted.append(record)
        for listener in self._subscribers:
            listener(record)

    def commit(self) -> None:
        """Stores the new records as one batch. Raises FencedError if another writer has taken over."""
        if self._uncommitted:
            self._batches.append(self._uncommitted)
            self._uncommitted = []

    def check_still_in_charge(self) -> None:
        """Raises FencedError if another writer has taken over."""
        self._batches.check_not_replaced()
        if self._batches.has_more():
            raise FencedError
