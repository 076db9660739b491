from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from nni_airflow.compat import AirflowException, AirflowFailException, AirflowTaskTimeout, ask_airflow, redact
from nni_airflow.errors import SweepError
from nni_airflow.operators.base import RunOperator, failing_for_good
from nni_airflow.settings import lookup, setting

if TYPE_CHECKING:
    from nni_airflow.engine.dispatch.dispatcher import Dispatcher

CRASH_KEY = "crash"
"""The XCom that tells release why dispatch has failed. It is empty while only a person could have failed it."""


class DispatchOperator(RunOperator):
    """Runs the trials. While nothing needs deciding, it defers and holds no worker slot."""

    def __init__(self, *, deferrable: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.deferrable = deferrable
        self._dispatcher: Dispatcher | None = None
        self._was_killed = False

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

    def _dispatch(self, context: Context, event: dict[str, Any] | None) -> None:
        from nni_airflow.engine.dispatch.dispatcher import Dispatcher
        from nni_airflow.engine.dispatch.watches import UNSEEN
        from nni_airflow.sensors.trigger import WatchTrigger, outcome_of

        with failing_for_good(self):
            if event and outcome_of(event).get("state") == UNSEEN:
                self.deferrable = False
                self.log.warning(
                    "This task keeps its worker slot, because the triggerer could not reach the environments. "
                    "Give it the workers' network, keys and known hosts, and use connId in place of a password."
                )
            run = self.open_run(context)
            if event and (state := run.read_state()).status == "CANCELED":  # by `nni-airflow stop`, while this waited
                raise SweepError(state.reason)
            run.restore_snapshots()
            self._check_not_killed()  # before the run is taken over from whoever replaces this task
            dispatcher = self._dispatcher = Dispatcher(run, lookup)
            self._check_not_killed()
            is_over = dispatcher.dispatch(float(setting("defer_after")) if self.deferrable else None)
            if is_over and dispatcher.state.status != "SUCCEEDED":
                raise SweepError(dispatcher.state.reason)
        if not is_over:
            self._check_not_killed()
            self.log.info("Nothing needs deciding, so this task waits without a worker slot.")
            self.defer(
                trigger=WatchTrigger(run.address, "decision", dispatcher.watch_arguments()), method_name="execute"
            )

    def _check_not_killed(self) -> None:
        if self._was_killed:
            raise AirflowException("Dispatch was stopped. Its trials go on, for a retry to adopt or release to end.")

    def on_kill(self) -> None:
        # Mark Failed, Clear and a lost heartbeat all arrive as this one call, so it must not end the trials.
        self._was_killed = True
        if self._dispatcher:
            self._dispatcher.interrupt()
