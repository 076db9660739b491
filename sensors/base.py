from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseSensorOperator, Context, PokeReturnValue

from nni_airflow.compat import is_dag_test
from nni_airflow.operators.base import RunOperator, failing_for_good

if TYPE_CHECKING:
    from nni_airflow.engine.stored.format import Json
    from nni_airflow.engine.stored.run import Run


class RunSensor(RunOperator, BaseSensorOperator):
    """Waits on one of the engine's watches, deferred or rescheduled: never on a worker slot."""

    watch: ClassVar[str]

    def __init__(self, *, deferrable: bool = True, **kwargs: Any) -> None:
        defaults: dict[str, Any] = {"mode": "reschedule", "poke_interval": 15, "timeout": timedelta(days=30)}
        super().__init__(**defaults | kwargs)
        self.deferrable = deferrable

    def arguments(self) -> dict[str, Any]:
        """For the watch."""
        raise NotImplementedError

    def look(self, run: "Run", context: Context) -> "Json | None":
        """One poll, on the worker. If the wait goes on, it says in the log what for."""
        raise NotImplementedError

    def conclude(self, run: "Run", context: Context, outcome: "Json") -> Any:
        """The task's result."""
        raise NotImplementedError

    def poke(self, context: Context) -> PokeReturnValue:
        with failing_for_good(self):
            run = self.open_run(context)
            outcome = self.look(run, context)
            if outcome is None and self.deferrable and not _would_block_a_retry(run):
                self.wait(run)
            return PokeReturnValue(outcome is not None, outcome and self.conclude(run, context, outcome))

    def patience(self, run: "Run") -> timedelta:
        """How long it may be deferred."""
        return timedelta(seconds=self.timeout)

    def wait(self, run: "Run") -> None:
        from nni_airflow.sensors.trigger import WatchTrigger

        trigger = WatchTrigger(run.address, self.watch, self.arguments())
        self.defer(trigger=trigger, method_name="resume", timeout=self.patience(run))

    def resume(self, context: Context, event: dict[str, Any]) -> Any:
        from nni_airflow.sensors.trigger import outcome_of

        with failing_for_good(self):
            return self.conclude(self.open_run(context), context, outcome_of(event))


def _would_block_a_retry(run: "Run") -> bool:
    """`airflow dags test` runs nothing else while a task is deferred."""
    from nni_airflow.engine.stored.allowance import Allowance

    return is_dag_test() and Allowance.read(run.storage).retry_at is not None
