"""A small, real Airflow on loopback, for the demo and the tests."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import psutil

T = TypeVar("T")

_COMPONENTS = {
    "api-server": [],
    "dag-processor": [],
    "scheduler": ["--skip-serve-logs"],  # the log server would listen on all addresses
    "triggerer": ["--skip-serve-logs"],
}


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class LocalAirflow:
    """SQLite, the local executor and two worker slots. Everything that it stores is under `home`."""

    def __init__(
        self,
        home: Path,
        dags: Path,
        port: int,
        variables: dict[str, str] | None = None,
        prefix: str = "",
        python: str = sys.executable,
    ) -> None:
        self.home = home
        self.python = python
        self.root = home / "results"
        self.url = f"http://127.0.0.1:{port}{prefix}"
        self.password = secrets.token_urlsafe(9)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
            "PATH": os.pathsep.join([os.path.dirname(python), *os.get_exec_path()]),
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API__ENABLE_XCOM_DESERIALIZE_SUPPORT": "True",  # which Airflow 3.0 asks for
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
            "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "5",  # a new DAG file would take five minutes to show
            "AIRFLOW__NNI__ROOT": str(self.root),
            **(variables or {}),
        }

    def __enter__(self) -> Self:
        try:
            self.migrate()
            (self.home / "passwords.json").write_text(json.dumps(dict.fromkeys(self._users(), self.password)))
            for component in _COMPONENTS:
                self.start(component)
            self.log_in()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            _signal_group(process, signal.SIGTERM)
        for component in list(self.processes):
            self.stop(component)
        self._client.close()

    def migrate(self) -> None:
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        migration = self.cli("db", "migrate")
        if migration.returncode:
            raise RuntimeError(f"airflow db migrate failed:\n{migration.stdout}")

    def cli(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self.python, "-m", "airflow", *arguments]
        return subprocess.run(command, env=self.variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def start(self, component: str) -> None:
        self.launch(component, [self.python, "-m", "airflow", component, *_COMPONENTS[component]])

    def launch(self, component: str, command: list[str]) -> None:
        with (self.home / f"{component}.log").open("ab") as log:
            self.processes[component] = subprocess.Popen(
                command,
                env=self.variables,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def stop(self, component: str, how: int = signal.SIGTERM) -> None:
        """Its tasks and parsers lead process groups of their own, so they are found by session."""
        process = self.processes.pop(component)
        _signal_group(process, how)
        with suppress(subprocess.TimeoutExpired):
            process.wait(8)
        for pid in psutil.pids():
            with suppress(OSError):
                if os.getsid(pid) == process.pid:
                    os.kill(pid, signal.SIGKILL)
        process.wait()

    def api(self, method: str, path: str, **body: Any) -> Any:
        # On SQLite, two writes at once can block each other in Airflow's server, until one fails with nothing done.
        for _ in range(4):
            response = self._client.request(method, f"/api/v2/{path}", json=body or None)
            if response.status_code != httpx.codes.INTERNAL_SERVER_ERROR:
                break
        response.raise_for_status()
        return response.json() if response.content else None

    def wait_for(self, probe: Callable[[], T | None], what: str, timeout: float = 600) -> T:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            for component, process in self.processes.items():
                if process.poll() is not None:
                    raise RuntimeError(f"Airflow's {component} has exited. See {self.home / component}.log.")
            with suppress(httpx.HTTPError):
                if found := probe():
                    return found
            time.sleep(0.5)
        raise TimeoutError(f"Waited {timeout:g} seconds for {what}. See the logs in {self.home}.")

    def add_connection(self, name: str, as_json: str) -> None:
        fields = json.loads(as_json)
        self.api("POST", "connections", connection_id=name, **fields | {"extra": json.dumps(fields["extra"])})

    def unpause(self, dag_id: str) -> None:
        self.wait_for(lambda: self.api("PATCH", f"dags/{dag_id}", is_paused=False), f"the DAG {dag_id}")

    def trigger(self, dag_id: str, **fields: Any) -> str:
        """Returns the run's path in the API."""
        self.unpause(dag_id)
        run = self.api("POST", f"dags/{dag_id}/dagRuns", **{"logical_date": None, **fields})
        return f"dags/{dag_id}/dagRuns/{run['dag_run_id']}"

    def final_state(self, run: str) -> str:
        ends = {"success": "success", "failed": "failed"}
        return self.wait_for(lambda: ends.get(self.api("GET", run)["state"]), f"{run} to end")

    def xcom(self, run: str, task_id: str, map_index: int = -1, key: str = "return_value") -> Any:
        path = f"{run}/taskInstances/{task_id}/xcomEntries/{key}?map_index={map_index}&deserialize=true"
        return self.api("GET", path)["value"]

    def log(self, run: str, task_id: str, map_index: int = -1, level: str | None = None) -> str:
        """Of all tries, since a busy scheduler may count a new one while the first goes on to succeed."""
        task = f"{run}/taskInstances/{task_id}"
        tries = self.api("GET", task if map_index < 0 else f"{task}/{map_index}")["try_number"]
        logs = (self.api("GET", f"{task}/logs/{number + 1}?map_index={map_index}") for number in range(tries))
        return "\n".join(line["event"] for log in logs for line in log["content"] if level in (None, line.get("level")))

    def log_in(self) -> None:
        self._client.headers["Authorization"] = f"Bearer {self.token('admin')}"

    def token(self, user: str) -> str:
        login = {"username": user, "password": self.password}
        answer = self.wait_for(
            lambda: self._client.post("/auth/token", json=login).raise_for_status(), "the API server"
        )
        return str(answer.json()["access_token"])

    def _users(self) -> list[str]:
        users = self.variables.get("AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS", "admin:admin")
        return [user.partition(":")[0] for user in users.split(",")]


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
