"""Installed outside the checkout, the package runs a sweep and is an Airflow provider."""

import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import REPOSITORY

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
    left_out = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(REPOSITORY, clone, ignore=left_out)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "All", cwd=clone)
    return clone


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_sweep(project, clone, tmp_path, source):
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, clone)  # by way of an sdist
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    shutil.rmtree(clone)
    # Lends it our dependencies. A plain path runs no other .pth file, so the editable install stays unseen.
    packages = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])

    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"nni_airflow", "dependencies.pth"}
    assert project.write().run(program=[python.with_name("nni-airflow")])["trials"]["SUCCEEDED"] == 3
    run(python, "-c", PROBE, project.file, cwd=tmp_path)
