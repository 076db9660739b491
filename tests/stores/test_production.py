"""Airflow as teams run it: Postgres, Celery, FAB, a URL prefix, a git bundle, and logs, XComs and results in stores."""

import json
import os
import shutil
import signal
import subprocess

import httpx
from playwright.sync_api import expect

from nni_airflow.transport import open_storage
from tests.support import needs
from tests.support.airflow import QUICKER
from tests.support.browser import browsing
from tools.celery_airflow import CeleryAirflow

SCRIPT = """
    assert os.environ["API_TOKEN"] == "of-the-first-commit"
    note("hosts", os.uname().nodename)
    number and wait_for("go")
    nni.report_final_result(parameters["x"])
"""
DAG_FILE = """
    from pathlib import Path
    from nni_airflow import build_dag
    dag = build_dag(Path(__file__).parent / "config.yml")
"""


class Production(CeleryAirflow):
    def __init__(self, home, repository, results, logs):
        git = {"repo_url": str(repository), "tracking_ref": "main", "refresh_interval": 2}
        bundle = {"name": "dags", "classpath": "airflow.providers.git.bundles.git.GitDagBundle", "kwargs": git}
        variables = {
            "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            "AIRFLOW__CORE__XCOM_BACKEND": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
            "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": (home / "xcoms").as_uri(),
            "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "0",
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle]),
            "AIRFLOW__LOGGING__REMOTE_LOGGING": "True",
            "AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER": logs.replace("minio@", ""),
            "AIRFLOW__LOGGING__REMOTE_LOG_CONN_ID": "minio",
            "AIRFLOW__NNI__ROOT": results,
            "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "30",
            "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "2",
            "TMPDIR": str(home),  # where bundles are checked out. Each worker has another.
        }
        super().__init__(home, repository, QUICKER | variables, prefix="/team/airflow")

    def migrate(self):
        super().migrate()
        for user, role in (("admin", "Admin"), ("viewer", "Viewer"), ("editor", "Op")):
            names = ["--username", user, "--firstname", user, "--lastname", "", "--email", f"{user}@example.com"]
            created = self.cli("users", "create", *names, "--role", role, f"--password={self.password}")
            assert created.returncode == 0, created.stdout


def commit(folder):
    for command in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message", "A change"]):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *command], cwd=folder, check=True, capture_output=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


def log_in(airflow, page, user):
    page.context.clear_cookies()
    page.goto(f"{airflow.url}/auth/login/")
    page.locator("#username").fill(user)
    page.locator("#password").fill(airflow.password)
    page.locator("#password").press("Enter")
    page.wait_for_url(f"{airflow.url}/")


def test_a_sweep_is_watched_and_steered_and_outlives_a_commit_a_worker_and_a_key(project, minio, tmp_path):
    needs.program(".peers/postgres/bin/postgres")
    project.root, logs = minio.new_root(), minio.new_root().removesuffix("/the root")
    project.write(SCRIPT, maxTrialNumber=2, env={"API_TOKEN": "of-the-first-commit"}, airflow={"trialTasks": 0})
    project.add("dag.py", "# An Airflow DAG" + DAG_FILE.replace("\n    ", "\n"))
    commit(project.folder)
    with Production(tmp_path / "home", project.folder, project.root, logs) as airflow:
        airflow.add_connection("minio", os.environ["AIRFLOW_CONN_MINIO"])
        airflow.start_worker("worker-1")
        airflow.start_worker("worker-2")
        run = airflow.trigger("test", dag_run_id="one")
        worker = airflow.wait_for(lambda: project.notes("hosts")[1:], "the second trial")[0]

        with browsing() as page:
            log_in(airflow, page, "viewer")  # whose role may not read Plugins, and so has no tabs
            page.goto(f"{airflow.url}/dags/test/runs/one/tasks/plan/details")
            page.goto(page.get_by_role("link", name="Sweep").get_attribute("href"))
            expect(page.get_by_text("1 of 2")).to_be_visible()
            expect(page.get_by_role("button", name="Add a trial")).to_have_count(0)
            log_in(airflow, page, "editor")
            page.goto(f"{airflow.url}/dags/test/runs/one/plugin/sweep")
            tab = page.frame_locator("iframe")
            tab.get_by_role("button", name="Add a trial").click()
            tab.locator("dialog.narrow").get_by_label("x").fill("100")
            tab.locator("dialog.narrow").get_by_label("x").press("Enter")
            expect(tab.get_by_text("1 of 3")).to_be_visible()

        project.write("1 / 0", env={"API_TOKEN": "of-the-second-commit"})
        version = commit(project.folder)
        airflow.stop(worker, signal.SIGKILL)
        shutil.rmtree(airflow.home / worker)
        airflow.wait_for(lambda: airflow.api("GET", "dags/test")["bundle_version"] == version, "the new commit")
        project.signal("go")
        assert airflow.final_state(run) == "success"
        assert [(trial["state"], trial["attempts"]) for trial in project.trials()] == [
            ("SUCCEEDED", attempts) for attempts in (1, 2, 1)
        ]
        assert project.trials()[2]["value"] == 100
        assert set(project.notes("hosts")) == {"worker-1", "worker-2"}
        assert airflow.xcom(run, "plan", key="nni_run").startswith("file://")

        airflow.wait_for(lambda: open_storage(logs).files("dag_id=test/run_id=one/task_id=result"), "an upload")
        shutil.rmtree(airflow.home / "logs")
        assert "Best: trial 2" in airflow.log(run, "result")

        with minio.with_a_new_key() as connection:
            airflow.api("DELETE", "connections/minio")
            airflow.add_connection("minio", json.dumps(connection))
            login = {"Authorization": f"Bearer {airflow.token('viewer')}"}
            history = httpx.get(
                f"{airflow.url}/nni/dags/test/api/history?sweep=plan", headers=login, trust_env=False, timeout=120
            )
            assert len(history.raise_for_status().json()["runs"]) == 1
