"""What it costs when nothing runs: an idle runner beside an idle Python, and a DAG's parse beside Airflow's import."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import REPOSITORY, no_secrets, plan, report, write_sweep
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.runner.system.current import owned_by

_IDLE_SECONDS = 20
_PARSE = """
import json, runpy, sys, time
began = time.perf_counter()
from airflow.sdk import DAG, BaseOperator
with DAG("any"):
    BaseOperator(task_id="any")
imported = time.perf_counter()
runpy.run_path(sys.argv[1])
print(json.dumps([imported - began, time.perf_counter() - imported]))
"""


def idle_runner(folder: Path) -> bool:
    run = plan(write_sweep(folder, 1))
    environment = provision(run, Services(run)["local"], no_secrets).environment
    bare = psutil.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    try:
        time.sleep(2)
        processes = list(map(psutil.Process, owned_by(environment)))
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(_IDLE_SECONDS)
        share = (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / _IDLE_SECONDS
        # The supervisor and the runner are one fork apart, so what they share is counted once.
        smaller, larger = sorted((process.memory_full_info() for process in processes), key=lambda info: info.rss)
        megabytes = (larger.rss + smaller.uss) / 2**20
        ratio = megabytes / (bare.memory_info().rss / 2**20)
    finally:
        bare.communicate(b"\n")
        release(run, "The benchmark is over.")
    text = f"An idle runner: {share:.2%} of a core, {megabytes:.0f} MB ({ratio:.1f} times a bare Python)"
    return report(f"{text}; the targets are 1% and 30 MB", share < 0.01 and megabytes < 30)


def parsing(folder: Path) -> bool:
    command = [sys.executable, "-c", _PARSE, str(REPOSITORY / "dags" / "quickstart.py")]
    variables = os.environ | {"AIRFLOW_HOME": str(folder)}
    samples = [json.loads(subprocess.check_output(command, env=variables).splitlines()[-1]) for _ in range(9)]
    airflow, ours = (statistics.median(column) for column in zip(*samples, strict=True))
    text = f"Parsing the quick start: {ours * 1000:.0f} ms, {ours / airflow:.0%} of Airflow's own {airflow:.2f} s"
    return report(f"{text}; the target is 100 ms", ours < 0.1)


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return idle_runner(Path(folder, "idle")) & parsing(Path(folder, "airflow"))
