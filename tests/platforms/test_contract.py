"""What every environment service must do, over both channels. A new platform adds a fixture to PLATFORMS."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from nni_airflow.engine.environments.provisioning import new_environment_id
from nni_airflow.platforms.base import folder_of
from nni_airflow.runner.messages import Ended, Kill, Metrics, Started
from tests.support.clusters import ON_A_CLUSTER
from tests.support.harness import Harness, job
from tests.support.hosts import machine, remote
from tests.support.project import eventually, is_alive

PLATFORMS = [
    *((name, channel) for name in ("local", "remote") for channel in ("file", "websocket")),
    *(pytest.param((name, "file"), marks=ON_A_CLUSTER) for name in ("kubernetes", "kubeflow", "frameworkcontroller")),
    *(pytest.param(("unmounted", channel), marks=ON_A_CLUSTER) for channel in ("file", "websocket")),
    ("openpai", "file"),
]


@pytest.fixture
def local_block():
    return {"platform": "local"}


@pytest.fixture
def remote_block(host, monkeypatch):
    block = remote(machine(host, "box", variables := {}))
    monkeypatch.setenv(*variables.popitem())
    return block


@pytest.fixture
def kubernetes_block(team):
    return team.block()


@pytest.fixture
def unmounted_block(team):
    return team.block(storage=None)


@pytest.fixture
def kubeflow_block(team):
    return team.block("kubeflow")


@pytest.fixture
def frameworkcontroller_block(team):
    return team.block("frameworkcontroller")


@pytest.fixture
def openpai_block(openpai):
    return openpai.block


def marked(harness):
    """The processes that have the test's own mark among their arguments. In a container, pids are no guide."""
    return [
        process for process in psutil.process_iter(["cmdline"]) if harness.id in (process.info["cmdline"] or ())[3:4]
    ]


@pytest.fixture(params=PLATFORMS, ids="-".join)
def harness(request, project):
    platform, channel = request.param
    with Harness(project, request.getfixturevalue(f"{platform}_block") | {"channel": channel}) as harness:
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
    harness.project.environments.add(other)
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
    child = "import signal, time; signal.signal(15, signal.SIG_IGN); print(); time.sleep(600)"
    for options in ({}, {"start_new_session": True}, {"env": {}}):
        subprocess.Popen([sys.executable, "-uc", child, parameters["mark"]], stdout=-1, **options).stdout.readline()
    signal.signal(signal.SIGTERM, lambda *_: note("checkpoint"))
    note("began")
    time.sleep(600)
"""


@pytest.mark.parametrize("ending", ["kill", "stop", "lease"])
def test_no_process_of_a_trial_outlives_it(harness, ending):
    harness.prepare(STUBBORN_FAMILY, orphanTimeout=4 if ending == "lease" else 600).start().connect()
    harness.channel.send([job(0, mark=harness.id)])
    eventually(lambda: harness.service.renew_lease(harness.id) or harness.project.notes("began"))
    children = marked(harness)
    family = [*children, children[0].parent()]
    assert len(family) == 4
    if ending == "kill":
        harness.channel.send([Kill("job-0")])
        assert harness.await_ends(1)[0].cause == "killed"
    elif ending == "stop":
        harness.service.stop(harness.id)
    else:
        assert "lease" in harness.await_state("stopped").reason
    assert not any(is_alive(process.pid) for process in family)
    assert len(harness.project.notes("checkpoint")) == 1


def test_stop_is_harmless_at_any_time(harness):
    harness.prepare(setupCommand=f"python -c 'import time; time.sleep(600)' {harness.id}").service.stop("never-started")
    (setup,) = eventually(lambda: harness.start().status() and marked(harness))
    harness.service.stop(harness.id)
    harness.service.stop(harness.id)
    assert harness.status().state == "stopped"
    assert not is_alive(setup.pid)


def test_another_protocol_version_is_refused_with_both_named(harness, monkeypatch):
    service = harness.prepare().service
    render = service.render
    monkeypatch.setattr(service, "render", lambda id: type(render(id))(**vars(render(id)) | {"protocol": 99}))
    assert "version 99, and this side version 2" in harness.start().await_state("failed").reason


def test_a_newer_runner_is_refused_with_both_versions_named(project):
    (service,) = project.write().plan().services.values()
    service.site.write(f"{folder_of('newer')}/status.json", json.dumps({"protocol": 7, "novel": 1}).encode())
    assert "version 7, and this side version 2" in service.status(["newer"])["newer"].reason
