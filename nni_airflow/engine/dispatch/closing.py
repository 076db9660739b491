"""Being the run's one writer: what runners report is turned into records, and committed before it is acted on."""

import logging
from collections.abc import Callable

from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.champion.contest import OVERTAKEN
from nni_airflow.engine.champion.publishing import OvertakenError, publish
from nni_airflow.engine.dispatch.archiving import archive
from nni_airflow.engine.environments.clock import Clock
from nni_airflow.engine.environments.collecting import Collector
from nni_airflow.engine.environments.environment import Member
from nni_airflow.engine.environments.health import poll_interval
from nni_airflow.engine.environments.pool import Pool
from nni_airflow.engine.reading.ranking import beyond, has_steps
from nni_airflow.engine.reading.wording import headline, in_words, title
from nni_airflow.engine.searches.attempts import judge, judge_loss, rerun
from nni_airflow.engine.searches.rules import Verdict
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import concurrency_of
from nni_airflow.engine.stored.journal import Journal, Listener
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import Variables
from nni_airflow.runner.messages import Advice, Card, Ended, Event, GpuReport, Metrics, Started, Status

log = logging.getLogger(__name__)

_WAIT_FOR_WINNER = 300.0


class Custodian:
    """Records results and can end the run, but starts nothing. That needs no tuner, and no secrets."""

    def __init__(self, run: Run, clock: Clock) -> None:
        self.run = run
        self.journal = Journal(run.storage)
        self.state = self.journal.state
        self._clock = clock
        self._pool: Pool
        self._collector: Collector
        self._next_fence_check = 0.0

    def take_over(self, variables: Callable[[], Variables] = Variables, listener: Listener | None = None) -> None:
        self.journal.take_over(self._clock.time(), listener)
        for name, revision in self.run.plan.revisions.items():
            if self.state.stages[name].revision < revision:
                self._record(r.StageRestarted(name, revision, "it was planned again"))
        self._pool = Pool(self.run, self.journal, self._clock, variables)
        self._pool.allow(concurrency_of(self.run, self.state))
        self._collector = Collector(self.run, self.journal, self._clock)

    def close(self, status: r.RunStatus, reason: str | None) -> None:
        """Stops every environment. Trials that are cut short will be rerun if the run is ever resumed.

        Raises OvertakenError, with the run still open and its sites as they were.
        """
        self._pool.close()
        self._harvest()
        patience = min(self.run.sweep.orphan_timeout, _WAIT_FOR_WINNER) if status == "SUCCEEDED" else 0
        deadline = self._clock.monotonic() + patience
        while (
            self._pool.members
            or self._collector.is_busy
            or (self._collector.awaits_a_winner and self._clock.monotonic() < deadline)
        ):
            self._commit_and_wait()
            self._harvest()
        if status == "SUCCEEDED" and (problem := self._collector.missing_winner):
            status, reason = "FAILED", f"{problem.rstrip('.')}. Resume the run to try again."
        self._commit()
        if status == "SUCCEEDED" and CHAMPION in self.run.stages and not self.state.decision:
            self.journal.check_still_in_charge()
            self.journal.record(r.Decided(publish(self.run, self.state)))
        self.journal.check_still_in_charge()
        self._collector.clear_sites(in_use=[environment.service for environment in self.state.environments.values()])
        archive(self.run, self.state, status)
        self.journal.record(r.Concluded(status, reason))
        self.journal.commit()

    def _harvest(self) -> None:
        self._pool.harvest(self._route, self._abandon)
        self._collector.turn()

    def _commit_and_wait(self) -> None:
        self._commit()
        self._clock.sleep(self._pool.act(self._collector.needs))

    def _commit(self) -> None:
        if self.journal.is_dirty:
            self._pool.note_offsets()
            self.journal.commit()
        elif self._clock.monotonic() >= self._next_fence_check:  # or a stale dispatcher would renew leases
            self._next_fence_check = self._clock.monotonic() + poll_interval(self.run.sweep)
            self.journal.check_still_in_charge()

    def _record(self, record: r.Record) -> None:
        self.journal.record(record)
        if isinstance(record, r.Finished):
            trial = self.state.stages[record.stage].trials[record.number]
            log.log(logging.WARNING if record.state == "FAILED" else logging.INFO, "%s", headline(trial))
            self._collector.notice(trial)
        elif isinstance(record, r.Requeued) and record.cause not in ("declined", "interruption"):
            log.warning("%s will be rerun, because %s.", title(record.stage, record.number), record.reason)
        elif isinstance(record, r.StageEnded) and record.stage in self.run.sweep.stages:
            log.info("The stage %s %s. %s", record.stage, in_words(record.status), record.reason or "")

    def _route(self, member: Member, event: Event) -> None:
        if isinstance(event, GpuReport):
            member.cards = [Card(**card) for card in event.cards]
            self.journal.record(r.CardsSeen(member.id, event.cards))
        elif isinstance(event, Advice):
            log.warning("On %s: %s", member.service.name, event.text)
        elif trial := member.recorded.jobs.get(event.job):
            self._handle(member, trial, event)

    def _handle(self, member: Member, trial: Trial, event: Event) -> None:
        match event:
            case Started():
                self._record(r.Began(trial.stage, trial.number, event.at))
            case Metrics(final=True):
                self._record(r.ReportedFinal(trial.stage, trial.number, event.values[-1]))
            case Metrics():
                self._measure(trial, event)
            case Ended(cause="shutdown"):
                self._pool.retire(member, "its runner shut down")
            case Ended():
                self._record(judge(trial, event, self.run.stages[trial.stage]))

    def _measure(self, trial: Trial, event: Metrics) -> None:
        attempt = trial.current
        values = beyond(attempt.intermediates[-1], event.values) if attempt.is_catching_up else event.values
        if values and (not event.is_recovered or has_steps(values)):
            self._record(r.Measured(trial.stage, trial.number, values, event.is_recovered))

    def _abandon(self, member: Member, end: Status) -> None:
        had_a_line = len(member.recorded.jobs) > member.service.slots
        for trial in list(member.recorded.jobs.values()):
            is_wanted = trial.current.stop_state != "CANCELED"
            if is_wanted and had_a_line and trial.current.started is None:
                self._record(rerun(trial, "declined", "its environment ended before its turn"))
            elif is_wanted and self._pool.is_closing:
                self._record(rerun(trial, "interruption", "the sweep ended before it did"))
            elif is_wanted and end.state == "outdated":
                self._record(rerun(trial, "interruption", "nni-airflow was upgraded while it ran"))
            else:
                self._record(judge_loss(trial, end, self._clock.time(), self.run.stages[trial.stage].sweep))


