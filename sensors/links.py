from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseOperatorLink, conf


class TrialLink(BaseOperatorLink):
    """From a trial's task to that trial in the Sweep tab."""

    name = "Open in the Sweep tab"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        base = str(conf.get("api", "base_url", fallback="") or "").rstrip("/")
        place = urlencode({"sweep": operator.plan_task_id, "stage": operator.stage, "trial": operator.number})
        return f"{base}/dags/{quote(ti_key.dag_id)}/runs/{quote(ti_key.run_id, safe='')}/plugin/sweep#{place}"
