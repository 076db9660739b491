"""The private names of Airflow that we use, which it may change in any release."""

import os
import re
from unittest import mock

from nni_airflow import airflow_internals
from tests.support.needs import REPOSITORY


def test_the_dag_in_context_is_found():
    from airflow.sdk import DAG

    with DAG("outer") as dag:
        assert airflow_internals.dag_in_context() is dag
    assert airflow_internals.dag_in_context() is None


def test_a_secret_that_a_task_has_looked_up_is_redacted():
    from airflow.sdk.log import mask_secret

    mask_secret("the-internal-secret")
    assert airflow_internals.redacted("it was the-internal-secret") == "it was ***"


def test_the_command_line_gets_the_database_as_a_source_of_connections():
    from airflow.sdk.execution_time.supervisor import ensure_secrets_backend_loaded

    def sources():
        return [type(backend).__name__ for backend in ensure_secrets_backend_loaded()]

    with mock.patch.dict(os.environ):
        os.environ.pop("_AIRFLOW_PROCESS_CONTEXT", None)
        assert "MetastoreBackend" not in sources()
        airflow_internals.use_the_database_outside_a_task()
        assert "MetastoreBackend" in sources()


def test_no_other_module_imports_a_librarys_private_names():
    private = re.compile(r"^\s*from (?!nni|\.|__future__)\w+[\w.]*(\._| import _)|\b_AIRFLOW_PROCESS", re.M)
    sources = (
        path for folder in ("nni_airflow", "operators", "sensors") for path in (REPOSITORY / folder).rglob("*.py")
    )
    assert [path.name for path in sources if private.search(path.read_text())] == ["airflow_internals.py"]
