"""Starts the command line in a process of its own, forked from one that has done the slow imports."""

import multiprocessing
import os
import signal
import subprocess
import sys

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.preloaded"])
_READ_AT_START = ("PYTHON", "LD_PRELOAD", "AIRFLOW__", "AIRFLOW_HOME", "HOME", "LC_", "LANG", "TMPDIR")


def launch(program, arguments, variables, output, errors):
    """What needs a fresh interpreter gets one."""
    if program or any(name.startswith(_READ_AT_START) for name in variables):
        with output.open("w") as out, errors.open("w") as err:
            command = [*(program or [sys.executable, "-m", "nni_airflow"]), *arguments]
            return subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | variables)
    output.touch()
    errors.touch()
    return Fork(_FORKS.Process(target=_run, args=(arguments, os.environ | variables, output, errors)))


def _run(arguments, variables, output, errors):
    from nni_airflow.cli.main import main

    os.environ.clear()
    os.environ.update(variables)
    for descriptor, path in enumerate((output, errors), 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.exit(main(arguments))


class Fork:
    """As much of Popen as the tests use."""

    def __init__(self, process):
        process.start()
        self._process, self.pid, self.kill = process, process.pid, process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, f"it still runs after {timeout} seconds"
        return self.poll()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)
