"""The links from a sweep's tasks to its pages.

They lead to the page itself and not to its tab, which Airflow 3.0 lacks, as does a user who may not read Plugins.
"""

from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseOperatorLink

from nni_airflow.compat import conf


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
        return _url(ti_key, "history")


def _sweep_page(ti_key: Any, **place: Any) -> str:
    return _url(ti_key, f"sweep?{urlencode({'run': ti_key.run_id})}#{urlencode(place)}")


def _url(ti_key: Any, page: str) -> str:
    base = str(conf.get("api", "base_url", fallback="") or "").rstrip("/")
    return f"{base}/nni/dags/{quote(ti_key.dag_id)}/{page}"
