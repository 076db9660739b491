"""The dispatcher: it asks the tuners, places trials, and decides when the sweep is over."""

import functools
import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

from nni_airflow.config.fields import format_duration
from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.champion.contest import OVERTAKEN
from nni_airflow.engine.champion.publishing import OvertakenError
from nni_airflow.engine.dispatch.closing import Custodian
from nni_airflow.engine.dispatch.placement import Placement, Slot, room_in_line
from nni_airflow.engine.dispatch.searches import Searches
from nni_airflow.engine.environments.clock import Clock
from nni_airflow.engine.environments.commands import commands_for_trial
from nni_airflow.engine.environments.environment import Member
from nni_airflow.engine.environments.provisioning import Lookup, resolve_variables
from nni_airflow.engine.environments.uploading import Uploader, UploadError
from nni_airflow.engine.reading.linking import UnknownReferenceError
from nni_airflow.engine.reading.logs import TailMirror
from nni_airflow.engine.reading.ranking import latest_step
from nni_airflow.engine.searches.attempts import judge
from nni_airflow.engine.searches.rules import Verdict
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.steering.answers import answer
from nni_airflow.engine.steering.inbox import INBOX, read_submissions
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import InputError
from nni_airflow.runner.messages import Ended, Event, Metrics, ParameterRequest

log = logging.getLogger(__name__)

_EXPLAIN_WAIT_AFTER = 2.0
_NOTE_TIME_EVERY = 60.0
_INBOX_SECONDS = 0.5


