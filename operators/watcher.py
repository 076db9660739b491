from airflow.sdk import Context

from nni_airflow.errors import SweepError
from nni_airflow.operators.base import RUN_KEY, RunOperator, failing_for_good


class WatcherOperator(RunOperator):
    """Keeps a DAG run failed that someone has marked as failed.

    While a teardown such as `release` is pending, Airflow only fails the running tasks and skips the others. It then
    judges the run by its last tasks, and a skipped one counts as a success. This task is a last one too, and as a
    teardown it is not skipped.
    """

    def execute(self, context: Context) -> None:
        from nni_airflow.engine.dispatch.closing import release

        states = self.task_states(context)
        if states.get(self.sibling("result")) != "skipped":
            return
        with failing_for_good(self):
            if context["ti"].xcom_pull(task_ids=self.plan_task_id, key=RUN_KEY):
                release(run := self.open_run(context), "Someone ended the DAG run.")  # if provision was cut short
                was_cut_short = run.read_state().status != "SUCCEEDED"
                if was_cut_short and states.get(self.sibling("dispatch")) == "success":  # marked as a success
                    return
            elif not any(states.get(task_id) == "failed" for task_id in self._plan_and_its_upstream()):
                return  # the DAG has skipped the sweep
            raise SweepError("Someone ended this DAG run before the sweep had its result. Clear the run to go on.")

    def _plan_and_its_upstream(self) -> set[str]:
        return {self.plan_task_id, *self.dag.get_task(self.plan_task_id).get_flat_relative_ids(upstream=True)}
