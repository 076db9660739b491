from typing import Any

from airflow.sdk import Context

from nni_airflow.compat import AirflowSkipException, stores_null_xcoms
from nni_airflow.errors import SweepError
from nni_airflow.operators.announcing import announce, outlets_for
from nni_airflow.operators.base import PROBLEM_KEY, RunOperator, failing_for_good

SKIPPED_KEY = "sweep_was_skipped"
"""The XCom by which the watcher knows that this task has skipped itself."""


class ResultOperator(RunOperator):
    """Returns the sweep's summary. It runs whatever went before, and its state is the sweep's."""

    def __init__(self, *, asset: str | None = None, gives_a_list: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.multiple_outputs = not gives_a_list
        self.outlets = [*outlets_for(asset), *self.outlets]
        if asset:  # Airflow creates it at its first event, and fails one of two tasks that bring theirs at once
            self.max_active_tis_per_dag = 1
        self.asset = asset
        self.gives_a_list = gives_a_list

    def execute(self, context: Context) -> Any:
        from nni_airflow.engine.reading.abridging import abridged
        from nni_airflow.engine.summary import summarize, summary_lines

        plan_state = self.task_states(context, self.plan_task_id).get(self.plan_task_id)
        if plan_state == "skipped":
            context["ti"].xcom_push(SKIPPED_KEY, True)
            raise AirflowSkipException("The sweep was skipped.")
        if plan_state == "upstream_failed":  # of such a task, Airflow notifies nobody
            self.on_failure_callback, self.email = [], None
        with failing_for_good(self):
            if plan_state == "failed" and (problem := self._problem_of("plan", context)):
                raise SweepError(problem)
            run = self.open_run(context)
            summary = summarize(run.read_state(), run)
            for line in summary_lines(summary):
                self.log.info("%s", line)
            returned: Any = list(map(abridged, summary["items"])) if self.gives_a_list else abridged(summary)
            if summary["status"] != "SUCCEEDED":
                context["ti"].xcom_push("return_value", returned)
                reason = self._problem_of("provision", context) or summary["reason"]
                raise SweepError(reason or "The sweep did not run to its end. See the failed task.")
            if self.asset:
                announce(self, context, run, self.asset)
        if (
            self.multiple_outputs and self.do_xcom_push and not stores_null_xcoms()
        ):  # there, a key that was not pushed reads as None
            self.multiple_outputs = False
            for key in (key for key, value in returned.items() if value is not None):
                context["ti"].xcom_push(key, returned[key])
        return returned

    def _problem_of(self, name: str, context: Context) -> str:
        problems = context["ti"].xcom_pull(task_ids=[self.sibling(name)], key=PROBLEM_KEY) or ()
        return "\n".join(dict.fromkeys(filter(None, problems)))
