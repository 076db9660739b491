from typing import Any

from airflow.sdk import Asset, AssetAlias, Context
from airflow.sdk.exceptions import AirflowSkipException

from nni_airflow.errors import SweepError
from nni_airflow.operators.base import RunOperator, failing_for_good
from nni_airflow.spec.loading import asset_of


class ResultOperator(RunOperator):
    """Returns the sweep's summary. It runs whatever went before, and its state is the sweep's."""

    def __init__(self, *, asset: str | None = None, **kwargs: Any) -> None:
        # An Asset among the outlets would get an event from every run. Through an alias, only a promotion makes one.
        super().__init__(outlets=[AssetAlias(f"{asset} promotions")] if asset else [], multiple_outputs=True, **kwargs)
        if asset:  # Airflow creates it at its first event, and fails one of two tasks that bring theirs at once
            self.max_active_tis_per_dag = 1
        self.asset = asset

    def execute(self, context: Context) -> dict[str, Any]:
        from nni_airflow.engine.reading.abridging import abridged
        from nni_airflow.engine.reading.results import summarize
        from nni_airflow.engine.reading.wording import summary_lines

        if self._plan_was_skipped(context):
            raise AirflowSkipException("The sweep was skipped.")
        with failing_for_good(self):
            run = self.open_run(context)
            summary = summarize(run.read_state(), run)
            for line in summary_lines(summary):
                self.log.info("%s", line)
            if summary["status"] != "SUCCEEDED":
                context["ti"].xcom_push("return_value", abridged(summary))
                raise SweepError(summary["reason"] or "The sweep did not run to its end. See the failed task.")
        summary = abridged(summary)
        if self.asset and (champion := summary["champion"]) and champion["promoted"] and run.owns_history:
            # Where the default name was taken, only plan has found out which name the sweep has.
            name = run.sweep.experiment_name
            asset = (name and asset_of(run.sweep, name)) or self.asset
            extra = {key: champion[key] for key in ("parameters", "value", "output", "promotion")} | {
                "run": run.address
            }
            context["outlet_events"][self.outlets[0]].add(Asset(asset), extra=extra)
        return summary

    def _plan_was_skipped(self, context: Context) -> bool:
        run_id = context["run_id"]
        states = context["ti"].get_task_states(dag_id=self.dag_id, task_ids=[self.plan_task_id], run_ids=[run_id])
        return bool(states.get(run_id, {}).get(self.plan_task_id) == "skipped")
