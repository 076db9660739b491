import time
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from nni_airflow.compat import AirflowException, AirflowFailException, AirflowTaskTimeout, ask_airflow, redact
from nni_airflow.errors import SweepError
from nni_airflow.operators.base import RunOperator, failing_for_good
from nni_airflow.settings import lookup, setting

if TYPE_CHECKING:
    from nni_airflow.engine.dispatch.dispatcher import Dispatcher
    from nni_airflow.engine.stored.allowance import Allowance
    from nni_airflow.engine.stored.run import Run

CRASH_KEY = "crash"
"""The XCom that tells release why dispatch has failed. It is empty while only a person could have failed it."""


class DispatchOperator(RunOperator):
    """Runs the trials. While nothing needs deciding, it defers and holds no worker slot."""

    def __init__(self, *, on_retry: dict[str, Any], deferrable: bool = True, **kwargs: Any) -> None:
        """`on_retry` has the callbacks and the e-mail for a retry of the sweep. A passing fault notifies nobody."""
        super().__init__(**kwargs)
        self.deferrable = deferrable
        self._on_retry = on_retry
        self._dispatcher: Dispatcher | None = None
        self._was_killed = False

    def pre_execute(self, context: Any) -> None:
        """Airflow calls this before it reads `execution_timeout`, and again after each deferral."""
        if self.limits.timeout is None:
            return
        with failing_for_good(self):
            allowance = self.limits.allowance(self.open_run(context), context)
            if allowance.is_overdue:
                raise SweepError(self.limits.overdue_reason)
        self.execution_timeout = allowance.time_left

    def execute(self, context: Context, event: dict[str, Any] | None = None) -> None:
        from nni_airflow.engine.dispatch.closing import describe_crash

        ti = context["ti"]
        if not event:
            # A killed process leaves no word. Before the last try, Airflow answers that with a retry.
            is_last_try = ti.try_number > ti.max_tries
            ti.xcom_push(CRASH_KEY, "its last try was killed, or lost its worker" * is_last_try)
        try:
            self._dispatch(context, event)
        except (Exception, AirflowTaskTimeout) as error:
            if not self._was_killed or isinstance(error, AirflowTaskTimeout):
                cause = error.__context__ if isinstance(error, AirflowFailException) else None
                crash = redact(describe_crash(cause or error))  # Airflow masks no XCom
                ask_airflow(lambda: ti.xcom_push(CRASH_KEY, crash))  # a thread may still be logging in somewhere
            raise

    def after_retry_delay(self, context: Context, event: Any) -> None:
        self.execute(context)

    def _dispatch(self, context: Context, event: dict[str, Any] | None) -> None:
        from nni_airflow.engine.dispatch.dispatcher import Dispatcher
        from nni_airflow.engine.dispatch.watches import UNSEEN
        from nni_airflow.sensors.trigger import WatchTrigger, outcome_of

        with failing_for_good(self), self.limits.enforced():
            if event and outcome_of(event).get("state") == UNSEEN:
                self.deferrable = False
                self.log.warning(
                    "This task keeps its worker slot, because the triggerer could not reach the environments. "
                    "Give it the workers' network, keys and known hosts, and use connId in place of a password."
                )
            run = self.open_run(context)
            if event and (state := run.read_state()).status == "CANCELED":  # by `nni-airflow stop`, while this waited
                raise SweepError(state.reason)
            if (allowance := self.limits.allowance(run, context)).retry_at is not None:
                self._wait_until(allowance.retry_at)
                allowance = self._begin_the_retry(run, allowance)
            run.restore_snapshots()
            self._check_not_killed()  # before the run is taken over from whoever replaces this task
            dispatcher = self._dispatcher = Dispatcher(run, lookup)
            self._check_not_killed()
            is_over = dispatcher.dispatch(float(setting("defer_after")) if self.deferrable else None)
            if is_over and dispatcher.state.status == "FAILED":
                self._retry_if_allowed(context, run, allowance, dispatcher.state.reason)
            if is_over and dispatcher.state.status != "SUCCEEDED":
                raise SweepError(dispatcher.state.reason)
        if not is_over:
            self._check_not_killed()
            self.log.info("Nothing needs deciding, so this task waits without a worker slot.")
            trigger = WatchTrigger(run.address, "decision", dispatcher.watch_arguments())
            self.defer(trigger=trigger, method_name="execute", timeout=allowance.time_left)

    def _retry_if_allowed(self, context: Context, run: "Run", allowance: "Allowance", reason: str | None) -> None:
        """The next try waits out the sweep's delay, since this task's own is the short one for passing faults."""
        ti, moment = context["ti"], self.limits.next_retry(allowance)
        if moment is None or ti.try_number > (ti.max_tries or 0):
            return
        replace(allowance, retry_at=moment).write(run.storage)
        for name, value in self._on_retry.items():
            setattr(self, name, value)
        self.log.warning("The sweep has failed, and will be resumed in %.0f seconds.", moment - time.time())
        raise AirflowException(reason)

    def _wait_until(self, moment: float) -> None:
        from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger

        if (seconds := moment - time.time()) > 0:
            self.log.info("Waiting %.0f seconds, for the rest of retry_delay.", seconds)
        if self.deferrable and seconds > float(setting("defer_after")):
            self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=seconds)), method_name="after_retry_delay")
        while time.time() < moment and not self._was_killed:
            time.sleep(0.2)
        self._check_not_killed()

    def _begin_the_retry(self, run: "Run", allowance: "Allowance") -> "Allowance":
        from nni_airflow.engine.planning.planner import reopen

        self.log.info("Resuming the sweep, and rerunning its failed trials.")
        reopen(run, with_failed_trials=True)
        allowance = replace(allowance, retries_left=allowance.retries_left - 1, retry_at=None)
        allowance.write(run.storage)
        return allowance

    def _check_not_killed(self) -> None:
        if self._was_killed:
            raise AirflowException("Dispatch was stopped. Its trials go on, for a retry to adopt or release to end.")

    def on_kill(self) -> None:
        # Mark Failed, Clear and a lost heartbeat all arrive as this one call, so it must not end the trials.
        self._was_killed = True
        if self._dispatcher:
            self._dispatcher.interrupt()
