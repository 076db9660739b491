"""What differs between the versions of Airflow, and its private names, which it may change in any release."""

import inspect
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nni_airflow import compat
from nni_airflow.config.fields import Block
from nni_airflow.config.schema import sweep_schema
from tests.support.needs import REPOSITORY

pytestmark = pytest.mark.oldest


def test_the_dag_in_context_is_found():
    from airflow.sdk import DAG

    with DAG("outer") as dag:
        assert compat.dag_in_context() is dag
    assert compat.dag_in_context() is None


def test_a_task_of_airflow_dags_test_is_recognised(monkeypatch):
    from airflow.sdk.execution_time import supervisor, task_runner

    assert not compat.is_dag_test()
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", supervisor.InProcessSupervisorComms(supervisor=None), False)
    assert compat.is_dag_test()


@pytest.mark.parametrize("name", compat._MOVED)
def test_a_name_that_has_moved_is_found(name):
    assert getattr(compat, name)


def test_a_secret_that_a_task_has_looked_up_is_redacted(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_VAULT", '{"conn_type": "generic", "password": "the-internal-secret"}')
    assert compat.get_connection("vault").password == "the-internal-secret"
    assert compat.redact("it was the-internal-secret") == "it was ***"


def test_requests_from_several_threads_reach_airflow_one_at_a_time():
    def request():
        inside.append(None)
        time.sleep(0.01)
        return len([inside.pop(), *inside])

    inside = []
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(compat.ask_airflow, [request] * 16)) == {1}


def test_the_kubernetes_executors_pods_are_recognised(monkeypatch):
    from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
    from kubernetes.client import V1Container, V1ObjectMeta, V1Pod, V1PodSpec

    base = V1Pod(metadata=V1ObjectMeta(), spec=V1PodSpec(containers=[V1Container(name="base")]))
    task = {"dag_id": "d", "task_id": "t", "pod_id": "p", "try_number": 1, "date": None, "run_id": "r", "args": []}
    where = {"kube_image": "i", "namespace": "n", "scheduler_job_id": "1", "pod_override_object": None}
    assert not compat.is_executor_pod()
    for variable in PodGenerator.construct_pod(**task, **where, base_worker_pod=base).spec.containers[0].env:
        monkeypatch.setenv(variable.name, variable.value)
    assert compat.is_executor_pod()


def test_this_pydantic_keeps_every_validator_and_constraint():
    def blocks(base):
        return [base, *(block for child in base.__subclasses__() for block in blocks(child))]

    assert sweep_schema() == json.loads((REPOSITORY / "docs" / "sweep.schema.json").read_text())
    for block in blocks(Block):
        for name, annotation in inspect.get_annotations(block).items():
            validators = {part.func for part in getattr(annotation, "__metadata__", ()) if hasattr(part, "func")}
            if name in block.model_fields:
                assert validators <= {getattr(part, "func", None) for part in block.model_fields[name].metadata}, name


def test_no_other_module_imports_a_librarys_private_names():
    private = re.compile(r"^\s*from (?!nni|\.|__future__)\w+[\w.]*(\._| import _)|\b_AIRFLOW_PROCESS", re.M)
    sources = (
        path for folder in ("nni_airflow", "operators", "sensors") for path in (REPOSITORY / folder).rglob("*.py")
    )
    assert [path.name for path in sources if private.search(path.read_text())] == ["compat.py"]
