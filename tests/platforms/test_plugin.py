"""The example platform, built and installed as a package of its own."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from nni_airflow import load_trials
from tests.support import needs

EXAMPLE = needs.REPOSITORY / "docs" / "example-platform"

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("plugin")]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variables under which Python finds it."""
    needs.program("tsp"), needs.server()  # a package index, for setuptools
    source, target = (
        shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("plugin") / "source"),
        tmp_path_factory.mktemp("site"),
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, source], check=True
    )
    return {"PYTHONPATH": str(target), "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


@pytest.fixture
def queue(tmp_path):
    (folder := tmp_path / "queue").mkdir(mode=0o700)
    yield folder
    subprocess.run(["tsp", "-K"], cwd=folder, env=os.environ | {"TS_SOCKET": "socket"}, capture_output=True)


def test_it_is_short_and_uses_only_public_names():
    source = (EXAMPLE / "nni_airflow_spooler.py").read_text()
    assert len(source.splitlines()) < 150
    assert set(re.findall(r"^from (nni_airflow\S*)", source, re.M)) == {"nni_airflow.platforms.sdk"}
    assert set(re.findall(r"self\.(_\w+)", source)) == set(re.findall(r"def (_\w+)", source))


def test_it_passes_the_contract_tests(installed, tmp_path):
    shutil.copy(EXAMPLE / "test_spooler.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "--quiet", "--basetemp", tmp_path / "tmp"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | installed, capture_output=True, text=True)
    assert (done.returncode, "12 passed" in done.stdout) == (0, True), done.stdout


def test_the_commands_know_its_keys_and_its_results_can_be_read_without_it(project, installed, queue):
    block = {"platform": "spooler", "folder": str(queue)}
    project.write(trainingService=block)
    assert "platform 'spooler' is not known" in project.refusal(command="validate")

    project.variables = installed
    project.write(trainingService=block | {"slotsPerTrail": 1})
    assert "slotsPerTrial" in project.refusal(command="validate")
    project.write(trainingService=block, trialConcurrency=2)  # the queue has one slot, so one job waits to the end
    assert project.cli("--json", command="validate").json()["trainingService"]["slotsPerTrial"] == 1
    assert yaml.safe_load(project.cli(command="render").output())["command"][:2] == ["tsp", "-L"]
    schema = subprocess.check_output([sys.executable, "-m", "nni_airflow", "schema"], env=os.environ | installed)
    assert "slotsPerTrial" in json.loads(schema)["$defs"]["SpoolerBlock"]["properties"]
    assert "reachable and writable" in project.cli(command="doctor", run_id=None).output()

    summary = project.run()
    assert (summary["trials"]["SUCCEEDED"], os.path.isdir(queue / "nni"), os.listdir(queue / "nni")) == (3, True, [])
    assert [trial["state"] for trial in load_trials(summary)] == ["SUCCEEDED"] * 3
