"""Keeps a stage's tuner and assessor in step with the journal."""

import tempfile
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from nni_airflow.engine import records as r
from nni_airflow.engine.patience import NoAnswerError, Patience
from nni_airflow.engine.run import Run
from nni_airflow.engine.scoring import as_loss, as_losses, curve
from nni_airflow.engine.state import Stage, Trial
from nni_airflow.runner.workspace import unpack
from nni_airflow.search.base import Assessor, Outcome, Suggestion, Tuner
from nni_airflow.search.catalogue import make_assessor, make_tuner
from nni_airflow.spec.algorithms import Algorithm
from nni_airflow.spec.fields import format_duration

T = TypeVar("T")


class Search:
    """An algorithm's exception does not escape. It becomes `failure`, so that results still get recorded."""

    def __init__(self, run: Run, stage: Stage, cleanup: ExitStack) -> None:
        self.failure: str | None = None
        self._run = run
        self._stage = stage
        self._cleanup = cleanup
        self._objectives = run.sweep.objective
        self._tuner: Tuner
        self._assessor: Assessor | None = None
        is_foreign = any(block and not block.is_built_in for block in (run.sweep.tuner, run.sweep.assessor))
        # Waiting longer is pointless: meanwhile no lease is renewed, so the runners would be gone.
        self._patience = Patience(run.sweep.orphan_timeout) if is_foreign else None
        cleanup.callback(self.give_up)

    def begin(self) -> None:
        self._guarded(self._build)

    def give_up(self) -> None:
        """Stops waiting for a custom algorithm. Safe in a signal handler."""
        if self._patience:
            self._patience.run_out()

    def ask(self) -> Suggestion | None:
        return self._guarded(lambda: self._tuner.ask(len(self._stage.trials)))

    def should_stop(self, trial: Trial) -> bool:
        return bool(self._guarded(lambda: self._assessor and self._assessor.should_stop(trial.number)))

    def recall(self, record: r.Record) -> None:
        """Takes in a record of an earlier dispatcher, which includes what that one asked."""
        if isinstance(record, r.Suggested):
            self._guarded(lambda: self._tuner.recall(record.number, Suggestion(record.parameters, record.memo)))
        elif isinstance(record, r.TunerStalled):
            self.ask()
        else:
            self.notice(record)

    def notice(self, record: r.Record) -> None:
        if isinstance(record, r.Finished | r.Measured | r.Requeued):
            self._guarded(lambda: self._notice(record))

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Finished):
            self._tuner.tell(record.number, self._outcome(record))
        if not self._assessor:
            return
        if isinstance(record, r.Measured):
            block, objective = self._run.sweep.assessor, self._objectives[0]
            mode = (block and block.mode) or objective.mode
            losses = [None if value is None else as_loss(value, mode) for value in curve(record.values, objective)]
            self._assessor.observe(record.number, losses, record.values)
        elif isinstance(record, r.Finished | r.Requeued):
            self._assessor.close(record.number, isinstance(record, r.Finished) and record.state == "SUCCEEDED")

    def _outcome(self, record: r.Finished) -> Outcome:
        if record.values:
            return Outcome(as_losses(record.values, self._objectives), record.reported)
        steps = curve(self._stage.trials[record.number].current.intermediates[-1:], self._objectives[0])
        latest = next((as_loss(value, self._objectives[0].mode) for value in steps if value is not None), None)
        return Outcome(None, latest_loss=latest, stopped_early=record.state == "EARLY_STOPPED")

    def _build(self) -> None:
        run, sweep = self._run, self._run.sweep
        checkpoints = run.checkpoints or ""
        self._tuner = make_tuner(sweep, run.plan.seed, self._unpack_code(sweep.algorithm), checkpoints)
        if sweep.assessor:
            self._assessor = make_assessor(sweep.assessor, self._unpack_code(sweep.assessor))

    def _unpack_code(self, block: Algorithm) -> Path | None:
        if not block.code_directory:
            return None
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="nni-airflow-")))
        self._run.storage.download(self._run.plan.algorithm_code[block.code_directory], folder / "code.zip")
        unpack(folder / "code.zip", folder / "code")
        return folder / "code"

    def _guarded(self, call: Callable[[], T]) -> T | None:
        if self.failure:
            return None
        try:
            return self._patience.call(call) if self._patience else call()
        except NoAnswerError:
            limit = format_duration(self._run.sweep.orphan_timeout)
            self.failure = f"The tuner or the assessor gave no answer within orphanTimeout, {limit}."
        except (Exception, SystemExit):
            self.failure = f"The tuner or the assessor raised an exception.\n{traceback.format_exc(-8)}".strip()
        return None
