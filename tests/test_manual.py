"""The manual says what the code does."""

import json
import re
import shutil
import sys

import pytest

from nni_airflow import load_champion
from tests.support import needs
from tests.support.hosts import bare_host
from tests.support.needs import REPOSITORY
from tools.local_airflow import LocalAirflow, free_port
from tools.manual.examples import outdated_pages
from tools.manual.reference import blocks


def test_the_examples_in_the_pages_are_those_that_run():
    assert not list(outdated_pages()), "Run make format."


def test_every_key_has_a_description():
    assert not [(name, key) for name, keys in blocks().items() for key in keys if not keys[key].get("description")]


@pytest.mark.slow
def test_the_tutorial_runs_with_its_first_sweep_on_another_machine(project, tmp_path):
    needs.server()
    for name in ("tutorial.py", "tutorial_nightly.py"):
        shutil.copy(REPOSITORY / "dags" / name, project.folder)
    (keyword,) = re.findall(r"training_service=.*", (REPOSITORY / "docs" / "tutorial.md").read_text(), re.M)
    first = project.folder / "tutorial.py"
    # In place of `requirements`, which has tests of its own, and would download scikit-learn.
    first.write_text(first.read_text().replace("trials=12,", f"trials=4, {keyword} python={sys.executable!r},"))
    with bare_host(tmp_path / "box") as host:
        variables = {"AIRFLOW__NNI__ROOT": str(project.root), "AIRFLOW_CONN_TRIAL_BOX": json.dumps(host.connection())}
        (airflow := LocalAirflow(tmp_path / "home", project.folder, free_port(), variables)).migrate()
        printed = ""
        for dag in ("tutorial", "tutorial_nightly", "tutorial_deploy"):
            result = airflow.cli("dags", "test", dag)
            assert result.returncode == 0, result.stdout[-5000:]
            printed += result.stdout
    assert "The winner has {" in printed
    assert "Deploying version 1: GradientBoostingRegressor" in printed
    assert load_champion("diabetes", project.root)["metric"] == "r2"
