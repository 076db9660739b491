"""Turns what runners report into records."""

import logging
from collections.abc import Iterator

from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.environments.pool import Gone
from nni_airflow.engine.reading.ranking import beyond, has_steps
from nni_airflow.engine.searches.attempts import judge, judge_loss, rerun
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import (
    Advice,
    Annotated,
    Declared,
    Ended,
    Event,
    Gpu,
    GpuReport,
    Metrics,
    RunnerState,
    Started,
    Status,
)

log = logging.getLogger(__name__)


def record_events(active: ActiveRun) -> Iterator[tuple[Trial, Event]]:
    """Records all that has happened since the last call. It yields each event of a trial, once that is recorded."""
    for environment, event in active.pool.events():
        if isinstance(event, Gone):
            for orphan in list(environment.recorded.jobs.values()):
                active.journal.record(_after_loss(active, orphan, event.end))
        elif isinstance(event, GpuReport):
            environment.gpus = [Gpu(**gpu) for gpu in event.gpus]
            active.journal.record(r.GpusSeen(environment.id, event.gpus))
        elif isinstance(event, Advice):
            log.log(
                logging.WARNING if event.is_warning else logging.INFO, "On %s: %s", environment.service.name, event.text
            )
        elif isinstance(event, Ended) and event.cause == "shutdown" and event.job in environment.recorded.jobs:
            active.pool.retire(environment, "its runner shut down")
        elif trial := environment.recorded.jobs.get(event.job):
            if record := _record_of(active, trial, event):
                active.journal.record(record)
            if isinstance(event, Ended) and event.log is not None:
                active.collector.take_log(trial, event.log.encode("latin-1"))
            yield trial, event
    active.collector.advance()


def _record_of(active: ActiveRun, trial: Trial, event: Event) -> r.Record | None:
    match event:
        case Started():
            return r.Began(trial.search, trial.number, event.at)
        case Metrics(final=True):
            return r.ReportedFinal(trial.search, trial.number, event.values[-1])
        case Metrics():
            attempt = trial.current
            values = beyond(attempt.intermediates[-1], event.values) if attempt.is_catching_up else event.values
            if values and (not event.is_recovered or has_steps(values)):
                return r.Measured(trial.search, trial.number, values, event.is_recovered)
        case Declared() if new := {n: one for n, one in event.parameters.items() if n not in trial.current.declared}:
            return r.Declared(trial.search, trial.number, new)  # each rank declares the same
        case Annotated():
            return r.Annotated(trial.search, trial.number, event.attributes)
        case Ended():
            return judge(trial, event, active.run.stages[trial.stage])
    return None


def _after_loss(active: ActiveRun, trial: Trial, end: Status) -> r.Record:
    """What becomes of a trial whose environment has ended under it."""
    if trial.current.stop_state != "CANCELED":
        if trial.is_queued:
            return rerun(trial, "declined", "its environment ended before its turn")
        if active.pool.is_closing:
            return rerun(trial, "interruption", "the sweep ended before it did")
        if end.state == RunnerState.OUTDATED:
            return rerun(trial, "interruption", "nni-airflow was upgraded while it ran")
    return judge_loss(trial, end, active.clock.time(), active.run.stages[trial.stage].sweep)
