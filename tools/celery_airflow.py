"""Airflow on Postgres and the Celery executor, on loopback, with two workers that stand for two machines."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.local_airflow import LocalAirflow, free_port

PROGRAMS = Path(__file__).resolve().parents[1] / ".peers" / "postgres" / "bin"
_AS_ANOTHER_MACHINE = 'hostname "$0" && exec "$@"'


class CeleryAirflow(LocalAirflow):
    """Each worker has two slots, and its own host name, processes and temporary folder."""

    def __init__(self, home: Path, dags: Path, variables: dict[str, str], prefix: str = "") -> None:
        self._database_port = free_port()
        database = f"postgresql+psycopg2://airflow@127.0.0.1:{self._database_port}/postgres"
        variables = variables | {
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database,
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__CORE__PARALLELISM": "4",
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CELERY__BROKER_URL": f"sqla+{database}",
            "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
            "C_FORCE_ROOT": "true",
        }
        super().__init__(home, dags, free_port(), variables, prefix)
        self._data = Path(tempfile.mkdtemp(prefix="postgres-"))

    def migrate(self) -> None:
        # Postgres refuses root, so it is shown another user, in a namespace.
        nobody = ["unshare", "--user", f"--map-user={pwd.getpwnam('nobody').pw_uid}"] * (not os.getuid())
        options = ["-D", str(self._data)]
        subprocess.run(
            [*nobody, PROGRAMS / "initdb", *options, "-NU", "airflow", "-E", "UTF8"], capture_output=True, check=True
        )
        self.home.mkdir(parents=True, exist_ok=True)
        where = ["-h", "127.0.0.1", "-p", str(self._database_port)]
        self.launch("postgres", [*nobody, str(PROGRAMS / "postgres"), *options, *where, "-F", "-k", ""])
        self.wait_for(lambda: not subprocess.call([PROGRAMS / "pg_isready", "-q", *where]), "Postgres")
        super().migrate()

    def start_worker(self, name: str) -> None:
        (scratch := self.home / name).mkdir()
        alone = ["unshare", "--map-root-user", "--uts", "--pid", "--mount-proc", "--kill-child"]
        worker = [sys.executable, "-m", "airflow", "celery", "worker", "--concurrency", "2", "--skip-serve-logs"]
        options = ["--without-gossip", "--without-mingle", "--pid", str(scratch / "pid")]
        self.launch(
            name, [*alone, "sh", "-c", _AS_ANOTHER_MACHINE, name, "env", f"TMPDIR={scratch}", *worker, *options]
        )

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        shutil.rmtree(self._data, ignore_errors=True)