def release(run: Run, reason: str, status: r.RunStatus = "CANCELED") -> None:
    """Leaves nothing of `run` running, whoever is or was dispatching it.

    It ends as its stages did. `status` and `reason` are for a run whose stages have not settled that.
    """
    _end(run, lambda state: _outcome(run, state) or Verdict(status, reason))


def halt(run: Run, reason: str) -> None:
    """Likewise for a run that is about to go on or be deleted, and so must publish no champion."""
    _end(run, lambda state: Verdict("CANCELED", reason))


def describe_crash(error: BaseException) -> str:
    is_plain = isinstance(error, OSError | SweepError) and str(error)
    return (str(error) if is_plain else f"{type(error).__name__}: {error}").rstrip(".: ")


def _end(run: Run, judge_open_run: Callable[[State], Verdict]) -> None:
    custodian = Custodian(run, Clock())
    state = custodian.journal.refresh()
    if run.is_over(state) and not state.environments:
        return
    verdict, stage_ends = _conclusion(run, state)

    def notice(record: r.Record) -> None:
        nonlocal verdict, stage_ends
        if isinstance(record, r.Concluded | r.TookOver):  # of a dispatcher that is still at work
            verdict, stage_ends = _conclusion(run, state)

    custodian.take_over(listener=notice)
    for record in stage_ends:
        custodian.journal.record(record)
    try:
        custodian.close(*verdict or judge_open_run(state))
    except OvertakenError:
        custodian.close("FAILED", f"Its contest must be held again, because {OVERTAKEN}. Resume the run.")
    run.disconnect()


def _conclusion(run: Run, state: State) -> tuple[Verdict | None, list[r.StageEnded]]:
    """How a concluded run and its stages have ended. A takeover forgets that, so it must be recorded again."""
    if state.status != "SUCCEEDED" and not run.is_over(state):
        return None, []
    ends = [r.StageEnded(name, s.status, s.reason) for name, s in state.stages.items() if s.status != "RUNNING"]
    return Verdict(state.status, state.reason), ends


def _outcome(run: Run, state: State) -> Verdict | None:
    if state.canceled_by:
        return Verdict("CANCELED", f"{state.canceled_by} stopped it.")
    stages = {name: state.stages[name] for name in run.stages}
    if failed := {name: stage.reason for name, stage in stages.items() if stage.status == "FAILED"}:
        reasons = (f"Stage {name}: " * bool(run.sweep.stages) + str(reason) for name, reason in failed.items())
        return Verdict("FAILED", "\n".join(reasons))
    return Verdict("SUCCEEDED", None) if all(stage.status == "SUCCEEDED" for stage in stages.values()) else None
