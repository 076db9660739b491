"""All that differs between the versions of Airflow, and all that we use of its private names.

`tests/airflow/test_compat.py` fails if Airflow changes one. The provider `common.compat` is no help here, since the
version that Airflow 3.0 pins has none of these names. Importing this module does not import Airflow.
"""

import asyncio
import base64
import importlib
import io
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from airflow.providers.ssh.hooks.ssh import SSHHook
    from airflow.sdk import DAG, BaseOperator, Context
    from airflow.sdk import BaseHook as BaseHook
    from airflow.sdk import conf as conf
    from airflow.sdk._shared.secrets_masker import redact as redact
    from airflow.sdk.exceptions import AirflowException as AirflowException
    from airflow.sdk.exceptions import AirflowFailException as AirflowFailException
    from airflow.sdk.exceptions import AirflowNotFoundException as AirflowNotFoundException
    from airflow.sdk.exceptions import AirflowSkipException as AirflowSkipException
    from airflow.sdk.exceptions import AirflowTaskTimeout as AirflowTaskTimeout
    from airflow.sdk.exceptions import AirflowTimetableInvalid as AirflowTimetableInvalid
    from airflow.sdk.io import get_fs as get_fs

T = TypeVar("T")

_EXCEPTIONS = "airflow.sdk.exceptions", "airflow.exceptions"
_MOVED = {
    "AirflowException": _EXCEPTIONS,
    "AirflowFailException": _EXCEPTIONS,
    "AirflowNotFoundException": _EXCEPTIONS,
    "AirflowSkipException": _EXCEPTIONS,
    "AirflowTaskTimeout": _EXCEPTIONS,
    "AirflowTimetableInvalid": _EXCEPTIONS,
    "BaseHook": ("airflow.sdk", "airflow.hooks.base"),
    "conf": ("airflow.sdk", "airflow.configuration"),
    "get_fs": ("airflow.sdk.io", "airflow.io"),
    "redact": ("airflow.sdk._shared.secrets_masker", "airflow.sdk.execution_time.secrets_masker"),
}
"""For each name, the module that has it now, and the one that had it in Airflow 3.0."""

_ARRAY = "numpy.ndarray"

_one_request_at_a_time = threading.Lock()
_triggerer = SimpleNamespace(loop=None)


def _find_moved(name: str) -> Any:
    for module in _MOVED.get(name, ()):
        with suppress(ModuleNotFoundError, AttributeError):
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not TYPE_CHECKING:
    __getattr__ = _find_moved


def airflow_version() -> tuple[int, ...]:
    from airflow import __version__

    return tuple(map(int, re.findall(r"\d+", __version__)[:3]))


def shows_tabs() -> bool:
    return airflow_version() >= (3, 1)


def has_login_cookie() -> bool:
    """If not, only a page's script can say who is logged in, with the token that Airflow's UI has stored."""
    return airflow_version() >= (3, 1, 1)


def stores_null_xcoms() -> bool:
    """If not, pushing None fails the task."""
    return airflow_version() >= (3, 1, 1)


def is_supervised() -> bool:
    """Whether this process is a task, a trigger's host or the DAG processor's parser, and no program of the user's."""
    return _supervisor() is not None


def is_dag_test() -> bool:
    """Whether this task is run by `airflow dags test` or `dag.test()`."""
    return type(_supervisor()).__name__ == "InProcessSupervisorComms"


