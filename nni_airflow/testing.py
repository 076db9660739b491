"""The tests that every platform must pass. They need the extra `testing`, and run real trials on the platform.

    class TestMyPlatform(PlatformContract):
        @pytest.fixture
        def training_service(self):
            return {"platform": "mine"}

Each environment must be one node: a process on this machine that sees pytest's `tmp_path`, and has `python`.
"""

import json
import textwrap
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
import pytest

from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.environments.provisioning import new_environment_id
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.planning.planner import plan_run
from nni_airflow.platforms.base import EnvironmentService, Variables
from nni_airflow.platforms.cluster import ClusterService
from nni_airflow.runner.messages import PROTOCOL, Ended, Event, Kill, Metrics, RunnerState, Start, Started, Status
from nni_airflow.transport.channel import Channel

T = TypeVar("T")

TRIAL_PRELUDE = """\
import json, os, signal, subprocess, sys, time
import nni
parameters = nni.get_next_parameter()
number = nni.get_sequence_id()
def note(name, text=""):
    with open(os.path.join(os.environ["NOTES"], name), "a") as file:
        file.write(f"{text}\\n")
def wait_for(name):
    while not os.path.exists(os.path.join(os.environ["NOTES"], name)):
        time.sleep(0.02)
"""
"""Begins each trial's script. With `note` and `wait_for` it talks to the test, through files."""

_WITH_CHILDREN_THAT_IGNORE_SIGTERM = """
    child = "import signal, time; signal.signal(15, signal.SIG_IGN); print(); time.sleep(600)"
    for options in ({}, {"start_new_session": True}, {"env": {}}):
        subprocess.Popen([sys.executable, "-uc", child, parameters["mark"]], stdout=-1, **options).stdout.readline()
    signal.signal(signal.SIGTERM, lambda *_: note("checkpoint"))
    note("began")
    time.sleep(600)
"""


