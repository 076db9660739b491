"""The dispatcher: it asks the tuner, places trials, and decides when the sweep is over."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack

from nni_airflow.engine import records as r
from nni_airflow.engine.clock import Clock
from nni_airflow.engine.custody import Custodian
from nni_airflow.engine.member import Member
from nni_airflow.engine.orders import orders_for
from nni_airflow.engine.placement import find_room, why_no_room
from nni_airflow.engine.policy import Verdict, failure_limit_verdict, final_verdict
from nni_airflow.engine.run import Run
from nni_airflow.engine.searching import Search
from nni_airflow.engine.state import Trial
from nni_airflow.engine.variables import Lookup, resolve_variables
from nni_airflow.engine.verdicts import judge
from nni_airflow.errors import InputError
from nni_airflow.runner.messages import Ended, Event, Metrics, ParameterRequest
from nni_airflow.spec.fields import format_duration
from nni_airflow.spec.sweep import STAGE

log = logging.getLogger(__name__)

_EXPLAIN_WAIT_AFTER = 2.0
_NOTE_TIME_EVERY = 60.0


class Dispatcher(Custodian):
    """Waking from a pause and recovering from a crash are the same thing: a new dispatcher."""

    def __init__(self, run: Run, lookup: Lookup, clock: Clock | None = None) -> None:
        super().__init__(run, clock or Clock())
        self.stage = self.state.stages[STAGE]
        self.waiting_for: str | None = None
        self._sweep = run.sweep
        self._variables = functools.partial(resolve_variables, run.sweep, run.plan.source, lookup)
        self._cleanup = ExitStack()
        self._search = Search(run, self.stage, self._cleanup)
        self._is_interrupted = False
        self._zero = self._last_decision = self._last_busy = self._clock.monotonic()

    def dispatch(self, pause_after: float | None = None, on_turn: Callable[[], None] | None = None) -> bool:
        """Returns whether the sweep is over. It is not after `interrupt`, or `pause_after` quiet seconds."""
        with self._cleanup as cleanup:
            self._search.begin()
            self.take_over(self._variables, self._search.recall)
            cleanup.callback(self.run.disconnect)
            cleanup.callback(self._pool.disconnect)
            self._adopt()
            while not self._is_interrupted:
                if (verdict := self._turn()) and not self._is_interrupted:
                    self.close(*verdict)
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
        self._search.give_up()
        self._clock.wake()

    @property
    def elapsed(self) -> float:
        return self._clock.monotonic() - self._zero

    @property
    def is_short_of_room(self) -> bool:
        return len(self.stage.running) < self._demand()

    @property
    def awaited(self) -> list[str]:
        """The environments that are not ready yet."""
        return [member.id for member in self._pool.members.values() if not member.is_ready]

    def _adopt(self) -> None:
        self._last_decision = self._last_busy = self._clock.monotonic()
        self._zero = self._last_busy - self.state.elapsed
        for trial in self.stage.running.values():
            self._send_orders(trial)
        if self.stage.trials:
            ended, running = self.stage.ended.total(), len(self.stage.running)
            log.info("Going on from %d finished trials, with %d to adopt.", ended, running)

    def _turn(self) -> Verdict | None:
        if not self.stage.trials:  # the sweep's time counts from its first trial
            self._zero = self._clock.monotonic()
        self._harvest()
        if verdict := self._failure():
            return verdict
        self._fill_slots()
        if not self._demand():
            return self._failure() or final_verdict(self.stage, self._sweep)
        self._pool.scale(self._demand(), may_grow=self.stage.is_stalled)
        if verdict := self._watch_waiting():
            return verdict
        try:
            self._commit_and_wait()
        except InputError as error:  # a secret that `env` refers to does not exist
            return Verdict("FAILED", str(error))
        return None

    def _commit(self) -> None:
        if self.ledger.is_dirty or self.elapsed - self.state.elapsed > _NOTE_TIME_EVERY:
            self.ledger.record(r.Elapsed(round(self.elapsed, 3)))
        super()._commit()

    def _record(self, record: r.Record) -> None:
        super()._record(record)
        self._search.notice(record)
        if self._sweep.assessor or not isinstance(record, r.Measured):
            self._last_decision = self._clock.monotonic()

    def _handle(self, member: Member, trial: Trial, event: Event) -> None:
        super()._handle(member, trial, event)
        if isinstance(event, ParameterRequest) and not member.is_retired:
            self._answer(member, trial, event)
        elif isinstance(event, Metrics) and not (trial.current.stop_reason or trial.current.final):
            self._assess(trial)

    def _assess(self, trial: Trial) -> None:
        if self._sweep.assessor and self._search.should_stop(trial):
            reason = f"{self._sweep.assessor.label} stopped it at step {len(trial.current.intermediates)}"
            self._record(r.StopRequested(trial.stage, trial.number, reason))
            self._send_orders(trial)

    def _answer(self, member: Member, trial: Trial, request: ParameterRequest) -> None:
        """A process that has reported its result and asks again gets the next trial."""
        attempt = trial.current
        if request.phase <= max(attempt.phase, attempt.refused_phase):
            return
        verdict = judge(trial, Ended(attempt.job, request.at, "exit", 0), self._sweep)
        if attempt.final and not attempt.stop_reason and isinstance(verdict, r.Finished) and self._suggest():
            successor = self.stage.trials[-1]
            self._record(verdict)
            place = member.id, attempt.job, attempt.gpus, attempt.folder, request.phase
            self._record(r.Assigned(STAGE, successor.number, *place))
            self._record(r.Began(STAGE, successor.number, request.at))
            self._send_orders(successor)
        else:
            self._record(r.RefusedParameters(trial.stage, trial.number, request.phase))
            self._send_orders(trial)

    def _fill_slots(self) -> None:
        """The tuner is asked only once there is room, so that it knows as many results as it can."""
        while self.is_short_of_room and (room := find_room(self.state, self._pool.takers(), self._next_waiting())):
            if not self.stage.waiting and not self._suggest():
                return
            trial = next(iter(self.stage.waiting.values()))
            job, folder = f"{STAGE}-{trial.number}-{trial.attempts}", f"trials/{STAGE}/{trial.number}"
            self._record(r.Assigned(STAGE, trial.number, room.member.id, job, room.gpus, folder, phase=0))
            self._send_orders(trial)

    def _suggest(self) -> bool:
        if not self._trials_to_come():
            return False
        if suggestion := self._search.ask():
            self._record(r.Suggested(STAGE, len(self.stage.trials), suggestion.parameters, suggestion.memo))
        elif not self._search.failure:
            self._record(r.TunerStalled(STAGE))
        return suggestion is not None

    def _send_orders(self, trial: Trial) -> None:
        member = self._pool.members[trial.current.environment]
        member.outbox += orders_for(trial, member.service)

    def _next_waiting(self) -> Trial | None:
        return next(iter(self.stage.waiting.values()), None)

    def _trials_to_come(self) -> float:
        """How many more the tuner may be asked for, as things stand."""
        time_limit = self._sweep.max_experiment_duration
        if self.stage.is_stalled or self._search.failure or (time_limit and self.elapsed >= time_limit):
            return 0
        return max(self.run.budget - len(self.stage.trials), 0)

    def _demand(self) -> int:
        """How many trials should be running now."""
        unfinished = len(self.stage.running) + len(self.stage.waiting)
        return int(min(self._sweep.trial_concurrency, unfinished + self._trials_to_come()))

    def _failure(self) -> Verdict | None:
        if self._search.failure:
            return Verdict("FAILED", self._search.failure)
        if not self.stage.running and self._pool.is_hopeless:
            return Verdict("FAILED", "\n".join(str(supplier.problem) for supplier in self._pool.suppliers.values()))
        return failure_limit_verdict(self.stage, self._sweep)

    def _watch_waiting(self) -> Verdict | None:
        """Says why trials wait, and ends a wait in which nothing runs at all."""
        now = self._clock.monotonic()
        members, suppliers = self._pool.members.values(), self._pool.suppliers
        if self.stage.running or self._pool.newcomers:  # a first start has its own deadline
            self._last_busy = now
        reason = None
        if self.is_short_of_room and now - self._last_decision > _EXPLAIN_WAIT_AFTER:
            problems = [supplier.problem for supplier in suppliers.values() if supplier.problem]
            reason = "; ".join([*why_no_room(self.state, members, self._next_waiting()), *problems]) or None
        if reason and reason != self.waiting_for:
            log.info("Trials are waiting: %s.", reason.rstrip("."))
        self.waiting_for = reason
        if now - self._last_busy <= self._sweep.capacity_timeout:
            return None
        limit = format_duration(self._sweep.capacity_timeout)
        reasons = (
            "; ".join(why_no_room(self.state, members, self._next_waiting())) or reason or "no environment is ready"
        )
        return Verdict("FAILED", f"No trial could start within capacityTimeout, {limit}: {reasons}.")

    def _can_pause(self, after: float) -> bool:
        is_quiet = self._clock.monotonic() - self._last_decision >= after
        if not (is_quiet and self.stage.running and self._pool.is_settled) or self._collector.is_busy:
            return False
        if self._pool.has_lingerers:
            return False
        return not any(map(self._needs_this_task, self._pool.members.values()))

    def _needs_this_task(self, member: Member) -> bool:
        """Whether its runner may end with this task, or has its files where no trigger can see them."""
        is_ours = member.recorded.by_dispatcher or not self.run.is_in_place(member.service.name)
        return is_ours and member.service.is_tied_to_starter and bool(member.recorded.jobs or not member.is_ready)
