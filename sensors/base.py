from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseSensorOperator, Context, PokeReturnValue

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
            if outcome is None and self.deferrable:
                self.wait(run)
            return PokeReturnValue(outcome is not None, outcome and self.conclude(run, context, outcome))

    def wait(self, run: "Run") -> None:
        from nni_airflow.sensors.trigger import WatchTrigger

        trigger = WatchTrigger(run.address, self.watch, self.arguments())
        self.defer(trigger=trigger, method_name="resume", timeout=timedelta(seconds=self.timeout))

    def resume(self, context: Context, event: dict[str, Any]) -> Any:
        from nni_airflow.sensors.trigger import outcome_of

        with failing_for_good(self):
            return self.conclude(self.open_run(context), context, outcome_of(event))
