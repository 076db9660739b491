"""Installed outside the checkout, the package runs sweeps, is an Airflow provider and serves its tabs."""

import configparser
import json
import shutil
import site
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.support import needs
from tests.support.browser import browsing
from tests.support.hosts import bare_host
from tests.support.needs import REPOSITORY
from tests.support.release import check_out
from tools.local_airflow import LocalAirflow, free_port

OF_ONE_INSTALLATION = ("RECORD", "direct_url.json")
PROBE = """
import sys
from airflow.providers_manager import ProvidersManager
from nni_airflow import build_dag, operators, sensors
assert "nni-airflow" in ProvidersManager().providers
assert operators.__file__.startswith(sys.prefix) and sensors.__file__.startswith(sys.prefix)
assert "dispatch" in build_dag(sys.argv[1]).task_ids
"""


def run(*command, **options):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def make_repository(clone):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    left_out = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "node_modules")
    shutil.copytree(REPOSITORY, clone, ignore=left_out)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "All", cwd=clone)
    return clone


def install(requirement, venv):
    """Returns its Python, and its site-packages."""
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    return python, Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())


def contents(packages):
    files = (path for path in packages.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(packages): path.read_bytes() for path in files if path.name not in OF_ONE_INSTALLATION}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The Python that has the wheel. An sdist and a git URL have installed the same files."""
    needs.server()  # a package index
    folder = tmp_path_factory.mktemp("installed")
    clone = make_repository(folder / "clone")
    run(sys.executable, "-m", "build", "--outdir", folder, clone)
    python, packages = install(*folder.glob("*.whl"), folder / "venv")
    for name, requirement in {"sdist": next(folder.glob("*.tar.gz")), "git": f"git+{clone.as_uri()}"}.items():
        assert contents(packages) == contents(install(requirement, folder / name)[1])
    shutil.rmtree(clone)
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"nni_airflow"}
    # Lends it our dependencies. A plain path runs no other .pth file, so the editable install stays unseen.
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    return python


@pytest.mark.xdist_group("packaging")
def test_it_runs_a_sweep_and_is_a_provider(project, installed, tmp_path):
    assert project.write().run(program=[installed.with_name("nni-airflow")])["trials"]["SUCCEEDED"] == 3
    run(installed, "-c", PROBE, project.file, cwd=tmp_path)


@pytest.mark.xdist_group("packaging")
def test_it_runs_the_last_releases_examples_and_serves_their_tabs(installed, tmp_path):
    """These three have been edited since. The others are today's examples, which have tests of their own."""
    dags = check_out("dags", tmp_path)
    names = {"nightly", "ssh_pool", "tune_function"}
    (dags / ".airflowignore").write_text("\n".join(file.name for file in dags.glob("*.py") if file.stem not in names))

    with bare_host(tmp_path / "box") as host:
        variables = {"AIRFLOW_CONN_TRIAL_BOX": json.dumps(host.connection())}
        with LocalAirflow(tmp_path / "home", dags, free_port(), variables, python=str(installed)) as airflow:
            airflow.unpause("nightly_deploy")
            budgets = {
                "nightly": "maxTrialNumber",
                "ssh_pool": "maxTrialNumber",
                "tune_function": "train_maxTrialNumber",
            }
            runs = {name: airflow.trigger(name, conf={budgets[name]: 2}) for name in sorted(names)}
            assert {name: airflow.final_state(run) for name, run in runs.items()} == dict.fromkeys(names, "success")
            (deployment,) = airflow.wait_for(
                lambda: airflow.api("GET", "dags/nightly_deploy/dagRuns")["dag_runs"], "the deployment"
            )
            assert airflow.final_state(f"dags/nightly_deploy/dagRuns/{deployment['dag_run_id']}") == "success"

            with browsing() as page:
                page.context.add_cookies([{"name": "_token", "value": airflow.token("admin"), "url": airflow.url}])
                run_id = quote(runs["nightly"].rpartition("/")[2])
                page.goto(f"{airflow.url}/nni/dags/nightly/sweep?run={run_id}")
                expect(page.get_by_role("region", name="Trials").get_by_role("status")).to_have_text("1 to 2 of 2")
                expect(page.locator("canvas").first).to_be_attached()
                page.goto(f"{airflow.url}/nni/dags/nightly/history")
                expect(page.get_by_role("button", name="version 1, promoted")).to_be_visible()


def test_every_package_is_listed_for_the_wheel():
    (settings := configparser.ConfigParser()).read(REPOSITORY / "setup.cfg")
    folders = (path.parent.relative_to(REPOSITORY) for path in (REPOSITORY / "nni_airflow").rglob("*.py"))
    assert {".".join(folder.parts) for folder in folders} <= set(settings["options"]["packages"].split())
