"""A shutdown signals a trial and its runner in either order."""

import os
import signal
import threading

import pytest

from nni_airflow.runner.jobs import job
from nni_airflow.testing import eventually

SCRIPT = """
    import os, signal, sys, time, nni

    def save(*_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if sys.argv[1] == "reports":
            nni.report_final_result(1)
        print("score=1")
        sys.exit(sys.argv[1] == "fails")

    if sys.argv[1] != "dies":
        signal.signal(signal.SIGTERM, save)
    nni.report_intermediate_result(os.getpid())
    time.sleep(600)
"""


class Shutdown(threading.Event):
    """Tells when a job waits for it, and has the job wait for as long as the test takes."""

    is_awaited = False

    def wait(self, timeout):
        self.is_awaited = True
        return super().wait(120)


def start(bench, command, **keys):
    bench.add("trial.py", SCRIPT)
    end = bench.start(command, patterns={"default": "score=(.*)"}, **keys)
    return end, eventually(lambda: bench.reported(final=False))[0]


@pytest.mark.parametrize("first", ["runner", "trial"])
@pytest.mark.parametrize(
    ("reuse", "arguments"),
    [
        *((reuse, way) for reuse in ("environment", "imports", "process") for way in ("reports", "dies")),
        *(("environment", rest) for rest in ("prints", "fails", "prints | cat", "dies | cat", "dies && true")),
    ],
)
def test_a_trial_that_a_shutdown_ends_is_not_judged(bench, reuse, arguments, first):
    end, pid = start(bench, f"python trial.py {arguments}", reuse=reuse)
    shutdown = bench.jobs[-1]._shutdown = Shutdown()
    if first == "trial":
        os.kill(pid, signal.SIGTERM)
        eventually(lambda: shutdown.is_awaited or end.done())
    bench.jobs[-1].stop("shutdown")
    assert end.result(120).cause == "shutdown"


@pytest.mark.parametrize(("way", "code"), [("reports", 0), ("dies", -15)])
def test_without_a_shutdown_its_own_end_stands(bench, monkeypatch, way, code):
    monkeypatch.setattr(job, "_SHUTDOWN_SECONDS", 0.01)
    end, pid = start(bench, f"python trial.py {way}")
    os.kill(pid, signal.SIGTERM)
    assert (end.result(120).cause, end.result().exit_code) == ("exit", code)


@pytest.mark.parametrize(
    ("reuse", "rest"), [("environment", ""), ("environment", " | cat; true"), ("imports", ""), ("process", "")]
)
def test_a_trial_without_a_handler_is_not_held(bench, reuse, rest):
    bench.add("trial.py", "import nni, os\nnni.report_intermediate_result(1)\nwhile not os.path.exists('go'): pass")
    end = bench.start(f"python trial.py{rest}", reuse=reuse)
    shutdown = bench.jobs[-1]._shutdown = Shutdown()
    eventually(lambda: bench.reported(final=False))
    bench.add("go", "")
    eventually(lambda: shutdown.is_awaited or end.done())
    assert not shutdown.is_awaited


@pytest.mark.parametrize("before", ["", "cd . && ", "cd .\n"])
def test_a_stopped_trial_that_saves_ends_in_order(bench, before):
    bench.host.settings.grace_period = 120
    end, _ = start(bench, f"{before}python trial.py reports")
    bench.jobs[-1].stop("killed")
    assert (end.result(120).cause, end.result().is_orderly) == ("killed", True)
