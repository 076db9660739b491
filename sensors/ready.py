from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from nni_airflow.errors import SweepError
from nni_airflow.operators.base import PROBLEM_KEY
from nni_airflow.sensors.base import RunSensor

if TYPE_CHECKING:
    from nni_airflow.engine.stored.format import Json
    from nni_airflow.engine.stored.run import Run


class ReadySensor(RunSensor):
    """Waits for a provisioned environment, and fails with the platform's own reason."""

    watch = "ready"

    def __init__(self, *, service: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.service = service

    def arguments(self) -> dict[str, Any]:
        return {"service": self.service}

    def patience(self, run: "Run") -> timedelta:
        from nni_airflow.engine.stored.allowance import Allowance

        return min(super().patience(run), Allowance.read(run.storage).time_left or timedelta.max)

    def look(self, run: "Run", context: Context) -> "Json | None":
        from nni_airflow.engine.dispatch.watches import ReadyWatch

        if self.limits.allowance(run, context).is_overdue:
            raise SweepError(self.limits.overdue_reason)
        watch = ReadyWatch(run, self.service)
        if outcome := watch.poll():
            return outcome
        if not watch.service.accepts_trials(watch.status):
            return {"state": "lost", "reason": "provision ran on another machine"}
        self.log.info("Waiting for %s, which is %s.", self.service, watch.status.reason)
        return None

    def conclude(self, run: "Run", context: Context, outcome: "Json") -> None:
        if outcome["state"] == "failed":
            problem = f"No environment could start on {self.service}: {outcome['reason']}"
            context["ti"].xcom_push(PROBLEM_KEY, problem)
            raise SweepError(problem)
        if outcome["state"] == "ready":
            self.log.info("The environment on %s is ready.", self.service)
        elif "reason" not in outcome:
            self.log.info("Dispatch will see to the environment on %s.", self.service)
        else:
            self.log.warning("Dispatch will start another environment on %s: %s.", self.service, outcome["reason"])