class Dispatcher(Custodian):
    """Waking from a pause and recovering from a crash are the same thing: a new dispatcher."""

    def __init__(self, run: Run, lookup: Lookup, clock: Clock | None = None) -> None:
        super().__init__(run, clock or Clock())
        self._sweep = run.sweep
        self._variables = functools.partial(resolve_variables, run.sweep, run.plan.source, lookup)
        self._cleanup = ExitStack()
        self.schedule = Searches(run, self.state, self._record, self._cleanup)
        self._placement = Placement(run, self.state)
        self._courier: Uploader
        self._unsent: dict[str, Trial] = {}
        """By job, those that wait for their files."""
        self._mirror = TailMirror(run)
        self._mirroring: Future[None] | None = None
        self._next_look_in_inbox = 0.0
        self._is_interrupted = False
        self._zero = self._last_decision = self._last_busy = self._clock.monotonic()

    def dispatch(self, pause_after: float | None = None, on_turn: Callable[[], None] | None = None) -> bool:
        """Returns whether the sweep is over. It is not after `interrupt`, or `pause_after` quiet seconds."""
        with self._cleanup as cleanup:
            self.take_over(self._variables, self.schedule.remember)
            cleanup.callback(self.run.disconnect)
            cleanup.callback(self._pool.disconnect)
            self._adopt()
            while not self._is_interrupted:
                if (verdict := self._turn()) and not self._is_interrupted and self._end_with(verdict):
                    return True
                if on_turn:
                    on_turn()
                if pause_after is not None and self._can_pause(pause_after):
                    self._record(r.Paused(self._clock.time()))
                    self._commit()
                    break
            return False

    def interrupt(self) -> None:
        """Ends this dispatcher and leaves the trials running. Safe in a signal handler."""
        self._is_interrupted = True
        for lane in self.schedule.lanes.values():
            lane.search.give_up()
        self._clock.wake()

    @property
    def elapsed(self) -> float:
        return self._clock.monotonic() - self._zero

    @property
    def is_short_of_room(self) -> bool:
        return bool(self.schedule.hungry(self.elapsed))

    @property
    def awaited(self) -> list[str]:
        """The environments that are not ready yet."""
        return [member.id for member in self._pool.members.values() if not member.is_ready]

    def _adopt(self) -> None:
        self.schedule.catch_up()
        self._courier = Uploader(self.run, self._collector, self._clock)
        self._last_decision = self._last_busy = self._clock.monotonic()
        self._zero = self._last_busy - self.state.elapsed
        self._repeat_orders()
        stages = [lane.progress for lane in self.schedule.lanes.values()]
        if any(stage.trials for stage in stages):
            ended = sum(stage.ended.total() for stage in stages)
            log.info("Going on from %d finished trials, with %d to adopt.", ended, self.schedule.running)

    def _end_with(self, verdict: Verdict) -> bool:
        """False if there is a new champion to contest. Stopping the environments leaves time for one to come."""
        try:
            self.close(*verdict)
        except OvertakenError:
            self._pool.reopen()
            self.schedule.lanes[CHAMPION].start_over(OVERTAKEN)
            self._last_busy = self._clock.monotonic()
            return False
        return True

    def _repeat_orders(self) -> None:
        for lane in self.schedule.lanes.values():
            for trial in list(lane.progress.running.values()):
                if trial.current.service in self.run.services:  # else a killed --debug left it, and it is being stopped
                    self._send_orders(trial)

    def _turn(self) -> Verdict | None:
        if not self.state.has_trials:  # the sweep's time counts from its first trial
            self._zero = self._clock.monotonic()
        self._harvest()
        self._take_requests()
        if self.state.canceled_by:
            return Verdict("CANCELED", f"{self.state.canceled_by} stopped it.")
        self._send_delivered()
        self._mirror_logs()
        while not (verdict := self.schedule.advance(self.elapsed)) and self._fill_slots():
            pass
        if verdict := verdict or self._hopelessness():
            return verdict
        self._pool.scale(self.schedule.demand(self.elapsed), may_grow=self.schedule.may_grow)
        if verdict := self._watch_waiting():
            return verdict
        try:
            self._commit_and_wait()
        except InputError as error:  # a secret that `env` refers to does not exist
            return Verdict("FAILED", str(error))
        return None

    def _commit(self) -> None:
        if self.journal.is_dirty or self._clock.time() - self.state.heard_at > _NOTE_TIME_EVERY:
            self._note_time()
        super()._commit()

    def _note_time(self) -> None:
        self.journal.record(r.Elapsed(round(self.elapsed, 3), round(self._clock.time(), 3)))

    def _record(self, record: r.Record) -> None:
        if isinstance(record, r.StageEnded):  # its own time stops at the latest that the journal knows
            self._note_time()
        super()._record(record)
        self.schedule.notice(record)
        if not isinstance(record, r.Measured) or self.run.stages[record.stage].sweep.assessor:
            self._last_decision = self._clock.monotonic()

    def _handle(self, member: Member, trial: Trial, event: Event) -> None:
        super()._handle(member, trial, event)
        lane = self.schedule.lanes[trial.stage]
        if isinstance(event, ParameterRequest) and not member.is_retired:
            self._answer(lane, member, trial, event)
        elif (
            isinstance(event, Metrics)
            and trial.current.intermediates
            and not (trial.current.stop_reason or trial.current.final)
        ):
            self._assess(lane, trial)

    def _assess(self, lane: Search, trial: Trial) -> None:
        if (assessor := lane.stage.sweep.assessor) and lane.search.should_stop(trial):
            step = latest_step(trial.current.intermediates, lane.stage.sweep.objective[0])
            reason = f"{assessor.label} stopped it at step {step:.15g}"
            self._record(r.StopRequested(trial.stage, trial.number, reason))
            self._send_orders(trial)

    def _answer(self, lane: Search, member: Member, trial: Trial, request: ParameterRequest) -> None:
        """A process that has reported its result and asks again gets the next trial, unless it builds on others."""
        attempt = trial.current
        if request.phase <= max(attempt.phase, attempt.refused_phase):
            return
        lane.advance(self.elapsed)
        end = Ended(attempt.job, request.at, "exit", 0, output=request.output, has_written=request.has_written)
        verdict = judge(trial, end, lane.stage)
        may_go_on = attempt.final and not attempt.stop_reason and not lane.parents
        has_a_slot = self.schedule.running <= self.schedule.concurrency
        if may_go_on and has_a_slot and isinstance(verdict, r.Finished) and lane.suggest(self.elapsed):
            successor = lane.progress.trials[-1]
            self._record(verdict)
            place = member.id, attempt.job, attempt.gpus, attempt.folder, request.phase, attempt.code
            self._record(r.Assigned(lane.name, successor.number, *place))
            self._record(r.Began(lane.name, successor.number, request.at))
            self._send_orders(successor)
        else:
            self._record(r.RefusedParameters(trial.stage, trial.number, request.phase))
            self._send_orders(trial)

    def _fill_slots(self) -> bool:
        """A tuner is asked only once there is room, so that it knows as many results as it can.

        Returns whether one had nothing, which may be the end of its stage.
        """
        while True:
            takers = self._pool.takers()
            rooms = ((lane, self._placement.find_room(takers, lane)) for lane in self.schedule.hungry(self.elapsed))
            lane, room = next(((lane, room) for lane, room in rooms if room), None) or self._room_in_line()
            if not room:
                return False
            if not lane.progress.waiting and not lane.suggest(self.elapsed):
                return True
            trial = next(iter(lane.progress.waiting.values()))
            room = (trial.upstream and self._placement.find_room(takers, lane)) or room  # near its files, if it can be
            self._assign(lane, trial, room)

    def _room_in_line(self) -> tuple[Search, Slot | None]:
        lane = self.schedule.lanes[self.run.last.name]
        if lane.progress.waiting or not lane.trials_to_come(self.elapsed):
            return lane, None
        return lane, room_in_line(self._pool.members.values(), lane, self.schedule.concurrency)

    def _assign(self, lane: Search, trial: Trial, room: Slot) -> None:
        job = f"{lane.progress.folder(lane.name)}-{trial.name}-{trial.attempts}"
        folder = f"trials/{lane.progress.folder(lane.name)}/{trial.name}"
        code = self.run.code_version(lane.name)
        self._record(r.Assigned(lane.name, trial.number, room.member.id, job, room.gpus, folder, 0, code))
        self._send_orders(trial)

    def _send_orders(self, trial: Trial) -> None:
        attempt = trial.current
        try:
            if not attempt.started and not self._courier.has_uploaded(trial):
                self._unsent[attempt.job] = trial
                return
            member = self._pool.members[attempt.environment]
            member.outbox += commands_for_trial(self.run, trial, member.service)
        except (UploadError, UnknownReferenceError) as error:
            end = Ended(attempt.job, self._clock.time(), "broken", problem=str(error))
            self._record(judge(trial, end, self.run.stages[trial.stage]))

    def _send_delivered(self) -> None:
        unsent, self._unsent = self._unsent, {}
        for job, trial in unsent.items():
            is_current = trial.state == "RUNNING" and trial.current.job == job
            if is_current and not self._pool.members[trial.current.environment].is_retired:
                self._send_orders(trial)

    def _take_requests(self) -> None:
        if self._clock.monotonic() < self._next_look_in_inbox:
            return
        self._next_look_in_inbox = self._clock.monotonic() + _INBOX_SECONDS
        for submission in read_submissions(self.run, self.state):
            for record in answer(self.run, self.state, self.schedule.lanes, submission, self._clock.time()):
                self._record(record)
                if isinstance(record, r.StopRequested):
                    self._send_orders(self.state.stages[record.stage].trials[record.number])
                elif isinstance(record, r.Amended) and record.key == "trial_concurrency":
                    self._pool.allow(self.schedule.concurrency)
                    self._repeat_orders()  # which tells those that wait at a runner
            self._commit()
            self.run.storage.remove(f"{INBOX}/{submission.id}")

    def _mirror_logs(self) -> None:
        if (not self._mirroring or self._mirroring.done()) and (trials := self._mirror.due(self.state)):
            self._mirroring = self._clock.in_background(functools.partial(self._mirror.copy, trials))

    def _hopelessness(self) -> Verdict | None:
        if self.schedule.running or not self._pool.is_hopeless:
            return None
        return Verdict("FAILED", "\n".join(str(monitor.problem) for monitor in self._pool.monitors.values()))

    def _watch_waiting(self) -> Verdict | None:
        """Says why trials wait, and ends a wait in which nothing runs at all."""
        now = self._clock.monotonic()
        # The first start has its own deadline, and so has set-up.
        is_starting = (not self.state.has_trials or (m.status and m.status.beat) for m in self._pool.newcomers)
        if self.schedule.running or any(is_starting):
            self._last_busy = now
        is_hopeless = now - self._last_busy > self._sweep.capacity_timeout
        reason = None
        if is_hopeless or now - self._last_decision > _EXPLAIN_WAIT_AFTER:
            reason = "; ".join(self._reasons_to_wait()).rstrip(".") or None
        if reason != self.state.waiting_for:
            self.journal.record(r.Waiting(reason))
            if reason:
                log.info("Trials are waiting: %s.", reason)
        if not is_hopeless:
            return None
        limit, reason = format_duration(self._sweep.capacity_timeout), reason or "no environment is ready"
        return Verdict("FAILED", f"No trial could start within capacityTimeout, {limit}: {reason}.")

    def _reasons_to_wait(self) -> list[str]:
        reasons = [f"files are being copied to {trial.current.service}" for trial in self._unsent.values()]
        for lane in self.schedule.hungry(self.elapsed):
            reasons += self._placement.why_no_room(self._pool.members.values(), lane)
            reasons += (monitor.problem for monitor in self._pool.monitors.values() if monitor.problem)
        return list(dict.fromkeys(reasons))

    def _can_pause(self, after: float) -> bool:
        # A channel that has only just opened may not have brought the news that this dispatcher was woken for.
        quiet_since = max([self._last_decision, *(member.connected_at for member in self._pool.members.values())])
        is_quiet = self._clock.monotonic() - quiet_since >= after
        is_busy = self._collector.is_busy or self._unsent or self._pool.has_lingerers
        if not (is_quiet and self.schedule.running and self._pool.is_settled) or is_busy:
            return False
        return not any(map(self._needs_this_task, self._pool.members.values()))

    def _needs_this_task(self, member: Member) -> bool:
        """Whether its runner may end with this task, or has its files where no trigger can see them."""
        is_ours = member.recorded.by_dispatcher or not self.run.is_in_place(member.service.name)
        return is_ours and member.service.is_tied_to_starter and bool(member.recorded.jobs or not member.is_ready)