def eventually(probe: Callable[[], T | None], timeout: float = 90, pause: float = 0.05) -> T:
    """Waits until `probe` returns something true, and returns that. The timeout only ends a broken test."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.thread_time()
        if result := probe():
            return result
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(max(pause, min(10 * (time.thread_time() - began), 0.5)))  # a costly probe must not hog a core


def is_alive(pid: int | str) -> bool:
    try:
        return bool(psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


class Harness:
    """Drives one environment of a platform directly, without a dispatcher. Call `prepare` first."""

    service: EnvironmentService

    def __init__(self, folder: Path, training_service: dict[str, Any]) -> None:
        self.id = new_environment_id("contract")
        self.events: list[Event] = []
        self.woken = threading.Event()
        self._folder, self._training_service = folder, training_service
        self._channels: list[Channel] = []
        self._started: set[str] = set()
        for name in ("my cøde", "notes"):
            (folder / name).mkdir(exist_ok=True)

    def prepare(self, script: str = "", **keys: Any) -> Self:
        """Plans a sweep whose trials run `script`. `keys` go into its file."""
        file = self._folder / "my cøde" / "config.yml"
        sweep = {"trialCommand": "python trial.py", "searchSpace": {"x": [0]}, "objective": {"mode": "maximize"}}
        sweep_keys = {"trialConcurrency": 4, "stopGracePeriod": 1, "env": self._env}
        file.write_text(json.dumps(sweep | sweep_keys | {"trainingService": self._training_service} | keys))
        file.with_name("trial.py").write_text(TRIAL_PRELUDE + textwrap.dedent(script))
        (self.service,) = Services(plan_run(load_sweep(file), str(self._folder / "the results"), "contract")).values()
        return self

    def start(self, environment: str | None = None) -> Self:
        self._started.add(environment or self.id)
        self.service.start(environment or self.id, Variables(self._env))
        return self

    def status(self) -> Status | None:
        return self.service.status([self.id]).get(self.id)

    def await_state(self, state: RunnerState) -> Status:
        status = eventually(lambda: now if (now := self.status()) and (now.state == state or now.has_ended) else None)
        assert status.state == state, status.reason
        return status

    def connect(self, epoch: int = 1, offset: int = 0) -> Channel:
        status = self.await_state(RunnerState.READY)
        self._channels.append(self.service.connect(self.id, status, epoch, offset, self.woken.set))
        return self._channels[-1]

    def job(self, number: int, **parameters: Any) -> Start:
        """The command that starts a trial."""
        roles = self.service.render(self.id).commands
        commands: dict[str, list[Any]] = {role: ["python trial.py"] for role in roles}
        return Start(f"job-{number}", number, f"trials/search/{number}", commands, parameters or {"x": number})

    def await_ends(self, count: int) -> list[Ended]:
        """Receives events from the latest channel, until so many jobs have ended."""

        def ends() -> list[Ended] | None:
            self.events += self._channels[-1].receive()
            found = [event for event in self.events if isinstance(event, Ended)]
            return found if len(found) >= count else None

        return eventually(ends)

    def notes(self, name: str) -> list[str]:
        path = self._folder / "notes" / name
        return path.read_text().splitlines() if path.exists() else []

    def signal(self, name: str) -> None:
        (self._folder / "notes" / name).touch()

    def marked_processes(self) -> list[psutil.Process]:
        """Those that have `id` as their third argument. In a container, pids are no guide."""
        return [one for one in psutil.process_iter(["cmdline"]) if self.id in (one.info["cmdline"] or ())[3:4]]

    def close(self) -> None:
        for channel in self._channels:
            channel.close()
        for environment in self._started:
            self.service.stop(environment)
        if self._started:
            self.service.disconnect()

    @property
    def _env(self) -> dict[str, str]:
        return {"NOTES": str(self._folder / "notes")}


class PlatformContract:
    """A subclass whose name begins with `Test` gives the fixture `training_service`: its block of a sweep file."""

    @pytest.fixture
    def harness(self, tmp_path: Path, training_service: dict[str, Any]) -> Iterator[Harness]:
        yield (harness := Harness(tmp_path, training_service))
        harness.close()

    def test_render_is_pure(self, harness: Harness) -> None:
        service = harness.prepare().service
        assert service.render("a") == service.render("a") != service.render("b")
        assert service.manifests("a") == service.manifests("a") != service.manifests("b")
        assert service.status(["a", "b"]) == {}

    def test_starting_twice_yields_one_environment(self, harness: Harness) -> None:
        harness.prepare(setupCommand='echo ran >> "$NOTES/setup"')
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: harness.start(), range(3)))
        harness.await_state(RunnerState.READY)
        harness.start().service.stop(harness.id)
        status = harness.start().status()
        assert (status and status.state, harness.notes("setup")) == (RunnerState.STOPPED, ["ran"])

    def test_status_answers_for_several_environments_at_once(self, harness: Harness) -> None:
        other = new_environment_id("contract")
        harness.prepare().start().start(other).await_state(RunnerState.READY)
        harness.service.stop(other)
        statuses = harness.service.status([harness.id, other, "never-started"])
        states = {name: status.state for name, status in statuses.items()}
        assert states == {harness.id: RunnerState.READY, other: RunnerState.STOPPED}

    def test_a_failed_set_up_is_reported_in_its_own_words(self, harness: Harness) -> None:
        harness.prepare(setupCommand="echo no such package; exit 3").start()
        reason = harness.await_state(RunnerState.FAILED).reason
        assert "code 3" in reason
        assert "no such package" in reason

    def test_trials_run_in_parallel_and_a_repeated_start_runs_once(self, harness: Harness) -> None:
        harness.prepare("note('began'); wait_for('go'); nni.report_final_result(parameters['x'])").start()
        (channel := harness.connect()).send([harness.job(0), harness.job(1), harness.job(0)])
        eventually(lambda: len(harness.notes("began")) >= 2)
        harness.signal("go")
        harness.await_ends(2)
        assert harness.woken.wait(30)
        channel.send([harness.job(1), harness.job(2)])
        harness.await_ends(3)
        assert len(harness.notes("began")) == 3
        kinds = [type(event) for event in harness.events if getattr(event, "job", None) == "job-1"]
        assert kinds == [Started, Metrics, Ended]

    def test_a_new_channel_goes_on_from_an_offset_and_silences_the_old_one(self, harness: Harness) -> None:
        (stale := harness.prepare().start().connect(epoch=1)).send([harness.job(0)])
        harness.await_ends(1)
        (fresh := harness.connect(epoch=2, offset=stale.offset)).send([harness.job(1)])
        harness.await_ends(2)
        stale.send([harness.job(2)])
        fresh.send([harness.job(3)])
        assert [end.job for end in harness.await_ends(3)] == ["job-0", "job-1", "job-3"]

    @pytest.mark.parametrize("ending", ["kill", "stop", "lease"])
    def test_no_process_of_a_trial_outlives_it(self, harness: Harness, ending: str) -> None:
        def has_begun() -> bool:
            harness.service.renew_lease(harness.id)
            return bool(harness.notes("began"))

        harness.prepare(_WITH_CHILDREN_THAT_IGNORE_SIGTERM, orphanTimeout=4 if ending == "lease" else 600).start()
        (channel := harness.connect()).send([harness.job(0, mark=harness.id)])
        eventually(has_begun)
        children = harness.marked_processes()
        family = [*children, children[0].parent()]
        assert len(family) == 4
        if ending == "kill":
            channel.send([Kill("job-0")])
            assert harness.await_ends(1)[0].cause == "killed"
        elif ending == "stop":
            harness.service.stop(harness.id)
        else:
            assert "lease" in harness.await_state(RunnerState.STOPPED).reason
        assert not any(is_alive(process.pid) for process in family)
        assert len(harness.notes("checkpoint")) == 1

    def test_stop_is_harmless_at_any_time(self, harness: Harness) -> None:
        harness.prepare(setupCommand=f"python -c 'import time; time.sleep(600)' {harness.id}")
        harness.service.stop("never-started")
        (setup,) = eventually(lambda: harness.marked_processes() if harness.start().status() else None)
        harness.service.stop(harness.id)
        harness.service.stop(harness.id)
        status = harness.status()
        assert (status and status.state, is_alive(setup.pid)) == (RunnerState.STOPPED, False)

    def test_an_environment_that_is_stopped_before_its_runner_is_up_leaves_no_workload(self, harness: Harness) -> None:
        service = harness.prepare().start().service
        service.stop(harness.id)
        if isinstance(service, ClusterService):
            eventually(lambda: service.workload_status(harness.id, service.list_workloads()).has_ended, pause=0.5)
        status = harness.status()
        assert status
        assert status.has_ended

    def test_another_protocol_version_is_refused_with_both_named(
        self, harness: Harness, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        render = harness.prepare().service.render
        monkeypatch.setattr(harness.service, "render", lambda id: replace(render(id), protocol=99))
        assert f"version 99, and this side version {PROTOCOL}" in harness.start().await_state(RunnerState.FAILED).reason
