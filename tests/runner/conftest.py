import ctypes
import os
import sys
import textwrap
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import pytest

from nni_airflow.runner.host import Host
from nni_airflow.runner.jobs.job import Job
from nni_airflow.runner.jobs.log import Masker
from nni_airflow.runner.jobs.reuse import Interpreters
from nni_airflow.runner.messages import Metrics, Settings, Start
from nni_airflow.runner.preparation import install_standin
from nni_airflow.runner.system import posix
from tests.support.workspaces import OneFolder


class Bench:
    """Real jobs, with no runner or dispatcher around them."""

    def __init__(self, folder, variables):
        self.folder, self.events, self.jobs = folder, [], []
        self.interpreters = Interpreters(f"bench-{os.getpid()}", print)
        settings = Settings(f"bench-{os.getpid()}", "test", "", {}, None, 60, 1)
        places = folder, OneFolder(folder), folder / "scratch"
        self.host = Host(settings, *places, variables, Masker([]), self.events.append, 0, None, self.interpreters)

    def add(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def start(self, command, *values, **keys):
        """Returns the future of its end. `@` marks the place of each value."""
        self.events.clear()
        pieces, name, end = command.split("@"), f"job-{len(self.jobs)}", Future()
        parts = [pieces[0], *(part for pair in zip(values, pieces[1:], strict=True) for part in pair)]
        self.jobs.append(job := Job(Start(name, 0, name, {"": parts}, {"x": 7}, **keys), self.host))

        def run():
            try:
                end.set_result(job.run())
            except Exception as error:
                end.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return end

    def run(self, command, *values, **keys):
        return self.start(command, *values, **keys).result(120)

    def reported(self, *, final):
        events = (event for event in self.events if isinstance(event, Metrics) and event.final == final)
        return [value for event in events for value in event.values]


@pytest.fixture(scope="session")
def trial_variables(tmp_path_factory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return install_standin(os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"}, tmp_path_factory.mktemp("standin"))


@pytest.fixture
def supervisor(monkeypatch):
    """Reaps orphans, as a runner's supervisor does. A job waits for that, and the system's init may take seconds."""
    send = posix.ProcessTree._signal

    def reap_and_send(tree, group, *rest):
        with suppress(ChildProcessError):
            while tree.process.returncode is not None and os.waitpid(-group, os.WNOHANG)[0]:
                pass
        return send(tree, group, *rest)

    monkeypatch.setattr(posix.ProcessTree, "_signal", reap_and_send)
    ctypes.CDLL(None).prctl(posix._PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    yield
    ctypes.CDLL(None).prctl(posix._PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


@pytest.fixture
def bench(tmp_path, trial_variables, supervisor):
    bench = Bench(tmp_path, trial_variables)
    yield bench
    for job in bench.jobs:
        job.stop("shutdown")
    bench.interpreters.close()
