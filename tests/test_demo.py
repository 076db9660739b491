import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from nni_airflow.testing import eventually
from tests.support import needs
from tests.support.needs import REPOSITORY
from tools.local_airflow import LocalAirflow


def processes_of(home):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(home)) or any(str(home) in word for word in process.cmdline()):
                found.append(process)
    return found


@pytest.mark.xdist_group("demo")
def test_the_demo_prints_its_best_trial_and_ctrl_c_leaves_nothing(tmp_path):
    needs.server()
    output, home = tmp_path / "output", tmp_path / "home"
    with output.open("w") as file:
        command = [sys.executable, "-m", "tools.demo", "--home", home, "--port", "0"]
        demo = subprocess.Popen(command, cwd=REPOSITORY, stdout=file, stderr=file, start_new_session=True)
    try:
        eventually(lambda: "Ctrl-C stops it" in output.read_text() or demo.poll() is not None, timeout=600)
        text = output.read_text()
        assert float(re.search(r"Best: trial \d+, with (\S+)", text)[1]) > 0.9
        pids = {process.pid for process in processes_of(home)}
        listening = [c.laddr.ip for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"]
        assert set(listening) == {"127.0.0.1"}

        client = LocalAirflow(home, REPOSITORY, int(re.search(r"Address: +http://127.0.0.1:(\d+)", text)[1]))
        client.password = re.search(r"Password: (\S+)", text)[1]
        client.log_in()
        client.trigger("quickstart")
        eventually(lambda: len(list(client.root.glob("*/*/trials"))) == 2, timeout=300)
    finally:
        os.killpg(demo.pid, signal.SIGINT)
        demo.wait()
    assert demo.returncode == 0
    eventually(lambda: not processes_of(home), timeout=10)
