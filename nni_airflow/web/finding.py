"""From a DAG run to its sweeps' folders."""

import functools
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from nni_airflow.compat import xcom_value
from nni_airflow.config.items import Item
from nni_airflow.engine.stored.ownership import OWNER
from nni_airflow.engine.stored.plan import PLAN, Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.operators.base import RUN_KEY
from nni_airflow.transport import open_storage
from nni_airflow.web.run_view import RunView

_RECENT = 50


def addresses(dag_id: str, run_id: str | None) -> dict[str, str]:
    """By the id of the plan task. Without `run_id`, each sweep's latest."""
    query = select(XComModel.task_id, XComModel.value).where(XComModel.dag_id == dag_id, XComModel.key == RUN_KEY)
    query = query if run_id is None else query.where(XComModel.run_id == run_id)
    with create_session() as session:
        rows = session.execute(query.order_by(XComModel.timestamp.desc()).limit(_RECENT)).all()
    return {row.task_id: _address(row) for row in sorted({row.task_id: row for row in reversed(rows)}.values())}


def _address(row: Any) -> str:
    try:
        return str(xcom_value(XComModel.deserialize_value(row)))
    except Exception as error:  # each backend has its own family of exceptions
        raise SweepError(
            f"The API server cannot read the XCom of the task {row.task_id} from the XCom backend: {error}. "
            "Give it the workers' settings for that backend."
        ) from None


def dag_run_state(dag_id: str, run_id: str) -> str | None:
    with create_session() as session:
        state = session.scalar(select(DagRun.state).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
    return str(state) if state else None


def open_view(dag_id: str, address: str) -> RunView:
    """An XCom can be edited, so the folder itself must name this DAG as its owner."""
    storage = open_storage(address)
    owner = storage.read(OWNER, limit=1000) or b""
    if owner.partition(b" ")[0] != dag_id.encode() or not (plan := storage.read(PLAN)):
        raise SweepError(
            "The API server sees no run of this DAG where its plan task put it. The run may have been deleted. "
            "If not, give the API server the results root that the workers have."
        )
    return _view(address, plan)


def items_of_run(dag_id: str, address: str) -> dict[str, Item]:
    """There are none if the run has been deleted."""
    try:
        return open_view(dag_id, address).run.items
    except SweepError:
        return {}


@functools.lru_cache(maxsize=8)
def _view(address: str, plan_as_stored: bytes) -> RunView:
    """Kept, so that a refresh of any item reads only what is new. A run that is planned again gets a new one."""
    storage = open_storage(address)
    plan = Plan.read(storage)
    assert plan
    return RunView(Run(storage, plan))
