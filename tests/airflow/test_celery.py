"""Sweeps whose tasks run on different machines."""

import os
import signal

import pytest

from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.testing import eventually
from tests.support import needs
from tests.support.airflow import QUICKER
from tests.support.project import Project
from tools.celery_airflow import CeleryAirflow


@pytest.mark.xdist_group("celery")
def test_ten_sweeps_at_once_finish_on_two_workers_with_four_slots(tmp_path):
    needs.program(".peers/postgres/bin/postgres")
    project = Project(tmp_path / "dags", tmp_path / "home" / "results", tmp_path / "notes")
    script = "note('hosts', os.uname().nodename); nni.report_final_result(parameters['x'])"
    project.write(script, maxTrialNumber=2, airflow={"trialTasks": 0})
    project.add("dag.py", f"from nni_airflow import build_dag\ndag = build_dag({str(project.file)!r})\n")
    with CeleryAirflow(tmp_path / "home", project.folder, QUICKER) as airflow:
        airflow.start_worker("worker-1")
        airflow.start_worker("worker-2")
        runs = [airflow.trigger("test") for _ in range(10)]
        assert [airflow.final_state(run) for run in runs] == ["success"] * 10
        assert [airflow.xcom(run, "result")["trials"]["SUCCEEDED"] for run in runs] == [2] * 10
        eventually(lambda: not project.processes())
    assert (len(project.notes("hosts")), set(project.notes("hosts"))) == (20, {"worker-1", "worker-2"})


@pytest.mark.slow
def test_a_local_sweep_finishes_though_what_provision_started_ended_with_that_task(project):
    run = project.write().plan()
    project.environments.add(provision(run, Services(run)["local"], None).environment)
    eventually(lambda: Services(run)["local"].status(list(project.environments)).popitem()[1].state == "ready")
    for process in project.processes():
        os.kill(process.pid, signal.SIGKILL)
    assert project.run("--resume")["trials"]["SUCCEEDED"] == 3
