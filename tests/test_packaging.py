"""Installed outside the checkout, the package runs a sweep and is an Airflow provider."""

import configparser
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.needs import REPOSITORY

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


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    clone = tmp_path / "clone"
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


@pytest.mark.xdist_group("packaging")
def test_a_wheel_and_a_git_url_install_the_same_and_that_runs_a_sweep(project, clone, tmp_path):
    needs.server()  # a package index
    run(sys.executable, "-m", "build", "--outdir", tmp_path, clone)  # by way of an sdist
    python, packages = install(*tmp_path.glob("*.whl"), tmp_path / "venv")
    assert contents(packages) == contents(install(f"git+{clone.as_uri()}", tmp_path / "from-git")[1])
    shutil.rmtree(clone)
    # Lends it our dependencies. A plain path runs no other .pth file, so the editable install stays unseen.
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])

    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"nni_airflow", "dependencies.pth"}
    assert project.write().run(program=[python.with_name("nni-airflow")])["trials"]["SUCCEEDED"] == 3
    run(python, "-c", PROBE, project.file, cwd=tmp_path)


def test_every_package_is_listed_for_the_wheel():
    (settings := configparser.ConfigParser()).read(REPOSITORY / "setup.cfg")
    folders = (path.parent.relative_to(REPOSITORY) for path in (REPOSITORY / "nni_airflow").rglob("*.py"))
    assert {".".join(folder.parts) for folder in folders} <= set(settings["options"]["packages"].split())
