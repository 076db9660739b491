"""Keeps a search's assessor in step with the journal."""

from nni_airflow.algorithms.base import Assessor
from nni_airflow.algorithms.catalogue import make_assessor
from nni_airflow.config.algorithms import AssessorBlock
from nni_airflow.config.pipeline import Stage
from nni_airflow.engine.reading.ranking import as_loss, bearing_on, curve
from nni_airflow.engine.searches.context import SearchContext
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import Trial


class Assessing:
    """Each repeat has an assessor of its own, so that one fold or seed is never judged against another."""

    def __init__(self, context: SearchContext, stage: Stage, block: AssessorBlock) -> None:
        self.guard = context.guard_for("The assessor", block)
        self._context, self._block, self._repeats = context, block, stage.repeats
        self._objective = stage.sweep.objective[0]
        self._assessors: list[Assessor] = []

    def should_stop(self, trial: Trial) -> bool:
        index = trial.number // self._repeats
        return bool(self.guard.call(lambda: self._assessors and self._assessors[trial.repeat].should_stop(index)))

    def notice(self, record: r.Record) -> None:
        if isinstance(record, r.Offered) and record.variants and not self._assessors:
            self.guard.call(self._make_assessors)
        elif isinstance(record, r.Measured | r.Finished | r.Requeued) and self._assessors:
            self.guard.call(lambda: self._assess(record))

    def _make_assessors(self) -> None:
        code = self._context.code_of(self._block)
        self._assessors = [make_assessor(self._block, code, self._objective.mode) for _ in range(self._repeats)]

    def _assess(self, record: r.TrialRecord) -> None:
        index, repeat = divmod(record.number, self._repeats)
        assessor, objective, mode = self._assessors[repeat], self._objective, self._block.mode or self._objective.mode
        if isinstance(record, r.Measured):
            # A custom assessor may judge by any of a report's keys.
            reports = bearing_on(objective, record.values) if self._block.is_built_in else record.values
            losses = [None if value is None else as_loss(value, mode) for value in curve(reports, objective)]
            assessor.observe(index, losses, reports)
        elif isinstance(record, r.Finished):
            loss = as_loss(record.values[0], mode) if record.values else None
            assessor.close(index, record.state == "SUCCEEDED", loss)
        elif isinstance(record, r.Requeued) and not record.keeps_curve:
            assessor.close(index, succeeded=False)
