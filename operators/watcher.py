from airflow.sdk import Context

from nni_airflow.errors import SweepError
from nni_airflow.operators.base import RunOperator, failing_for_good
from nni_airflow.operators.result import SKIPPED_KEY


class WatcherOperator(RunOperator):
    """Keeps a DAG run failed that someone has marked as failed.

    While a teardown such as `release` is pending, Airflow only fails the running tasks and skips the others. It then
    judges the run by its last tasks, and a skipped one counts as a success. This task is a last one too, and as a
    teardown it is not skipped.
    """

    def execute(self, context: Context) -> None:
        from nni_airflow.engine.dispatch.closing import release

        states = self.task_states(context, *map(self.sibling, ("plan", "dispatch", "result")))
        if states.get(self.sibling("result")) != "skipped" or self._has_the_dag_skipped_the_sweep(context):
            return
        with failing_for_good(self):
            if states.get(self.plan_task_id) == "success":
                release(run := self.open_run(context), "Someone ended the DAG run.")  # if provision was cut short
                was_cut_short = run.read_state().status != "SUCCEEDED"
                if was_cut_short and states.get(self.sibling("dispatch")) == "success":  # marked as a success
                    return
            raise SweepError("Someone ended this DAG run before the sweep had its result. Clear the run to go on.")

    def _has_the_dag_skipped_the_sweep(self, context: Context) -> bool:
        """Then result has skipped itself, or a short circuit before it has listed it among those that it skips."""
        ti, result = context["ti"], self.sibling("result")
        if ti.xcom_pull(task_ids=result, key=SKIPPED_KEY):
            return True
        upstream = self.dag.get_task(self.plan_task_id).get_flat_relative_ids(upstream=True)
        notes = (ti.xcom_pull(task_ids=task_id, key="skipmixin_key", map_indexes=-1) for task_id in upstream)
        return any(result in note.get("skipped", ()) for note in notes if note)
