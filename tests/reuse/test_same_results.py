"""`trialReuse` changes speed, and nothing else: each script in scripts.yml gives the right results in every mode."""

import gzip
import os
import re
import sqlite3
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from nni_airflow.runner.host import Host
from nni_airflow.runner.jobs.job import Job
from nni_airflow.runner.jobs.log import Masker
from nni_airflow.runner.jobs.reuse import Interpreters
from nni_airflow.runner.messages import TRIAL_LOG, TRIAL_OUTPUT, Metrics, Settings, Start
from nni_airflow.runner.preparation import install_standin
from tests.support.workspaces import workspace_of

CASES = yaml.safe_load(Path(__file__).with_name("scripts.yml").read_text())
FIRST_LINE = "import nni; x = nni.get_next_parameter()['x']; report = nni.report_final_result\n"
PYTHON = os.environ.get("TRIAL_PYTHON", sys.executable)  # to try the scripts on another version


class NotingInterpreters(Interpreters):
    def __init__(self):
        self.said, self.used = [], set()
        super().__init__(f"reuse-{os.getpid()}", lambda advice: self.said.append(advice.text))

    def give_back(self, interpreter, *arguments, **options):
        self.used.add(interpreter)
        super().give_back(interpreter, *arguments, **options)


@pytest.fixture(scope="session")
def variables(tmp_path_factory):
    inherited = {name: os.environ[name] for name in ("PATH", "OMP_NUM_THREADS")}
    return install_standin({**inherited, "PYTHONUNBUFFERED": "1"}, tmp_path_factory.mktemp("standin"))


def content(path):
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes()).decode()
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return "".join(archive.read(name).decode() for name in archive.namelist())
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            return str(database.execute("select * from runs").fetchall())
    return path.read_text()


def run(case, mode, folder, variables):
    """Returns what a user sees of each trial, and the interpreters."""
    code, site, events = folder / "code", folder / mode, []
    path = f"{variables['PYTHONPATH']}:{folder / 'site-packages'}"
    variables = {
        **variables,
        "PYTHONPATH": path,
        "SHARED": str(site),
        "RUNNER": str(os.getpid()),
        **case.get("env", {}),
    }
    interpreters = NotingInterpreters()
    settings = Settings(f"reuse-{os.getpid()}", "test", "code", {}, None, orphan_timeout=60, grace_period=5)
    workspace = workspace_of(code, folder / "environment", settings)
    host = Host(
        settings, site, workspace, site / "scratch", variables, Masker([]), events.append, 0, None, interpreters
    )
    seen = {"scores": [], "codes": [], "logs": [], "files": []}
    try:
        for x in range(1, len(case.get("scores") or case["logs"]) + 1):
            command = {host.role: [f"{PYTHON} {case.get('command', 'train.py')}"]}
            job = Job(Start(f"job-{x}", x, str(x), command, {"x": x}, timeout=120, reuse=mode), host)
            seen["codes"].append(job.run().exit_code)
            finals = [event.values[-1] for event in events if isinstance(event, Metrics) and event.job == f"job-{x}"]
            seen["scores"].append(finals[-1] if finals else None)
            seen["logs"].append((site / str(x) / TRIAL_LOG).read_text())
            files = (file for file in (site / str(x) / TRIAL_OUTPUT).rglob("[!.]*") if file.is_file())
            seen["files"].append({file.name: content(file) for file in files})
    finally:
        interpreters.close()
        workspace.remove()
    return seen, interpreters


@pytest.mark.parametrize("name", CASES)
def test_a_script_gives_the_same_right_results_in_every_mode(name, tmp_path, variables):
    case = CASES[name]
    files = {f"code/{file}": text for file, text in case.get("modules", {}).items()}
    files |= {f"site-packages/{file}": text for file, text in case.get("installed", {}).items()}
    for file, text in {"code/train.py": FIRST_LINE + case["script"], **files}.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text)

    right, _ = run(case, "environment", tmp_path, variables)
    count = len(right["codes"])
    for log, wanted in zip(right["logs"], case.get("logs", [""] * count), strict=True):
        assert re.fullmatch(".*".join(map(re.escape, wanted.split("..."))), log, re.S), log
    for key, usual in {"scores": None, "codes": 0, "files": {}}.items():
        assert right[key] == case.get(key, [usual] * count)

    for mode in ("imports", "process"):
        seen, interpreters = run(case, mode, tmp_path, variables)
        assert (mode, seen) == (mode, right)
        said, words = "\n".join(interpreters.said), case.get(mode, "")
        assert words in said if words else not said, said
        if not re.search("replaced|cannot apply", said):
            assert len(interpreters.used) == 1 + (mode == "process") * sum(map(bool, right["codes"][:-1]))
        if "loads" in case and mode == "process":
            assert (tmp_path / mode / "loads").read_text() == case["loads"]
