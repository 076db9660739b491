"""The routes, under /nni/dags/DAG. All data needs Airflow's permission for that DAG."""

import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from nni_airflow.compat import has_login_cookie
from nni_airflow.config.documents import MAX_BYTES
from nni_airflow.engine.stored.history import history_in
from nni_airflow.errors import InputError, SweepError
from nni_airflow.web import finding, pages
from nni_airflow.web.announcing import announce
from nni_airflow.web.history_view import change_history, compare_past_runs, describe_history, is_owner
from nni_airflow.web.item_histories import Listed, key_in, latest_of_items, listed_items
from nni_airflow.web.run_view import RunView

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
}
_may_edit = requires_access_dag("PUT", DagAccessEntity.RUN)
_may_read_logs = requires_access_dag("GET", DagAccessEntity.TASK_LOGS)
_may_read_code = requires_access_dag("GET", DagAccessEntity.CODE)

app = FastAPI(openapi_url=None)
router = APIRouter(prefix="/dags/{dag_id}", dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.RUN))])
# Without a cookie, a browser cannot say who asks for a page. Pages and scripts hold no data.
files = APIRouter(prefix=router.prefix, dependencies=router.dependencies if has_login_cookie() else None)


def _view(dag_id: str, run: str, sweep: str, item: str | None = None) -> RunView:
    if not (address := finding.addresses(dag_id, run).get(sweep)):
        raise HTTPException(404, "This DAG run has no such sweep.")
    return finding.open_view(dag_id, address).for_item(item)


def _latest_run(dag_id: str, sweep: str) -> str:
    if not (address := finding.addresses(dag_id, None).get(sweep)):
        raise HTTPException(404, "This DAG has no such sweep.")
    return address


def _experiment(address: Annotated[str, Depends(_latest_run)]) -> str:
    return address.rpartition("/")[0]


def _items(dag_id: str, address: Annotated[str, Depends(_latest_run)]) -> Listed:
    return listed_items(history_in(_experiment(address)), dag_id, address)


async def _change(request: Request) -> Any:
    # Another site's form cannot set a header, and a browser says where a script's request comes from.
    is_ours = request.headers.get("X-Requested-With") == "nni-airflow"
    if not is_ours or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise HTTPException(403, "A change must come from one of the tabs, or have `X-Requested-With: nni-airflow`.")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BYTES:
            raise HTTPException(413, f"The request is larger than {MAX_BYTES // 2**20} MB.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise InputError("The request is not JSON.") from None


def _passes(permission: Callable[..., None], request: Request, user: Any) -> bool:
    try:
        permission(request, user)
    except HTTPException:
        return False
    return True


View = Annotated[RunView, Depends(_view)]
LatestRun = Annotated[str, Depends(_latest_run)]
Experiment = Annotated[str, Depends(_experiment)]
Items = Annotated[Listed, Depends(_items)]
Change = Annotated[Any, Depends(_change)]


@files.get("/sweep")
@files.get("/history")
def page(request: Request) -> Response:
    return HTMLResponse(pages.online_page(request.url.path.rpartition("/")[2], has_login_cookie=has_login_cookie()))


@files.get("/static/{name:path}")
def static_file(name: str, v: str | None = None) -> Response:
    """A module that another imports has no checksum `v` in its address, so a browser must not keep it."""
    if name not in pages.static_files():
        raise HTTPException(404)
    return FileResponse(pages.STATIC / name, headers={"Cache-Control": "private, max-age=86400" if v else "no-store"})


@router.get("/api/sweeps")
def sweeps(dag_id: str, request: Request, user: GetUserDep, run: str | None = None) -> Any:
    may_edit = _passes(_may_edit, request, user)
    state = finding.dag_run_state(dag_id, run) if run else None
    return {"sweeps": list(finding.addresses(dag_id, run)), "mayEdit": may_edit, "dagRunState": state}


@router.get("/api/run")
def run_news(view: View, dag_id: str, run: str, request: Request, user: GetUserDep, cursor: str = "") -> Response:
    is_abandoned = finding.dag_run_state(dag_id, run) in ("success", "failed")
    return JSONResponse(view.news(cursor, with_logs=_passes(_may_read_logs, request, user), is_abandoned=is_abandoned))


@router.get("/api/trials")
def trials(view: View, stage: str, number: Annotated[list[int], Query(max_length=200)]) -> Response:
    return JSONResponse(view.details(stage, number))


@router.get("/api/csv")
def csv(view: View, request: Request, user: GetUserDep) -> Response:
    return JSONResponse(view.csv(with_logs=_passes(_may_read_logs, request, user)))


@router.get("/api/log", dependencies=[Depends(_may_read_logs)])
def log(view: View, stage: str, number: int) -> Any:
    return view.log(stage, number)


@router.get("/api/importance")
def importance(view: View, stage: str) -> Any:
    return view.importance(stage)


@router.get("/api/history")
def history(
    experiment: Experiment, items: Items, dag_id: str, request: Request, user: GetUserDep, item: str | None = None
) -> Response:
    may_edit = _passes(_may_edit, request, user) and is_owner(experiment, dag_id)
    key = key_in(items, item)
    listed = [{"key": one, "inputs": items[one]} for one in ([key] if key else items)]
    return JSONResponse(describe_history(history_in(experiment), dag_id, key) | {"items": listed, "mayEdit": may_edit})


@router.get("/api/compare")
def compare(
    experiment: Experiment,
    items: Items,
    dag_id: str,
    a: str,
    b: str,
    request: Request,
    user: GetUserDep,
    item: str | None = None,
) -> Response:
    with_code = _passes(_may_read_code, request, user)
    return JSONResponse(
        compare_past_runs(history_in(experiment), dag_id, [a, b], key_in(items, item), with_code=with_code)
    )


@router.get("/api/item-histories")
def item_histories(
    experiment: Experiment, items: Items, dag_id: str, item: Annotated[list[str], Query(max_length=50)]
) -> Response:
    return JSONResponse(latest_of_items(history_in(experiment), dag_id, [key_in(items, one) for one in item]))


@router.post("/api/history", dependencies=[Depends(_may_edit)])
def change(
    latest_run: LatestRun, items: Items, dag_id: str, document: Change, user: GetUserDep, item: str | None = None
) -> Any:
    experiment = _experiment(latest_run)
    if not is_owner(experiment, dag_id):
        raise HTTPException(403, "This DAG only reads the history. Make the change in the DAG that owns it.")
    key = key_in(items, document.get("item", item) if isinstance(document, dict) else item)
    change_history(history_in(experiment).of_item(key), document, user.get_name())
    if document["action"] == "restore":
        announce(latest_run, key)
    return {}


@router.post("/api/requests", status_code=202, dependencies=[Depends(_may_edit)])
def steer(view: View, document: Change, user: GetUserDep) -> Any:
    return {"id": view.steer(document, user.get_name())}


@app.exception_handler(SweepError)
@app.exception_handler(OSError)
def explain(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 503)


@app.middleware("http")
async def add_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call_next(request)
    response.headers.update({"Cache-Control": response.headers.get("Cache-Control", "no-store"), **_HEADERS})
    return response


app.include_router(router)
app.include_router(files)
