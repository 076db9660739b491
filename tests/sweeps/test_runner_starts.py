"""A runner that is killed as it starts, and one that is started for a dispatcher that has been replaced."""

import io
import json
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.dispatch.watches import ReadyWatch
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.planning.planner import Resumption, plan_run
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.platforms import base
from nni_airflow.testing import eventually
from tests.support.hosts import remote

KILL_AT = """\
import os, sys
def watch(frame, event, _):
    if event == "call" and frame.f_code.co_name == {function!r} and "nni_runner" in frame.f_globals.get("__name__", ""):
        sys.setprofile(None)
        for pid in {victims}:
            os.kill(pid, 9)
sys.setprofile(watch)
"""
ITSELF, SUPERVISOR, BOTH = "[os.getpid()]", "[os.getppid()]", "[os.getppid(), os.getpid()]"
MOMENTS = {
    "before its claim": ("main", ITSELF),
    "before its first status": ("read_settings", ITSELF),
    "before it has a supervisor": ("guard", ITSELF),
    "the supervisor before the runner exists": ("supervise", ITSELF),
    "the runner before its first beat": ("serve", ITSELF),
    "the supervisor before the first beat": ("serve", SUPERVISOR),
    "both before the first beat": ("serve", BOTH),
    "both when it is ready": ("receive", BOTH),
}


@pytest.fixture
def spoil(monkeypatch):
    """Puts code at the top of the first `count` runners."""

    def spoil(code, count=1):
        whole, left = base.runner_zip(), iter(range(count))
        with zipfile.ZipFile(io.BytesIO(whole)) as source, zipfile.ZipFile(spoilt := io.BytesIO(), "w") as target:
            for name in source.namelist():
                target.writestr(name, code.encode() * (name == "__main__.py") + source.read(name))
        monkeypatch.setattr(base, "runner_zip", lambda: whole if next(left, None) is None else spoilt.getvalue())

    return spoil


def kill_at(moment):
    function, victims = MOMENTS[moment]
    return KILL_AT.format(function=function, victims=victims)


def dispatch(run):
    assert Dispatcher(run, lookup=None).dispatch()
    return run.read_state()


@pytest.fixture
def on_host(host, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_BOX", json.dumps(host.connection()))
    return remote({"connId": "box"})


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.slow
def test_a_first_runner_that_is_killed_as_it_starts_is_replaced(project, spoil, moment):
    spoil(kill_at(moment))
    state = dispatch(project.write(maxTrialNumber=1).plan())
    assert (state.status, project.states()) == ("SUCCEEDED", ["SUCCEEDED"])
    assert len(state.closed_environments) == (1 if MOMENTS[moment][1] == SUPERVISOR else 2)
    assert not project.processes()


@pytest.mark.parametrize("moment", ["before its claim", "before it has a supervisor", "both before the first beat"])
def test_a_first_runner_that_is_killed_on_an_ssh_host_is_replaced(project, spoil, on_host, moment):
    spoil(kill_at(moment))
    run = project.write(maxTrialNumber=1, trainingService=on_host, orphanTimeout=3, startTimeout=60).plan()
    state = dispatch(run)
    assert (state.status, len(state.closed_environments)) == ("SUCCEEDED", 2)


@pytest.mark.slow
def test_a_runner_that_is_killed_under_provision_does_not_fail_the_ready_task(project, spoil):
    spoil(kill_at("before its claim"))
    run = project.write(maxTrialNumber=1).plan()
    provision(run, Services(run)["local"], lookup=None)
    assert eventually(ReadyWatch(run, "local").poll)["state"] == "lost"
    assert dispatch(run).status == "SUCCEEDED"


@pytest.mark.parametrize(
    ("code", "cause", "tries"),
    [(kill_at("before its claim"), "killed by signal 9", 3), ("raise SystemExit('no fork here')\n", "no fork here", 1)],
    ids=["always killed", "broken"],
)
def test_a_runner_that_can_never_start_fails_the_sweep_with_its_cause(project, spoil, code, cause, tries):
    spoil(code, count=100)
    state = dispatch(project.write().plan())
    assert (state.status, len(state.closed_environments)) == ("FAILED", tries)
    assert cause in state.reason


def hold_start(service, *, after_install):
    """Makes the service's start of a runner wait. Returns two events: that it waits, and that it may go on."""
    waits, may_go_on = threading.Event(), threading.Event()
    install = service.install

    def held(environment):
        if after_install:
            install(environment)
        waits.set()
        assert may_go_on.wait(90)
        if not after_install:
            install(environment)

    service.install = held
    return waits, may_go_on


@pytest.mark.parametrize("after_install", [False, True])
def test_a_start_that_comes_after_the_environments_stop_runs_nothing(project, after_install):
    """The process that starts it is gone by then, so nothing but the runner can see to that."""
    run = project.write(setupCommand='echo >> "$NOTES/set-up"').plan()
    waits, may_go_on = hold_start(service := Services(run)["local"], after_install=after_install)
    with ThreadPoolExecutor() as threads:
        late = threads.submit(provision, run, service, lookup=None)
        assert waits.wait(90)
        release(project.open(), "It was stopped.")
        may_go_on.set()
        environment = late.result().environment
    assert service.status([environment])[environment].state == "stopped"
    assert not project.processes()
    assert not project.notes("set-up")


@pytest.mark.parametrize("rival", ["resumes", "starts over", "resumes over SSH"])
def test_a_dispatcher_that_is_fenced_off_as_it_starts_a_runner_leaves_none_behind(project, request, rival):
    keys = {"trainingService": request.getfixturevalue("on_host")} if "SSH" in rival else {}
    run = project.write(maxTrialNumber=1, **keys).plan()
    stale, may_turn = Dispatcher(run, lookup=None), threading.Event()
    waits, may_go_on = hold_start(*stale.active.services.values(), after_install=False)
    with ThreadPoolExecutor() as threads:
        end = threads.submit(stale.dispatch, on_turn=lambda: may_turn.wait(90))
        assert waits.wait(90)
        project.environments |= set(stale.state.environments)
        resumption = Resumption(start_over=rival == "starts over")
        fresh = plan_run(load_sweep(project.file), str(project.root), "one", resumption=resumption)
        assert dispatch(fresh).status == "SUCCEEDED"
        (start,) = (one.start_call for one in stale.active.pool.environments.values())
        may_go_on.set()
        may_turn.set()
        with pytest.raises(FencedError):
            end.result()
    start.exception()
    eventually(lambda: not project.processes(), timeout=20)
    assert project.states() == ["SUCCEEDED"]
