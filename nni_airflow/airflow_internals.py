"""All that we use of Airflow's private names. `tests/airflow/test_internals.py` fails if Airflow changes one."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow.sdk import DAG


def dag_in_context() -> "DAG | None":
    """The DAG whose `with` block or `@dag` function is running. Airflow gives that only to its own classes."""
    from airflow.sdk.definitions._internal.contextmanager import DagContext

    return DagContext.get_current()


def redacted(text: str) -> str:
    """Without the secrets that this task has looked up. Airflow does that for logs, but not for an XCom."""
    from airflow.sdk._shared.secrets_masker import redact

    return str(redact(text))


def use_the_database_outside_a_task() -> None:
    """To be called before Airflow is imported. Only as a server component does it look there for connections."""
    os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")
