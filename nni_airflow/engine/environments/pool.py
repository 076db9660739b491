"""The run's environments: it starts, watches and stops them, and never waits for one."""

import functools
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress

from nni_airflow.config.fields import format_duration
from nni_airflow.engine.environments.clock import Clock
from nni_airflow.engine.environments.environment import Member, StopResult
from nni_airflow.engine.environments.health import Health, lease_interval, poll_interval
from nni_airflow.engine.environments.monitor import ServiceMonitor, environments_wanted
from nni_airflow.engine.environments.provisioning import new_environment_id, service_of
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import StartError, Variables
from nni_airflow.runner.messages import Card, Event, ProtocolError, Status

log = logging.getLogger(__name__)

_LINGER = 60.0
_DOUBTS = 4
_WAIT_FOR_STARTS = 15.0


class Pool:
    """Each turn is `harvest`, then decisions and a commit, then `act`."""

    def __init__(self, run: Run, journal: Journal, clock: Clock, variables: Callable[[], Variables]) -> None:
        self._run = run
        self._sweep = run.sweep
        self._journal = journal
        self._clock = clock
        self._variables = variables
        self.monitors = {name: ServiceMonitor(service) for name, service in run.services.items()}
        self.members: dict[str, Member] = {}
        self.is_closing = False
        self._concurrency = run.sweep.trial_concurrency
        tickets = run.unadopted(journal.state)
        known_bad = {ticket.environment for ticket in tickets.values() if ticket.error}
        for service, ticket in tickets.items():
            journal.record(r.EnvironmentOpened(ticket.environment, service, False, ticket.at, run.snapshot_on(service)))
        for environment in journal.state.environments:
            self._enrol(environment, needs_start=False)
            self.members[environment].doubts_left = _DOUBTS * (environment not in known_bad)

    @property
    def is_settled(self) -> bool:
        """Whether all that is left to do is to wait: no environment is being started or stopped."""
        return all(member.status and not member.is_retired for member in self.members.values())

    @property
    def has_lingerers(self) -> bool:
        """Whether an environment that costs something is idle, and so about to be stopped."""
        return any(m.service.is_elastic and m.is_ready and not m.recorded.jobs for m in self.members.values())

    @property
    def is_hopeless(self) -> bool:
        """Whether no service can be expected to give an environment. A retry alone gives no hope."""
        if any(not member.is_retired and (member.is_ready or not member.is_retry) for member in self.members.values()):
            return False
        has_ever_worked = self._journal.state.has_trials
        return all(monitor.is_hopeless(has_ever_worked) for monitor in self.monitors.values())

    @property
    def newcomers(self) -> list[Member]:
        """Those that are starting, other than after a failure."""
        return [m for m in self.members.values() if not (m.is_ready or m.is_retired or m.is_retry)]

    def takers(self) -> list[Member]:
        """Those that may be given a trial. The first machine to be ready must leave the others their share."""
        if not any(member.service.reuses and not member.service.is_elastic for member in self.newcomers):
            return list(self.members.values())
        share = math.ceil(self._concurrency / len(self.monitors))
        return [member for member in self.members.values() if len(member.recorded.jobs) < share]

    def harvest(self, handle: Callable[[Member, Event], None], abandon: Callable[[Member, Status], None]) -> None:
        """Passes on new events, and the environments that have gone with trials still on them."""
        for monitor in self.monitors.values():
            self._take_poll(monitor)
        for member in list(self.members.values()):
            self._take_start(member)
            for event in self._receive(member):
                handle(member, event)
            if member.stopping and member.stopping.done():
                remains = member.stopping.result()
                for event in remains.events:
                    handle(member, event)
                self._take_stop(member, remains, abandon)

    def close(self) -> None:
        self.is_closing = True
        for member in self.members.values():
            self.retire(member, "it was released")

    def reopen(self) -> None:
        self.is_closing = False

    def scale(self, demand: int, *, may_grow: bool) -> None:
        """Keeps the pool able to run `demand` trials at once. If that `may_grow`, idle environments linger."""
        now = self._clock.monotonic()
        serving: dict[str, list[Member]] = {name: [] for name in self.monitors}
        for member in self.members.values():
            member.idle_since = None if member.recorded.jobs else member.idle_since or now
            if not member.is_retired:
                serving[member.service.name].append(member)
        for name, wanted in environments_wanted(demand, self.monitors, serving).items():
            monitor, members = self.monitors[name], serving[name]
            for member in sorted((m for m in members if m.idle_since), key=lambda m: (not m.is_spent, m.is_ready)):
                lingers = may_grow and member.service.reuses and now - (member.idle_since or now) < _LINGER
                if member.is_spent or (len(members) > wanted and not lingers):
                    self.retire(member, "it is no longer needed")
                    members.remove(member)
            missing = wanted - sum(not (m.is_spent and monitor.service.reuses) for m in members)
            if monitor.failures:  # one at a time is enough to find out whether it works again
                is_trying = any(member.is_retry and not member.is_ready for member in members)
                missing = 0 if is_trying or now < monitor.next_start else min(missing, 1)
            for _ in range(missing):
                environment = new_environment_id(name)
                snapshot = self._run.snapshot_on(name)
                self._journal.record(r.EnvironmentOpened(environment, name, True, self._clock.time(), snapshot))
                self._enrol(environment, needs_start=True)

    def allow(self, concurrency: int) -> None:
        self._concurrency = concurrency
        for monitor in self.monitors.values():
            monitor.service.concurrency = concurrency

    def retire(self, member: Member, reason: str) -> None:
        if not member.is_retired:
            self._journal.record(r.EnvironmentRetired(member.id, reason))

    def note_offsets(self) -> None:
        for member in self.members.values():
            if member.channel and member.channel.offset != member.recorded.offset:
                self._journal.record(r.EventsConsumed(member.id, member.channel.offset))

    def act(self, is_needed: Callable[[str], bool]) -> float:
        """Carries out what has been committed. Returns how long the next turn can wait."""
        for member in self.members.values():
            if member.is_retired:
                if not is_needed(member.id):
                    self._stop(member)
            elif member.needs_start:
                start = functools.partial(member.service.start, member.id, self._variables())
                member.needs_start, member.was_started = False, True
                member.starting = self._clock.in_background(start)
            elif member.channel and member.outbox:
                member.channel.send(member.outbox)
                member.outbox = []
        return min(map(self._poll, self.monitors.values()))

    def disconnect(self) -> None:
        """Blocks until the starts that are under way are done, so that whoever goes on with the run finds them."""
        for member in self.members.values():
            if member.channel:
                member.channel.close()
        started = [member for member in self.members.values() if member.was_started]
        deadline = self._clock.monotonic() + _WAIT_FOR_STARTS
        while any(m.starting and not m.starting.done() for m in started) and self._clock.monotonic() < deadline:
            self._clock.sleep(0.1)
        with suppress(OSError, SweepError):  # their leases end them at the latest
            for member in self._given_up(started):
                member.stop(member.recorded.offset)

    def _given_up(self, started: list[Member]) -> list[Member]:
        """Those that another dispatcher has given up, which it may have done before they were there to stop."""
        with suppress(FencedError):
            self._journal.check_still_in_charge()
            return []
        known = self._run.read_state().environments if started else {}
        return [member for member in started if member.id not in known or known[member.id].retired_because]

    def _enrol(self, environment: str, *, needs_start: bool) -> None:
        recorded = self._journal.state.environments[environment]
        monitor = self.monitors.get(recorded.service) or ServiceMonitor(service_of(self._run, recorded.service))
        health = Health(self._sweep, self._clock.monotonic())
        self.members[environment] = Member(
            environment, monitor.service, recorded, health, needs_start, monitor.failures > 0
        )
        if recorded.service not in self.monitors:
            self.retire(self.members[environment], "it was started for debugging")

    def _receive(self, member: Member) -> Iterator[Event]:
        try:
            yield from member.channel.receive() if member.channel else ()
        except ProtocolError as error:
            self._lose(member, Status("failed", f"its channel failed: {error}"))

    def _stop(self, member: Member) -> None:
        if member.stopping or member.starting or (self._clock.monotonic() < member.next_stop and not self.is_closing):
            return
        offset = member.recorded.offset
        if member.channel:
            member.channel.close()
            offset, member.channel = member.channel.offset, None
        member.stopping = self._clock.in_background(lambda: member.stop(offset))

    def _poll(self, monitor: ServiceMonitor) -> float:
        now = self._clock.monotonic()
        interval = poll_interval(self._sweep)
        members = [m for m in self.members.values() if m.service is monitor.service]
        members = [m for m in members if not (m.is_retired or m.starting)]
        if monitor.polling or not members:
            return interval
        if now < monitor.next_poll:
            return monitor.next_poll - now
        # A runner that has only just been started is likely to be ready any moment.
        ages = [now - member.health.watched_since for member in members if not member.is_ready]
        monitor.next_poll = now + min([interval, *(monitor.service.shortest_poll + age / 10 for age in ages)])
        if renew := now >= monitor.next_renewal:
            monitor.next_renewal = now + lease_interval(self._sweep)
        monitor.polled = tuple(member.id for member in members)
        monitor.polling = self._clock.in_background(functools.partial(monitor.poll, monitor.polled, renew))
        return interval

    def _take_stop(self, member: Member, remains: StopResult, abandon: Callable[[Member, Status], None]) -> None:
        is_costly = remains.problem and member.service.is_elastic
        if self.is_closing and (is_costly or (remains.problem and member.may_be_alive)):
            # It stays open in the journal, so that a resumed run stops it before rerunning its trials.
            log.warning("%s cannot be stopped, and will end with its lease: %s", member.id, remains.problem)
            del self.members[member.id]
            return
        abandon(member, remains.own_end or Status("lost", str(member.recorded.retired_because)))
        if is_costly:  # it may have no runner, and so no lease to end it
            member.stopping, member.next_stop = None, self._clock.monotonic() + _LINGER
        else:
            del self.members[member.id]
            self._journal.record(r.EnvironmentClosed(member.id))

    def _take_start(self, member: Member) -> None:
        if member.starting and member.starting.done():
            started, member.starting = member.starting, None
            self.monitors[member.service.name].next_poll = 0
            try:
                started.result()
            except (StartError, OSError) as error:
                member.was_started = False
                self._lose(member, Status("unreachable", str(error)))

    def _take_poll(self, monitor: ServiceMonitor) -> None:
        if not monitor.polling or not monitor.polling.done():
            return
        polled, monitor.polling, now = monitor.polling, None, self._clock.monotonic()
        members = [self.members[id] for id in monitor.polled if id in self.members]
        try:
            statuses = polled.result()
        except OSError as error:
            for member in members:
                self._miss(member, error, now)
            return
        for member in members:
            status = statuses.get(member.id)
            if status and status.state == "out of reach":
                self._miss(member, OSError(status.reason), now)
                continue
            if member.health.is_cut_off:
                log.info("%s answers again.", member.service.name)
            if status:
                self._update(member, member.health.after_poll(status, now))
            elif member.was_started or member.recorded.was_used:
                self._lose(member, Status("lost", "its files are gone"))
            else:
                member.needs_start = True

    def _miss(self, member: Member, error: OSError, now: float) -> None:
        if not member.may_be_alive:
            member.doubts_left -= 1
            if member.doubts_left < 0:
                self._lose(member, Status("unreachable", str(error)))
            return
        if not member.health.is_cut_off:
            limit = format_duration(self._sweep.orphan_timeout)
            log.warning("%s is out of reach, and counts as lost after %s: %s", member.service.name, limit, error)
        if end := member.health.after_failed_poll(error, now):
            self._lose(member, end)

    def _update(self, member: Member, status: Status) -> None:
        if status.has_ended:
            self._lose(member, status)
            return
        member.status = status
        if status.state == "ready" and not member.channel and not member.is_retired:
            epoch, offset = self._journal.state.epoch, member.recorded.offset
            member.channel = member.service.connect(member.id, status, epoch, offset, self._clock.wake)
            member.connected_at = self._clock.monotonic()
            member.cards = [Card(**card) for card in status.cards]
            self.monitors[member.service.name].note_ready()
            if not member.recorded.ready_at:  # by its own clock, as far as that is plausible
                since = min(max(status.ready_since, member.recorded.opened_at), self._clock.time())
                self._journal.record(r.EnvironmentReady(member.id, since))
            log.log(
                logging.INFO if member.service.reuses else logging.DEBUG,
                "Environment %s is ready.",
                member.id,
            )

    def _lose(self, member: Member, end: Status) -> None:
        if member.is_retired:
            return
        never_worked = not member.channel and not member.recorded.was_used and end.state not in ("stopped", "outdated")
        if never_worked or end.state == "failed":
            self.monitors[member.service.name].note_failure(end, self._clock.monotonic(), is_retry=member.is_retry)
        else:
            log.warning("Environment %s has ended: %s", member.id, end.reason)
        self.retire(member, end.reason)