def _supervisor() -> object:
    return getattr(sys.modules.get("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS", None)


def is_executor_pod() -> bool:
    """Whether the Kubernetes executor has made a Pod for this one task, so that its processes and disk end with it."""
    return bool(os.environ.get("AIRFLOW_IS_K8S_EXECUTOR_POD"))


def ask_airflow(request: Callable[[], T]) -> T:
    """Calls `request`, which looks a connection or a variable up, from any thread. Calls must not be nested.

    A task has one socket to Airflow, which 3.0 does not lock. Before 3.3, a triggerer's belongs to its event loop.
    """
    if (loop := _triggerer.loop) and loop.is_running():
        from asgiref.sync import sync_to_async

        return asyncio.run_coroutine_threadsafe(sync_to_async(request)(), loop).result()
    with _one_request_at_a_time:
        return request()


def ask_airflow_through_this_loop() -> None:
    """A trigger calls this before it hands work to other threads."""
    _triggerer.loop = asyncio.get_running_loop()


def get_connection(conn_id: str) -> Any:
    """Raises AirflowNotFoundException if there is none."""
    hook = _find_moved("BaseHook")
    return ask_airflow(lambda: hook.get_connection(conn_id))


def get_variable(key: str) -> Any:
    """None if there is none."""
    if airflow_version() < (3, 1) and not is_supervised():  # there, the SDK's class works only in a task
        from airflow.models import Variable as StoredVariable

        return StoredVariable.get(key, None)
    from airflow.sdk import Variable

    return ask_airflow(lambda: Variable.get(key, default=None))


def ssh_hook(conn_id: str | None, **arguments: Any) -> "SSHHook":
    """It checks host keys unless the connection says not to. Older providers accept any unknown key by default."""
    from airflow.providers.ssh.hooks.ssh import SSHHook

    hook = ask_airflow(lambda: SSHHook(ssh_conn_id=conn_id, **arguments))
    if hook.no_host_key_check:
        connection = get_connection(conn_id) if conn_id else None
        extra = ask_airflow(lambda: connection.extra_dejson) if connection else {}
        wish = extra.get("no_host_key_check", extra.get("ignore_hostkey_verification"))
        hook.no_host_key_check = str(wish).lower() == "true"
    return hook


def emit_asset_event(
    operator: "BaseOperator", context: "Context", name: str, extra: dict[str, Any], *, is_one_of_many: bool = False
) -> None:
    """Through the AssetAlias that is the operator's first outlet.

    Before 3.2, a list or a mapping in such an event fails the task. There, an Asset that some DAG uses becomes an
    outlet itself. For any other, nobody waits, and its event has only the plain values. So has one of many,
    since an outlet gets a single event from a task, where an alias passes on all that differ.
    """
    from airflow.sdk import Asset
    from airflow.sdk.exceptions import AirflowRuntimeError

    events = context["outlet_events"]
    if airflow_version() < (3, 2):
        if not is_one_of_many:
            with suppress(AirflowRuntimeError):  # no DAG uses it
                events[Asset.ref(name=name)].extra = extra
                operator.outlets = [*operator.outlets, Asset.ref(name=name)]
                return
        extra = {key: value for key, value in extra.items() if not isinstance(value, dict | list)}
    events[operator.outlets[0]].add(Asset(name), extra=extra)


def xcom_value(stored: Any) -> Any:
    """What a task has pushed, from what the database holds. With a custom XCom backend, that is a reference."""
    from airflow.sdk.execution_time.xcom import XCom

    return XCom.deserialize_value(SimpleNamespace(value=stored))


def let_xcoms_carry_arrays() -> None:
    """Airflow fails a task that returns a NumPy array, and has no public way to add a serializer."""
    serde = importlib.import_module(
        "airflow.sdk.serde" if airflow_version() >= (3, 2) else "airflow.serialization.serde"
    )
    serializer = SimpleNamespace(serialize=_serialize_array, deserialize=_deserialize_array)
    serde._serializers.setdefault(_ARRAY, serializer)
    serde._deserializers.setdefault(_ARRAY, serializer)
    serde._extra_allowed.add(_ARRAY)


def _serialize_array(array: Any) -> tuple[str, str, int, bool]:
    sys.modules["numpy"].save(buffer := io.BytesIO(), array, allow_pickle=False)
    return base64.b64encode(buffer.getbuffer()).decode(), _ARRAY, 1, True


def _deserialize_array(kind: object, version: int, data: str) -> Any:
    return importlib.import_module("numpy").load(io.BytesIO(base64.b64decode(data)), allow_pickle=False)


def dag_in_context() -> "DAG | None":
    """The DAG whose `with` block or `@dag` function is running. Airflow gives that only to its own classes."""
    from airflow.sdk.definitions._internal.contextmanager import DagContext

    return DagContext.get_current()


def use_the_database_outside_a_task() -> None:
    """To be called before Airflow is imported. Only as a server component does it look there for connections."""
    os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")
