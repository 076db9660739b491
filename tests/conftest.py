import gc
import logging
import os
import signal
import site
import subprocess
import sys
import venv

import pytest
from hypothesis import settings

from tests.support import needs
from tests.support.hosts import bare_host
from tests.support.project import Project

logging.getLogger("httpx").setLevel(logging.WARNING)
os.environ["OMP_NUM_THREADS"] = "1"  # on busy cores, a BLAS's spinning threads slow everything
gc.set_threshold(50_000)  # with Airflow imported, each full collection is slow
pytest_plugins = ["tests.support.clusters"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_airflow_home(tmp_path_factory):
    """Importing Airflow writes to its home, which must not be the developer's."""
    for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
        del os.environ[name]
    os.environ["AIRFLOW_HOME"] = str(tmp_path_factory.mktemp("airflow-home"))


@pytest.fixture(scope="session", autouse=True)
def _python_that_starts_quickly(tmp_path_factory):
    """For trials. It has our dependencies, but not the editable install, which is half of a start."""
    venv.create(folder := tmp_path_factory.mktemp("python"), symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    os.environ["PATH"] = os.pathsep.join([str(folder / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "my prøject", tmp_path / "the results", tmp_path / "notes")
    yield project
    project.clean_up()


@pytest.fixture
def host(tmp_path):
    with bare_host(tmp_path / "host") as host:
        yield host


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = needs.REPOSITORY / "tests" / "support" / "nvml.c"
    subprocess.run([needs.program("gcc"), "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


@pytest.fixture
def set_gpus(project, nvml_library, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    project.variables = {
        "LD_LIBRARY_PATH": str(nvml_library),
        "FAKE_NVML": str(tmp_path / "gpus"),
        "NNI_AIRFLOW_GPU_LOCKS": str(tmp_path),
    }

    def set_gpus(*lines):
        (tmp_path / "draft").write_text("\n".join(lines))
        (tmp_path / "draft").replace(tmp_path / "gpus")

    return set_gpus


def pytest_configure():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, all that the tests start would ignore it


def group_of(item):
    mark = item.get_closest_marker("xdist_group")
    return mark and mark.args[0]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The long runs of tests that share a server begin first, so that no core is idle at the end."""
    groups = ["airflow", "cluster", "slurm", "celery", "demo", "wine", "plugin", "packaging", None]
    items.sort(key=lambda item: groups.index(group_of(item)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    """A group's last test is run as if it were the last of all, which stops the servers. An idle one keeps polling."""
    if nextitem and group_of(item) not in (None, group_of(nextitem)):
        return item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    return None
