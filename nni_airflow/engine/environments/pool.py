"""The run's environments: it starts, watches and stops them, and never waits for one."""

import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from nni_airflow.config.fields import format_duration
from nni_airflow.engine.clock import Clock
from nni_airflow.engine.environments.durations import TrialDurations
from nni_airflow.engine.environments.environment import POLLED, Environment, EnvironmentState, StopResult
from nni_airflow.engine.environments.health import Health, lease_interval, poll_interval
from nni_airflow.engine.environments.monitor import ServiceMonitor, environments_wanted
from nni_airflow.engine.environments.provisioning import new_environment_id
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.amending import concurrency_of
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import StartError, Variables
from nni_airflow.runner.messages import Event, Gpu, ProtocolError, RunnerState, Status

log = logging.getLogger(__name__)

_IDLE_SECONDS = 60.0
_FAILED_POLLS_ALLOWED = 4
_WAIT_FOR_STARTS = 15.0


class Gone(NamedTuple):
    """An environment's last event. The trials that it still has will never report."""

    end: Status


class Pool:
    """A dispatcher calls `events`, decides and commits, and then calls `act`. What blocks is done in the background."""

    def __init__(
        self, run: Run, services: Services, journal: Journal, clock: Clock, variables: Callable[[], Variables]
    ) -> None:
        self._run, self._services, self._journal, self._clock = run, services, journal, clock
        self._sweep, self._variables = run.sweep, variables
        self.monitors = {name: ServiceMonitor(service) for name, service in services.items()}
        self.environments: dict[str, Environment] = {}
        self.is_closing = False
        self._last_act = clock.monotonic()
        self._take_concurrency()
        self.durations = TrialDurations(journal, run.last.name)
        journal.subscribe(self._notice)
        if not run.is_debugged:
            run.forget_provisioned_except(services)
        provisioned = run.unadopted(journal.state, services)
        for name, one in provisioned.items():
            self._record_opening(one.environment, name, one.at, by_dispatcher=False)
        known_bad = {one.environment for one in provisioned.values() if one.error}
        for id in journal.state.environments:
            self._add(id, EnvironmentState.ADOPTED).failed_polls_allowed = (
                0 if id in known_bad else _FAILED_POLLS_ALLOWED
            )

    @property
    def is_settled(self) -> bool:
        """Whether no environment is being started or stopped, and none that costs something is idle."""
        return all(
            one.status
            and not one.is_retired
            and not (one.service.is_elastic and one.is_ready and not one.recorded.jobs)
            for one in self.environments.values()
        )

    @property
    def is_queued(self) -> bool:
        """Whether an environment waits its turn in a healthy queue."""
        return any(one.status and one.status.is_queued and not one.is_retired for one in self.environments.values())

    @property
    def has_given_up(self) -> bool:
        """Whether no service can be expected to give an environment. A retry alone is no reason to expect one."""
        if any(not one.is_retired and (one.is_ready or not one.is_retry) for one in self.environments.values()):
            return False
        return all(monitor.has_given_up(self._journal.state.has_trials) for monitor in self.monitors.values())

    @property
    def starting(self) -> list[Environment]:
        """Those that are not ready yet, without the retries after a failure."""
        return [one for one in self.environments.values() if not (one.is_ready or one.is_retired or one.is_retry)]

    def candidates(self) -> list[Environment]:
        """Those that may be given a trial. The first machine to be ready must leave the others their share."""
        if not any(one.service.reuses and not one.service.is_elastic for one in self.starting):
            return list(self.environments.values())
        share = math.ceil(concurrency_of(self._run, self._journal.state) / len(self.monitors))
        return [one for one in self.environments.values() if len(one.recorded.jobs) < share]

    def events(self) -> Iterator[tuple[Environment, Event | Gone]]:
        """What has happened since the last call. The caller records each event before it takes the next."""
        for monitor in self.monitors.values():
            self._take_poll(monitor)
        for environment in list(self.environments.values()):
            self._take_start(environment)
            for event in self._receive(environment):
                yield environment, event
            if environment.stop_call and environment.stop_call.done():
                for last in self._take_stop(environment, environment.stop_call.result()):
                    yield environment, last

    def successor_due(self) -> float | None:
        """The date at which the next environment needs a successor, of those that have none."""
        now = self._clock.time()
        waits = (one.seconds_until_successor(now) for one in self.environments.values())
        return min((now + wait for wait in waits if 0 < wait < math.inf), default=None)

    def scale(self, demand: int, to_come: Iterable[str], *, may_grow: bool) -> None:
        """Keeps the pool able to run `demand` trials at once. If that `may_grow`, idle environments stay a while.

        `to_come` are the stages that have more trials than are running."""
        now, trial_seconds = self._clock.monotonic(), max(map(self.durations.longest, to_come), default=None)
        serving: dict[str, list[Environment]] = {name: [] for name in self.monitors}
        for one in self.environments.values():
            one.trial_seconds = trial_seconds
            one.idle_since = None if one.recorded.jobs else one.idle_since or now
            if not one.is_retired:
                serving[one.service.name].append(one)
        for name, wanted in environments_wanted(demand, self.monitors, serving).items():
            monitor, own = self.monitors[name], self._without_the_ending(serving[name], wanted)
            for idle in sorted((one for one in own if one.idle_since), key=lambda e: (not e.is_used_up, e.is_ready)):
                stays = may_grow and idle.service.reuses and now - (idle.idle_since or now) < _IDLE_SECONDS
                if idle.is_used_up or (len(own) > wanted and not stays):
                    self.retire(idle, "it is no longer needed")
                    own.remove(idle)
            missing = wanted - len(own)
            if monitor.failures:  # one at a time is enough to find out whether it works again
                is_trying = any(one.is_retry and not one.is_ready for one in own)
                missing = 0 if is_trying or now < monitor.next_start else min(missing, 1)
            for _ in range(missing):
                self._record_opening(id := new_environment_id(name), name, self._clock.time(), by_dispatcher=True)
                self._add(id, EnvironmentState.PENDING)

    def retire(self, environment: Environment, reason: str) -> None:
        if not environment.is_retired:
            self._journal.record(r.EnvironmentRetired(environment.id, reason))
            environment.move_to(EnvironmentState.RETIRED)

    def close(self) -> None:
        """Retires every environment. Further turns stop them."""
        self.is_closing = True
        for environment in self.environments.values():
            self.retire(environment, "it was released")

    def reopen(self) -> None:
        self.is_closing = False

    def record_offsets(self) -> None:
        """Called before each commit, so that an event and what it has led to are stored together."""
        for one in self.environments.values():
            if one.channel and one.channel.offset != one.recorded.offset:
                self._journal.record(r.EventsConsumed(one.id, one.channel.offset))

    def act(self, has_files_to_fetch: Callable[[str], bool]) -> float:
        """Carries out what has been committed: starts, stops and commands. Returns how long the next turn can wait."""
        for one in self.environments.values():
            if one.state is EnvironmentState.PENDING:
                self._start(one)
            elif one.state is EnvironmentState.RETIRED and not has_files_to_fetch(one.id):
                self._stop(one)
            elif one.state is EnvironmentState.READY and one.channel and one.outbox:
                one.channel.send(one.outbox)
                one.outbox = []
        self._last_act = self._clock.monotonic()
        return min(map(self._poll, self.monitors.values()))

    def keep_alive(self) -> None:
        """Renews the leases of running trials if `act` is overdue, as while a slow tuner is led through the journal."""
        if self._clock.monotonic() - self._last_act > lease_interval(self._sweep):
            self._last_act = self._clock.monotonic()
            self._journal.check_still_in_charge()
            for one in self.environments.values():
                if one.recorded.jobs and not one.is_retired:
                    self._clock.in_background(functools.partial(one.service.renew_lease, one.id))

    def disconnect(self) -> None:
        """Blocks until the starts that are under way are done, so that whoever goes on with the run finds them."""
        for one in self.environments.values():
            if one.channel:
                one.channel.close()
        started = [one for one in self.environments.values() if one.started_here]
        deadline = self._clock.monotonic() + _WAIT_FOR_STARTS
        while any(e.start_call and not e.start_call.done() for e in started) and self._clock.monotonic() < deadline:
            self._clock.sleep(0.1)
        with suppress(OSError, SweepError):  # their leases end them at the latest
            for one in self._retired_by_another(started):
                one.stop(one.recorded.offset)

    def _retired_by_another(self, started: list[Environment]) -> list[Environment]:
        """A dispatcher that has taken over may have stopped them before they were there to stop."""
        with suppress(FencedError):
            self._journal.check_still_in_charge()
            return []
        known = self._run.read_state().environments if started else {}
        return [one for one in started if one.id not in known or known[one.id].retired_because]

    def _without_the_ending(self, environments: list[Environment], wanted: int) -> list[Environment]:
        """Those that need no successor. Any other is retired once it is idle, and of no more use or replaced."""
        ending = [one for one in environments if one.needs_a_successor(self._clock.time())]
        lasting = [one for one in environments if one not in ending]
        for one in ending:
            if one.idle_since and (one.is_used_up or sum(other.is_ready for other in lasting) >= wanted):
                self.retire(one, "it is no longer needed")
        return lasting

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Amended):
            self._take_concurrency()

    def _take_concurrency(self) -> None:
        for service in self._services.values():
            service.concurrency = concurrency_of(self._run, self._journal.state)

    def _record_opening(self, id: str, name: str, at: float, *, by_dispatcher: bool) -> None:
        service = self._services[name]
        facts = service.context.code.describe(), service.site is self._run.storage
        self._journal.record(r.EnvironmentOpened(id, name, by_dispatcher, at, *facts))

    def _add(self, id: str, state: EnvironmentState) -> Environment:
        recorded = self._journal.state.environments[id]
        service, monitor = self._services.of_open_environment(recorded.service), self.monitors.get(recorded.service)
        state = state if recorded.retired_because is None else EnvironmentState.RETIRED
        health, is_retry = Health(self._sweep, self._clock.monotonic()), bool(monitor and monitor.failures)
        environment = self.environments[id] = Environment(id, service, recorded, health, state, is_retry)
        if not monitor:
            self.retire(environment, "it was started for debugging")
        return environment

    def _receive(self, environment: Environment) -> list[Event]:
        try:
            return environment.channel.receive() if environment.channel else []
        except ProtocolError as error:
            self._lose(environment, Status(RunnerState.FAILED, f"its channel failed: {error}"))
            return []

    def _start(self, environment: Environment) -> None:
        try:
            start = functools.partial(environment.service.start, environment.id, self._variables())
        except OSError as error:  # the sweep file has lost a secret
            self._lose(environment, Status(RunnerState.UNREACHABLE, str(error)))
            return
        environment.move_to(EnvironmentState.LAUNCHING)
        environment.started_here, environment.start_call = True, self._clock.in_background(start)

    def _take_start(self, environment: Environment) -> None:
        if not (call := environment.start_call) or not call.done():
            return
        environment.start_call, self.monitors[environment.service.name].next_poll = None, 0
        try:
            call.result()
        except (StartError, OSError) as error:
            environment.started_here = False
            self._lose(environment, Status(RunnerState.UNREACHABLE, str(error)))
        if not environment.is_retired:
            environment.move_to(EnvironmentState.PREPARING)

    def _stop(self, environment: Environment) -> None:
        if environment.start_call or (self._clock.monotonic() < environment.next_stop and not self.is_closing):
            return
        offset = environment.recorded.offset
        if environment.channel:
            environment.channel.close()
            offset, environment.channel = environment.channel.offset, None
        environment.move_to(EnvironmentState.STOPPING)
        environment.stop_call = self._clock.in_background(lambda: environment.stop(offset))

    def _take_stop(self, environment: Environment, result: StopResult) -> Iterator[Event | Gone]:
        environment.stop_call = None
        yield from result.events
        may_still_cost = result.problem and environment.service.is_elastic
        if self.is_closing and (may_still_cost or (result.problem and environment.may_have_a_runner)):
            # It stays open in the journal, so that a resumed run stops it before rerunning its trials.
            log.warning("%s cannot be stopped, and will end with its lease: %s", environment.id, result.problem)
            self.environments.pop(environment.id).move_to(EnvironmentState.CLOSED)
            return
        yield Gone(result.own_end or Status(RunnerState.LOST, str(environment.recorded.retired_because)))
        if may_still_cost:  # it may have no runner, and so no lease to end it
            environment.next_stop = self._clock.monotonic() + _IDLE_SECONDS
            environment.move_to(EnvironmentState.RETIRED)
        else:
            self.environments.pop(environment.id).move_to(EnvironmentState.CLOSED)
            self._journal.record(r.EnvironmentClosed(environment.id))

    def _poll(self, monitor: ServiceMonitor) -> float:
        """Asks the service for its environments' statuses, if that is due. Returns how long until it is due again."""
        now, interval = self._clock.monotonic(), poll_interval(self._sweep)
        own = [one for one in self.environments.values() if one.service is monitor.service and one.state in POLLED]
        if monitor.polling or not own:
            return interval
        if now < monitor.next_poll:
            return monitor.next_poll - now
        # A runner that has only just been started is likely to be ready any moment.
        ages = [now - one.health.watched_since for one in own if not one.is_ready]
        monitor.next_poll = now + min([interval, *(monitor.service.shortest_poll + age / 10 for age in ages)])
        if renew := now >= monitor.next_renewal:
            monitor.next_renewal = now + lease_interval(self._sweep)
        monitor.polled = tuple(one.id for one in own)
        monitor.polling = self._clock.in_background(functools.partial(monitor.poll, monitor.polled, renew))
        return interval

    def _take_poll(self, monitor: ServiceMonitor) -> None:
        if not monitor.polling or not monitor.polling.done():
            return
        call, monitor.polling = monitor.polling, None
        try:
            statuses = call.result()
        except OSError as error:
            monitor.next_renewal = 0  # this poll may have been the one to renew the leases
            statuses = dict.fromkeys(monitor.polled, Status(RunnerState.OUT_OF_REACH, str(error)))
        for environment in filter(None, map(self.environments.get, monitor.polled)):
            if environment.state in POLLED:
                self._take_status(environment, statuses.get(environment.id))

    def _take_status(self, environment: Environment, status: Status | None) -> None:
        if status and status.state == RunnerState.OUT_OF_REACH:
            self._take_failed_poll(environment, OSError(status.reason))
            return
        if environment.health.is_cut_off:
            log.info("%s answers again.", environment.service.name)
        if not status and not environment.may_have_a_runner:
            environment.move_to(EnvironmentState.PENDING)
            return
        missing = Status(RunnerState.LOST, "its files are gone")
        if (status := environment.health.after_poll(status or missing, self._clock.monotonic())).has_ended:
            self._lose(environment, status)
            return
        if status.is_queued and environment.recorded.ready_at:
            self._lose(environment, Status(RunnerState.LOST, "the cluster took it back"))
            return
        environment.status = status
        if status.state == RunnerState.READY and not environment.is_ready:
            self._connect(environment, status)
        elif environment.state is EnvironmentState.ADOPTED:
            environment.move_to(EnvironmentState.PREPARING)
        if (
            environment.whole_seconds is None
            and status.seconds_left is not None
            and (ready_at := environment.recorded.ready_at)
        ):
            environment.whole_seconds = status.seconds_left + self._clock.time() - ready_at

    def _take_failed_poll(self, environment: Environment, error: OSError) -> None:
        if not environment.may_have_a_runner:
            environment.failed_polls_allowed -= 1
            if environment.failed_polls_allowed < 0:
                self._lose(environment, Status(RunnerState.UNREACHABLE, str(error)))
            return
        if not environment.health.is_cut_off:
            limit = format_duration(self._sweep.orphan_timeout)
            log.warning("%s is out of reach, and counts as lost after %s: %s", environment.service.name, limit, error)
        if end := environment.health.after_failed_poll(error, self._clock.monotonic()):
            self._lose(environment, end)

    def _connect(self, environment: Environment, status: Status) -> None:
        service, recorded, epoch = environment.service, environment.recorded, self._journal.state.epoch
        environment.channel = service.connect(environment.id, status, epoch, recorded.offset, self._clock.wake)
        environment.move_to(EnvironmentState.READY)
        environment.connected_at = self._clock.monotonic()
        environment.gpus = [Gpu(**gpu) for gpu in status.gpus]
        self.monitors[service.name].note_ready()
        if not recorded.ready_at:  # by its own clock, as far as that is plausible
            since = min(max(status.ready_since, recorded.opened_at), self._clock.time())
            self._journal.record(r.EnvironmentReady(environment.id, since))
        log.log(logging.INFO if service.reuses else logging.DEBUG, "Environment %s is ready.", environment.id)

    def _lose(self, environment: Environment, end: Status) -> None:
        if environment.is_retired:
            return
        has_worked = environment.is_ready or environment.recorded.was_used
        if end.state == RunnerState.FAILED or not (
            has_worked or end.state in (RunnerState.STOPPED, RunnerState.OUTDATED)
        ):
            monitor = self.monitors[environment.service.name]
            monitor.note_failure(end, self._clock.monotonic(), is_retry=environment.is_retry)
        else:
            log.warning("Environment %s has ended: %s", environment.id, end.reason)
        self.retire(environment, end.reason)
