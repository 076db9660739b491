"""The hand-over from the provision task to the dispatcher."""

import subprocess
import sys
import time

import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.dispatch.watches import ReadyWatch
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.stored.run import Provisioned
from nni_airflow.testing import eventually

PROVISION_ELSEWHERE = """
import socket, sys
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.stored.run import Run
socket.sethostname("another-worker")
run = Run.open(sys.argv[1])
provision(run, Services(run)["local"], lookup=None)
"""


def test_provisioning_twice_starts_one_environment_and_the_dispatcher_adopts_it(project):
    run = project.write(setupCommand='echo >> "$NOTES/set-up"').plan()
    (environment,) = {provision(run, Services(run)["local"], lookup=None).environment for _ in range(2)}
    assert Dispatcher(run, lookup=None).dispatch()
    assert {trial["environment"] for trial in project.trials()} == {environment}
    assert len(project.notes("set-up")) == 1


@pytest.mark.parametrize("fate", ["on another machine", "dead"])
@pytest.mark.slow
def test_the_dispatcher_starts_its_own_where_provisions_is_of_no_use(project, fate):
    run = project.write("time.sleep(1); nni.report_final_result(1)", maxTrialNumber=1).plan()
    subprocess.run(
        ["unshare", "--map-root-user", "--uts", sys.executable, "-c", PROVISION_ELSEWHERE, run.address], check=True
    )
    provisioned = run.provisioned("local").environment
    project.environments.add(provisioned)
    eventually(ReadyWatch(run, "local").poll)
    if fate == "dead":
        runner = project.runner()
        for process in (runner.parent(), runner):
            process.kill()
    assert Dispatcher(run, lookup=None).dispatch(defer_after=0.1), "it paused, though its runner may die with it"
    (trial,) = project.trials()
    assert (trial["state"], trial["attempts"]) == ("SUCCEEDED", 1)
    assert trial["environment"] != provisioned
    assert not project.processes()


@pytest.mark.slow
def test_a_dispatcher_that_was_slow_to_reach_its_runner_listens_before_it_pauses(project, monkeypatch):
    run = project.write("wait_for('never')").plan()
    provision(run, Services(run)["local"], lookup=None)
    assert not Dispatcher(run, lookup=None).dispatch(defer_after=0.1)
    service, answers = (services := Services(run))["local"], []

    def slowly(environments, status=service.status):
        time.sleep(1)
        answers.append(time.monotonic())
        return status(environments)

    monkeypatch.setattr(service, "status", slowly)
    assert not Dispatcher(run, lookup=None, services=services).dispatch(defer_after=0.5)
    assert time.monotonic() - answers[0] >= 0.5


def test_a_note_of_a_service_that_the_plan_has_lost_keeps_no_run_open(project):
    run = project.write().plan()
    run.write_provisioned("gone", Provisioned("gone-00000000"))
    assert Dispatcher(run, lookup=None).dispatch()
    assert run.is_over(run.read_state())
