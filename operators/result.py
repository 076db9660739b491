from typing import Any

from airflow.sdk import Context

from nni_airflow.compat import AirflowSkipException, stores_null_xcoms
from nni_airflow.errors import SweepError
from nni_airflow.operators.announcing import announce, outlets_for
from nni_airflow.operators.base import RunOperator, failing_for_good

SKIPPED_KEY = "sweep_was_skipped"
"""The XCom by which the watcher knows that this task has skipped itself."""


class ResultOperator(RunOperator):
    """Returns the sweep's summary. It runs whatever went before, and its state is the sweep's."""

    def __init__(self, *, asset: str | None = None, **kwargs: Any) -> None:
        super().__init__(outlets=outlets_for(asset), multiple_outputs=True, **kwargs)
        if asset:  # Airflow creates it at its first event, and fails one of two tasks that bring theirs at once
            self.max_active_tis_per_dag = 1
        self.asset = asset

    def execute(self, context: Context) -> dict[str, Any]:
        from nni_airflow.engine.reading.abridging import abridged
        from nni_airflow.engine.summary import summarize, summary_lines

        if self.task_states(context, self.plan_task_id).get(self.plan_task_id) == "skipped":
            context["ti"].xcom_push(SKIPPED_KEY, True)
            raise AirflowSkipException("The sweep was skipped.")
        with failing_for_good(self):
            run = self.open_run(context)
            summary = summarize(run.read_state(), run)
            for line in summary_lines(summary):
                self.log.info("%s", line)
            if summary["status"] != "SUCCEEDED":
                context["ti"].xcom_push("return_value", abridged(summary))
                raise SweepError(summary["reason"] or "The sweep did not run to its end. See the failed task.")
            if self.asset:
                announce(self, context, run, self.asset)
        summary = abridged(summary)
        if not stores_null_xcoms():  # there, a key that was not pushed reads as None
            self.multiple_outputs = False
            for key in (key for key, value in summary.items() if value is not None):
                context["ti"].xcom_push(key, summary[key])
        return summary
