"""What every environment service must do, over both channels. A new platform adds a fixture to PLATFORMS."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from nni_airflow.engine.provisioning import new_environment_id
from nni_airflow.environments.base import folder_of
from nni_airflow.runner.messages import Ended, Kill, Metrics, Started
from tests.support.harness import Harness, job
from tests.support.hosts import machine, remote
from tests.support.project import eventually, is_alive

PLATFORMS = ["local_block", "remote_block"]


@pytest.fixture
def local_block():
    return {"platform": "local"}


@pytest.fixture
def remote_block(host, monkeypatch):
    block = remote(machine(host, "box", variables := {}))
    monkeypatch.setenv(*variables.popitem())
    return block


@pytest.fixture(params=itertools.product(PLATFORMS, ["file", "websocket"]), ids="-".join)
def harness(request, project):
    platform, channel = request.param
    with Harness(project, request.getfixturevalue(platform) | {"channel": channel}) as harness:
        yield harness


def test_render_is_pure(harness):
    service = harness.prepare().service
    assert service.render("a") == service.render("a") != service.render("b")
    assert service.status(["a", "b"]) == {}


def test_starting_twice_yields_one_environment(harness):
    harness.prepare(setupCommand='echo ran >> "$NOTES/setup"')
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: harness.start(), range(3)))
    harness.await_state("ready")
    harness.start()
    harness.service.stop(harness.id)
    harness.start()
    assert harness.status().state == "stopped"
    assert harness.project.notes("setup") == ["ran"]


def test_status_answers_for_several_environments_at_once(harness):
    other = new_environment_id("contract")
    harness.prepare().start().start(other).await_state("ready")
    harness.service.stop(other)
    statuses = harness.service.status([harness.id, other, "never-started"])
    assert {name: status.state for name, status in statuses.items()} == {harness.id: "ready", other: "stopped"}


def test_a_failed_set_up_is_reported_in_its_own_words(harness):
    reason = harness.prepare(setupCommand="echo no such package; exit 3").start().await_state("failed").reason
    assert "code 3" in reason
    assert "no such package" in reason


def test_trials_run_in_parallel_and_a_repeated_start_runs_once(harness):
    harness.prepare("note('began'); wait_for('go'); nni.report_final_result(parameters['x'])").start()
    harness.connect().send([job(0), job(1), job(0)])
    harness.project.await_notes("began", 2)
    harness.project.signal("go")
    harness.await_ends(2)
    assert harness.woken.wait(30)
    harness.channel.send([job(1), job(2)])
    harness.await_ends(3)
    assert len(harness.project.notes("began")) == 3
    assert [type(event) for event in harness.events if event.job == "job-1"] == [Started, Metrics, Ended]


def test_a_new_channel_goes_on_from_an_offset_and_silences_the_old_one(harness):
    stale = harness.prepare().start().connect(epoch=1)
    stale.send([job(0)])
    harness.await_ends(1)
    harness.connect(epoch=2, offset=stale.offset).send([job(1)])
    harness.await_ends(2)
    stale.send([job(2)])
    harness.channel.send([job(3)])
    assert [end.job for end in harness.await_ends(3)] == ["job-0", "job-1", "job-3"]
    stale.close()


STUBBORN_FAMILY = """
    child = "import os, signal, time; signal.signal(15, signal.SIG_IGN); print(os.getpid()); time.sleep(600)"
    for options in ({}, {"start_new_session": True}, {"env": {}}):
        note("pids", int(subprocess.Popen([sys.executable, "-uc", child], stdout=-1, **options).stdout.readline()))
    signal.signal(signal.SIGTERM, lambda *_: note("checkpoint"))
    note("pids", os.getpid())
    time.sleep(600)
"""


@pytest.mark.parametrize("ending", ["kill", "stop", "lease"])
def test_no_process_of_a_trial_outlives_it(harness, ending):
    harness.prepare(STUBBORN_FAMILY, orphanTimeout=6 if ending == "lease" else 600).start().connect().send([job(0)])
    eventually(lambda: harness.service.renew_lease(harness.id) or len(harness.project.notes("pids")) == 4)
    if ending == "kill":
        harness.channel.send([Kill("job-0")])
        assert harness.await_ends(1)[0].cause == "killed"
    elif ending == "stop":
        harness.service.stop(harness.id)
    else:
        assert "lease" in harness.await_state("stopped").reason
    assert not any(map(is_alive, harness.project.notes("pids")))
    assert len(harness.project.notes("checkpoint")) == 1


def test_stop_is_harmless_at_any_time(harness):
    harness.prepare(setupCommand='echo $$ >> "$NOTES/setup"; sleep 600').service.stop("never-started")
    (pid,) = harness.start().project.await_notes("setup")
    harness.service.stop(harness.id)
    harness.service.stop(harness.id)
    assert harness.status().state == "stopped"
    assert not is_alive(pid)


def test_another_protocol_version_is_refused_with_both_named(harness, monkeypatch):
    service = harness.prepare().service
    render = service.render
    monkeypatch.setattr(service, "render", lambda id: type(render(id))(**vars(render(id)) | {"protocol": 99}))
    assert "version 99, and this side version 1" in harness.start().await_state("failed").reason
    service.site.write(f"{folder_of('newer')}/status.json", json.dumps({"protocol": 7, "novel": 1}).encode())
    assert "version 7, and this side version 1" in service.status(["newer"])["newer"].reason
