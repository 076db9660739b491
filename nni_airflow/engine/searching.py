"""Keeps a stage's tuner and assessor in step with the journal."""

import tempfile
import traceback
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from nni_airflow.engine import records as r
from nni_airflow.engine.patience import NoAnswerError, Patience
from nni_airflow.engine.run import Run
from nni_airflow.engine.scoring import as_loss, as_losses, curve
from nni_airflow.engine.state import StageState, State, Trial
from nni_airflow.runner.workspace import unpack
from nni_airflow.search.base import Assessor, Outcome, Suggestion, Tuner
from nni_airflow.search.catalogue import make_assessor, make_tuner
from nni_airflow.search.variants import EachVariant, VariantChoice
from nni_airflow.search.warm import PastRun, warmed
from nni_airflow.spec.algorithms import Algorithm
from nni_airflow.spec.fields import format_duration
from nni_airflow.spec.pipeline import CHAMPION, Stage

T = TypeVar("T")


class Search:
    """An algorithm's exception does not escape. It becomes `failure`, so that results still get recorded."""

    def __init__(self, run: Run, stage: Stage, state: State, cleanup: ExitStack) -> None:
        self.failure: str | None = None
        self._run, self._stage, self._sweep, self._state, self._cleanup = run, stage, stage.sweep, state, cleanup
        self._objectives = stage.sweep.objective
        self._tuner: Tuner | None = None
        self._assessor: Assessor | None = None
        self._told: set[int] = set()
        self._asked = 0
        is_foreign = any(block and not block.is_built_in for block in (stage.sweep.tuner, stage.sweep.assessor))
        # Waiting longer is pointless: meanwhile no lease is renewed, so the runners would be gone.
        self._patience = Patience(run.sweep.orphan_timeout) if is_foreign else None
        cleanup.callback(self.give_up)

    def give_up(self) -> None:
        """Stops waiting for a custom algorithm. Safe in a signal handler."""
        if self._patience:
            self._patience.run_out()

    def ask(self) -> Suggestion | None:
        suggestion = self._guarded(lambda: self._tuner.ask(len(self._progress.trials)) if self._tuner else None)
        if suggestion and "parameters" in (variant := self._progress.variants[suggestion.variant]):
            return replace(suggestion, parameters=variant["parameters"])
        return suggestion

    def should_stop(self, trial: Trial) -> bool:
        return bool(self._guarded(lambda: self._assessor and self._assessor.should_stop(trial.number)))

    def recall(self, record: r.Record) -> None:
        """Takes in a record of an earlier dispatcher, which includes what that one asked."""
        if isinstance(record, r.Suggested):
            suggestion = Suggestion(record.parameters, record.memo, record.variant)
            self._guarded(lambda: self._tuner.recall(record.number, suggestion) if self._tuner else None)
            self._asked = record.number + 1
        elif isinstance(record, r.TunerStalled):
            self._guarded(lambda: self._tuner and self._tuner.ask(self._asked))
        else:
            self.notice(record)

    def notice(self, record: r.Record) -> None:
        if isinstance(record, r.Offered) and record.variants:
            self._guarded(lambda: self._add_variants(len(record.variants)))
        elif isinstance(record, r.Finished | r.Measured | r.Requeued):
            self._guarded(lambda: self._notice(record))

    @property
    def _progress(self) -> StageState:
        return self._state.stages[self._stage.name]

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Finished) and self._tuner and record.number not in self._told:
            self._told.add(record.number)  # a failed trial that is run again has been told of already
            self._tuner.tell(record.number, self._outcome(record))
        if not self._assessor:
            return
        if isinstance(record, r.Measured):
            block, objective = self._sweep.assessor, self._objectives[0]
            mode = (block and block.mode) or objective.mode
            losses = [None if value is None else as_loss(value, mode) for value in curve(record.values, objective)]
            self._assessor.observe(record.number, losses, record.values)
        elif isinstance(record, r.Finished | r.Requeued):
            self._assessor.close(record.number, isinstance(record, r.Finished) and record.state == "SUCCEEDED")

    def _outcome(self, record: r.Finished) -> Outcome:
        if record.values:
            return Outcome(as_losses(record.values, self._objectives), record.reported)
        steps = curve(self._progress.trials[record.number].current.intermediates[-1:], self._objectives[0])
        latest = next((as_loss(value, self._objectives[0].mode) for value in steps if value is not None), None)
        return Outcome(None, latest_loss=latest, stopped_early=record.state == "EARLY_STOPPED")

    def _add_variants(self, count: int) -> None:
        if not self._tuner:
            self._tuner = self._build_tuner(count)
            if block := self._sweep.assessor:
                self._assessor = make_assessor(block, self._unpack_code(block))
        if isinstance(self._tuner, EachVariant):
            self._tuner.add_variants(count)

    def _build_tuner(self, variants: int) -> Tuner:
        run, stage, code = self._run, self._stage, self._unpack_code(self._sweep.algorithm)
        seed = run.plan.seed ^ zlib.crc32(stage.name.encode())
        if self._sweep.algorithm.is_built_in and self._sweep.algorithm.arguments.seed is not None:
            seed = self._sweep.algorithm.arguments.seed  # for the warm start too
        checkpoints = f"{run.checkpoints}/{self._progress.folder(stage.name)}"

        def make(space: Any = self._sweep.search_space) -> Tuner:
            return make_tuner(self._sweep.model_copy(update={"search_space": space}), seed, code, checkpoints)

        def make_warm(space: Any = self._sweep.search_space) -> Tuner:
            return (
                warmed(make(space), space, self._sweep, self._past(), seed) if run.starts_warm(stage) else make(space)
            )

        if stage.is_exhaustive and (stage.parents or stage.name == CHAMPION):
            return EachVariant(make)
        return VariantChoice(make_warm, self._sweep.search_space, variants) if variants > 1 else make_warm()

    def _past(self) -> list[PastRun]:
        objective, runs = self._objectives[0], []
        for entry in self._run.read_past():
            stage = entry["stages"].get(self._stage.name)
            if stage and stage["metric"] == objective.metric:
                trials = [(trial["parameters"], as_loss(trial["value"], objective.mode)) for trial in stage["trials"]]
                runs.append(PastRun(entry["runId"], trials))
        return runs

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
