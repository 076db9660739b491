from typing import Any

from airflow.sdk import Context

from nni_airflow.operators.base import RunOperator, failing_for_good
from nni_airflow.settings import lookup

PROBLEM_KEY = "problem"
"""The XCom in which a failed ready sensor leaves its reason."""


class ProvisionOperator(RunOperator):
    """Starts an environment on one machine or cluster.

    A bad machine does not fail it, since one failed setup task takes down all that follows. `ready` fails.
    """

    def __init__(self, *, service: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.service = service

    def execute(self, context: Context) -> str:
        from nni_airflow.engine.fleet.provisioning import provision

        with failing_for_good(self):
            ticket = provision(self.open_run(context), self.service, lookup)
        if ticket.error:
            self.log.warning("No environment could start on %s: %s", self.service, ticket.error)
        else:
            self.log.info("Started the environment %s.", ticket.environment)
        return ticket.environment


class ReleaseOperator(RunOperator):
    """Stops every environment and closes the run, which ends any sensor that still waits."""

    def __init__(self, *, ready_task_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ready_task_id = ready_task_id

    def execute(self, context: Context) -> None:
        from nni_airflow.engine.dispatch.custody import release

        with failing_for_good(self):
            run = self.open_run(context)
            problems = list(context["ti"].xcom_pull(task_ids=[self.ready_task_id], key=PROBLEM_KEY) or ())
            if len(list(filter(None, problems))) == len(run.services):
                release(run, "\n".join(problems), "FAILED")
            else:
                release(run, "The dispatch task ended before the sweep did. Clear it to go on.")
        self.log.info("All environments are stopped.")
