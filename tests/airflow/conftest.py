import shutil

import pytest

from nni_airflow import compat
from tests.airflow.mailbox import Mailbox
from tests.airflow.sweeps import write_dags
from tests.support import needs
from tests.support.airflow import QUICKER
from tests.support.browser import browsing
from tests.support.needs import REPOSITORY
from tools.local_airflow import LocalAirflow, free_port


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A DAG folder with the examples and the tests' own sweeps, by DAG id."""
    home = tmp_path_factory.mktemp("airflow")
    shutil.copytree(REPOSITORY / "dags", home / "dags")
    projects = write_dags(home)
    yield home, projects
    for project in projects.values():
        project.clean_up()


@pytest.fixture(scope="session")
def projects(site):
    return site[1]


@pytest.fixture(scope="session")
def mailbox(site):
    with Mailbox(site[0]) as mailbox:
        yield mailbox


@pytest.fixture(scope="session")
def airflow(site, mailbox):
    """A real scheduler, API server, DAG processor and triggerer, with two worker slots."""
    needs.server()
    quicker = QUICKER | {
        "AIRFLOW__NNI__DEFER_AFTER": "3",
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
        "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "3600",
        "AIRFLOW__SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "3",
    }
    users = {
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.airflow.auth_manager.AuthManager",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,viewer:viewer,outsider:user,logless:viewer",
        "PYTHONPATH": str(REPOSITORY),
    }
    variables = quicker | users | mailbox.variables
    with LocalAirflow(site[0], site[0] / "dags", free_port(), variables, prefix="/team/airflow") as airflow:
        yield airflow


@pytest.fixture
def page(airflow):
    with browsing(permissions=["clipboard-read", "clipboard-write"]) as page:
        page.context.add_cookies([{"name": "_token", "value": airflow.token("admin"), "url": f"{airflow.url}/"}])
        if not compat.has_login_cookie():  # the UI moves the token from that cookie to the browser's storage
            page.goto(airflow.url)
            page.wait_for_function("localStorage.token")
        yield page
