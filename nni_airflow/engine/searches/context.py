"""What all searches of one dispatcher share."""

import math
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from nni_airflow.config.algorithms import Algorithm
from nni_airflow.engine.clock import Clock
from nni_airflow.engine.searches.guard import Guard
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.runner.folders.workspace import unpack


@dataclass
class SearchContext:
    run: Run
    state: State
    record: Callable[[r.Record], None]
    clock: Clock
    keep_alive: Callable[[], None]
    """Renews the leases while the dispatcher waits for an algorithm."""
    checkpoints: str | None
    """A folder that every trial sees under this name, if there is one."""
    cleanup: ExitStack
    _unpacked: dict[str, Path] = field(default_factory=dict)

    def code_of(self, block: Algorithm) -> Path | None:
        """A copy of a custom algorithm's folder. All searches share it, as they share its imported modules."""
        if not block.code_directory:
            return None
        if (archive := self.run.plan.algorithm_code[block.code_directory]) not in self._unpacked:
            folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nni-airflow-")))
            self.run.storage.download(archive, folder / "code.zip")
            unpack(folder / "code.zip", folder / "code")
            self._unpacked[archive] = folder / "code"
        return self._unpacked[archive]

    def guard_for(self, name: str, block: Algorithm, *, may_be_slow: bool = False) -> Guard:
        """Only a user's own algorithm has a time limit."""
        limit = math.inf if block.is_built_in else self.run.sweep.orphan_timeout
        guard = Guard(
            name, self.clock, self.keep_alive, has_a_thread=may_be_slow or not block.is_built_in, time_limit=limit
        )
        self.cleanup.callback(guard.stop)
        return guard
