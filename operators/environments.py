from typing import Any

from airflow.sdk import Context

from nni_airflow.compat import is_executor_pod
from nni_airflow.operators.base import PROBLEM_KEY, RunOperator, failing_for_good, noting_the_problem
from nni_airflow.operators.dispatch import CRASH_KEY
from nni_airflow.settings import lookup


class ProvisionOperator(RunOperator):
    """Starts an environment on one machine or cluster.

    A bad machine does not fail it, since one failed setup task takes down all that follows. `ready` fails.
    """

    def __init__(self, *, service: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.service = service

    def execute(self, context: Context) -> str:
        from nni_airflow.engine.environments.provisioning import provision
        from nni_airflow.engine.environments.services import Services

        with failing_for_good(self), noting_the_problem(context):
            run = self.open_run(context)
            self.limits.allowance(run, context)  # for a run that was cleared, it begins here
            run.restore_snapshots()
            provisioned = provision(run, Services(run)[self.service], lookup, outlives_task=not is_executor_pod())
        if provisioned.error:
            self.log.warning("No environment could start on %s: %s", self.service, provisioned.error)
        elif provisioned.is_left_to_dispatch:
            self.log.info("Dispatch will start the environment, since it would end with this task's Pod.")
        else:
            self.log.info("Started the environment %s.", provisioned.environment)
        return provisioned.environment


class ReleaseOperator(RunOperator):
    """Stops every environment and closes the run, which ends any sensor that still waits."""

    def execute(self, context: Context) -> None:
        from nni_airflow.engine.dispatch.closing import release
        from nni_airflow.engine.environments.services import Services
        from nni_airflow.engine.stored.allowance import ALLOWANCE, Allowance

        with failing_for_good(self):
            run = self.open_run(context)
            if problem := self._problem(context, len(Services(run)), Allowance.read(run.storage).is_overdue):
                release(run, problem, "FAILED")
            else:
                release(run, "Someone stopped the dispatch task before the sweep ended. Clear it to go on.")
            run.storage.remove(ALLOWANCE)
        self.log.info("All environments are stopped.")

    def _problem(self, context: Context, services: int, is_overdue: bool) -> str | None:
        """Why dispatch did not end the run. None if it was marked or skipped."""
        ti, ready, dispatch = context["ti"], self.sibling("ready"), self.sibling("dispatch")
        state = self.task_states(context, dispatch).get(dispatch)
        if is_overdue and state in ("failed", "upstream_failed"):
            return self.limits.overdue_reason
        problems = list(filter(None, ti.xcom_pull(task_ids=[ready], key=PROBLEM_KEY) or ()))
        if len(problems) == services:
            return "\n".join(problems)
        if state == "upstream_failed":
            return "\n".join([f"No environment became ready. See the task {ready}.", *problems])
        if state != "failed":
            return None
        cause = ti.xcom_pull(task_ids=dispatch, key=CRASH_KEY)
        cause = "it never began" if cause is None else cause
        return f"The task {dispatch} failed: {cause}. See its log, and clear it to go on." if cause else None
