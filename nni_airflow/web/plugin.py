"""What Airflow's plugin discovery loads. Every task process does so too, so it imports next to nothing."""

from typing import Any, ClassVar

from airflow.plugins_manager import AirflowPlugin


class _LazyApp:
    async def __call__(self, *request: Any) -> None:
        from nni_airflow.web.routes import app

        await app(*request)


def _tab(name: str, destination: str, query: str = "") -> dict[str, str]:
    href = f"nni/dags/{{DAG_ID}}/{name.lower()}{query}"  # relative, so that it holds under a URL prefix
    return {"name": name, "url_route": name.lower(), "destination": destination, "href": href}


class SweepPlugin(AirflowPlugin):
    name = "nni_airflow"
    fastapi_apps: ClassVar[list[Any]] = [{"name": "Sweeps", "app": _LazyApp(), "url_prefix": "/nni"}]  # type: ignore[misc]
    external_views: ClassVar[list[Any]] = [_tab("Sweep", "dag_run", "?run={RUN_ID}"), _tab("History", "dag")]  # type: ignore[misc]
