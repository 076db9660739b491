"""The dispatcher: the loop that runs all trials of a run. `_turn` is the whole of it, and its parts do the work."""

import functools
import logging
from collections.abc import Callable
from contextlib import ExitStack

from nni_airflow.engine.champion.contest import OVERTAKEN
from nni_airflow.engine.champion.publishing import OvertakenError
from nni_airflow.engine.clock import Clock
from nni_airflow.engine.dispatch.active_run import ActiveRun, take_over
from nni_airflow.engine.dispatch.closing import close
from nni_airflow.engine.dispatch.events import record_events
from nni_airflow.engine.dispatch.placement import Placement
from nni_airflow.engine.dispatch.responding import respond
from nni_airflow.engine.dispatch.searches import Searches
from nni_airflow.engine.dispatch.waiting import WaitMonitor
from nni_airflow.engine.environments.commands import CommandSender
from nni_airflow.engine.environments.log_tails import TailMirror
from nni_airflow.engine.environments.provisioning import Lookup, resolve_variables
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.environments.uploading import Uploader
from nni_airflow.engine.searches.rules import Verdict
from nni_airflow.engine.steering.answers import Steering
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError

log = logging.getLogger(__name__)

_WAIT_FOR_TUNERS = 0.05  # seconds in each turn. A quick suggestion then shares a commit with the result before it


class Dispatcher:
    """Making one takes the run over. Waking after a deferral and recovering from a crash are both just a new one."""

    def __init__(self, run: Run, lookup: Lookup, clock: Clock | None = None, services: Services | None = None) -> None:
        clock, services = clock or Clock(), services or Services(run)
        variables = functools.partial(resolve_variables, run.sweep, run.source, lookup)
        self._earlier_records: list[r.Record] = []
        journal = take_over(run, clock.time(), self._earlier_records.append)
        self.run, self.state = run, journal.state
        self.active = active = ActiveRun(run, services, journal, clock, variables)
        self._cleanup = ExitStack()
        self.searches = Searches(active, self._cleanup)
        self._placement = Placement(active, self.searches)
        uploader = Uploader(run, services, active.collector, clock)
        self._sender = CommandSender(run, journal, active.pool, uploader, clock)
        self._steering = Steering(run, journal, self.searches.by_key, clock, active.commit)
        self._log_tails = TailMirror(run, services)
        self._waiting = WaitMonitor(active, self.searches, self._placement, self._sender)
        self._is_interrupted = False

    def dispatch(self, defer_after: float | None = None, on_turn: Callable[[], None] | None = None) -> bool:
        """Runs the sweep to its end, and returns True. It may be called once.

        It returns False, and leaves the trials running, after `interrupt` or after `defer_after` quiet seconds.
        """
        with self._cleanup as cleanup:
            cleanup.callback(self.active.services.disconnect)
            cleanup.callback(self.active.pool.disconnect)
            self._catch_up()
            while not self._is_interrupted:
                if (verdict := self._turn()) and not self._is_interrupted and self._end_with(verdict):
                    return True
                if on_turn:
                    on_turn()
                if defer_after is not None and self._waiting.can_defer(defer_after):
                    self.active.journal.record(r.Deferred(self.active.clock.time()))
                    self.active.commit()
                    break
            return False

    def interrupt(self) -> None:
        """Makes `dispatch` return soon. A signal handler may call it."""
        self._is_interrupted = True
        for search in self.searches.by_key.values():
            search.algorithms.interrupt()
        self.active.clock.wake()

    def watch_arguments(self) -> dict[str, object]:
        """For the `DecisionWatch` that stands in for this dispatcher once it has deferred."""
        return {
            "epoch": self.state.epoch,
            "short_of_room": bool(self.searches.waiting_for_a_slot()),
            "awaited": [one.id for one in self.active.pool.environments.values() if not one.is_ready],
            "successor_due": self.active.pool.successor_due(),
        }

    def _turn(self) -> Verdict | None:
        """Takes in what has happened, decides, commits, and only then acts. Returns the verdict, once there is one."""
        active, searches = self.active, self.searches
        if not self.state.has_trials:  # the sweep's time counts from its first trial
            active.count_time_from(0)

        for trial, event in record_events(active):
            respond(active, searches, trial, event)
        self._steering.take_requests()
        if self.state.canceled_by:
            return Verdict("CANCELED", f"{self.state.canceled_by} stopped it.")

        deadline = active.clock.monotonic() + _WAIT_FOR_TUNERS
        while not (verdict := searches.advance()) and self._placement.fill_slots(deadline):
            pass  # a tuner had nothing, which may end its search and let another begin
        if verdict := verdict or self._waiting.lack_of_environments():
            return verdict
        active.pool.scale(searches.demand, searches.stages_to_come, may_grow=searches.may_grow)
        self._sender.prepare()
        if verdict := self._waiting.explain_or_time_out():
            return verdict

        self._log_tails.copy_in_background(self.state, active.clock)
        try:
            active.commit_act_and_wait(*(seconds for seconds, _ in searches.held_back()))
        except InputError as error:  # a secret that `env` refers to does not exist
            return Verdict("FAILED", str(error))
        return None

    def _catch_up(self) -> None:
        progress = [search.progress for search in self.searches.by_key.values()]
        if any(one.trials for one in progress):
            ended = sum(one.ended.total() for one in progress)
            log.info("Going on from %d finished trials, with %d to adopt.", ended, self.state.running)
        self.searches.replay(self._earlier_records)
        self._earlier_records.clear()
        self.active.count_time_from(self.state.elapsed)
        self._waiting.reset()

    def _end_with(self, verdict: Verdict) -> bool:
        """False if the contest must be held again. The champion may change while the environments stop."""
        try:
            close(self.active, verdict)
        except OvertakenError as error:
            self.active.pool.reopen()
            for key in error.searches:
                self.searches.by_key[key].start_over(OVERTAKEN)
            self._waiting.reset()
            return False
        return True
