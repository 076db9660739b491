"""The links from a sweep's tasks to its pages. They lead to Airflow's tabs, or in Airflow 3.0 to the page itself."""

from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseOperatorLink

from nni_airflow.compat import conf, shows_tabs


class SweepLink(BaseOperatorLink):
    name = "Sweep"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return _sweep_page(ti_key, sweep=operator.task_id)


class TrialLink(BaseOperatorLink):
    name = "Open in the Sweep tab"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return _sweep_page(ti_key, sweep=operator.plan_task_id, stage=operator.stage, trial=operator.number)


class HistoryLink(BaseOperatorLink):
    name = "History"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        dag = quote(ti_key.dag_id)
        return _url(f"dags/{dag}/plugin/history" if shows_tabs() else f"nni/dags/{dag}/history")


def _sweep_page(ti_key: Any, **place: Any) -> str:
    dag, run = quote(ti_key.dag_id), quote(ti_key.run_id, safe="")
    page = f"dags/{dag}/runs/{run}/plugin/sweep" if shows_tabs() else f"nni/dags/{dag}/sweep?run={run}"
    return _url(f"{page}#{urlencode(place)}")


def _url(path: str) -> str:
    return f"{str(conf.get('api', 'base_url', fallback='') or '').rstrip('/')}/{path}"
