"""Decides from a series of polls whether an environment is lost. Only the poller's own clock is used."""

from nni_airflow.config.fields import format_duration
from nni_airflow.config.sweep import Sweep
from nni_airflow.runner.messages import RunnerState, Status

_LONGEST_SILENCE = 120.0


def poll_interval(sweep: Sweep) -> float:
    return min(sweep.orphan_timeout / 5, 1.0)


def lease_interval(sweep: Sweep) -> float:
    return min(sweep.orphan_timeout / 5, 30.0)


class Health:
    """One environment's polls so far. The pool and the triggers give it each new one."""

    def __init__(self, sweep: Sweep, now: float) -> None:
        self._sweep = sweep
        self.watched_since = self._starting_since = self._answered = self._heard = now
        self._last_beat = 0, False
        self._latest = Status(RunnerState.STARTING, "starting")
        self._first_beat: int | None = None
        self.is_cut_off = False

    @property
    def may_be_silent(self) -> bool:
        """Whether it has a runner whose heartbeat has not changed since the first poll."""
        return self._last_beat == (self._first_beat, True)

    def was_never_reached(self, now: float) -> bool:
        """Whether every poll has failed, for as long as a lease should go without renewal."""
        has_no_answer = self.is_cut_off and self._first_beat is None
        return has_no_answer and now - self.watched_since > lease_interval(self._sweep)

    def after_poll(self, status: Status, now: float) -> Status:
        """`status`, or else the end that its silence or its slowness amounts to."""
        if status.state == RunnerState.OUT_OF_REACH:
            return self.after_failed_poll(OSError(status.reason), now) or self._latest
        self._latest = status
        self._first_beat = status.beat if self._first_beat is None else self._first_beat
        has_runner = bool(status.beat or status.time)  # it writes its first status before its first beat
        if (status.beat, has_runner) != self._last_beat or self.is_cut_off:
            self._last_beat, self._heard = (status.beat, has_runner), now
        self._answered, self.is_cut_off = now, False
        silence = min(self._sweep.orphan_timeout, _LONGEST_SILENCE)
        if status.has_ended:
            return status
        if has_runner and now - self._heard > silence:
            return Status(RunnerState.LOST, f"its runner has been silent for {format_duration(silence)}")
        if status.is_queued:
            self._starting_since = now
        if status.state == RunnerState.STARTING and now - self._starting_since > self._sweep.start_timeout:
            limit = format_duration(self._sweep.start_timeout)
            state = (
                RunnerState.FAILED if status.beat else RunnerState.UNREACHABLE
            )  # without a runner yet, it may only lack a node
            return Status(state, f"it was still {status.reason} after startTimeout, {limit}")
        return status

    def after_failed_poll(self, error: Exception, now: float) -> Status | None:
        """A failed poll is no loss, until a lease of the usual length must have ended."""
        self.is_cut_off = True
        if now - self._answered > self._sweep.orphan_timeout + self._sweep.stop_grace_period:
            return Status(RunnerState.LOST, f"it has been out of reach for longer than orphanTimeout: {error}")
        return None
