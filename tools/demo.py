"""`make demo`: starts Airflow on loopback, runs the quick start, and serves until Ctrl-C."""

import argparse
import signal
import time
from contextlib import suppress
from pathlib import Path

from nni_airflow.config.sweep import STAGE
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.reading.wording import headline
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.plan import PLAN
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.summary import summary_lines
from nni_airflow.transport.storage import Folder
from tools.local_airflow import LocalAirflow, free_port

PROJECT = Path(__file__).resolve().parent.parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, default=PROJECT / ".demo")
    parser.add_argument("--port", type=int, default=8080, help="another is taken if it is in use")
    options = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _stop)
    airflow = LocalAirflow(options.home.resolve(), PROJECT / "dags", free_port(options.port))
    print("Starting Airflow. This takes up to a minute.", flush=True)
    try:
        with suppress(KeyboardInterrupt), airflow:
            if not _run_quickstart(airflow):
                return 1
            print(f"All trials: .venv/bin/nni-airflow trials dags/quickstart/config.yml --root {airflow.root}")
            print(f"\nAirflow is still up, with more examples to trigger. Your own DAGs go in {PROJECT / 'dags'}.")
            print("Ctrl-C stops it.", flush=True)
            signal.pause()
    finally:
        # Runners are made to outlive Airflow, for a restart to adopt them. Here nothing should.
        for plan in airflow.root.glob(f"*/*/{PLAN}"):
            release(Run.open(str(plan.parent)), "The demo was stopped.")
    print("Airflow and all trials are stopped.")
    return 0


def _run_quickstart(airflow: LocalAirflow) -> bool:
    print(f"\n  Address:  {airflow.url}\n  Username: admin\n  Password: {airflow.password}\n", flush=True)
    run = airflow.trigger("quickstart")
    page = f"{airflow.url}/{run.replace('dagRuns', 'runs')}"
    print(f"Tuning a support vector machine. Watch the trials at\n  {page}/tasks/search.trial/mapped\n", flush=True)
    _show_progress(airflow, run)
    if airflow.final_state(run) != "success":
        print(f"The quick start failed. The tasks' logs are in {airflow.home / 'logs'}.")
        return False
    print(*summary_lines(airflow.xcom(run, "result")), sep="\n")
    return True


def _show_progress(airflow: LocalAirflow, run: str) -> None:
    folder, shown = airflow.root / "quickstart" / run.rpartition("/")[2], set()
    while airflow.api("GET", run)["state"] not in ("success", "failed"):
        for trial in Journal(Folder(folder)).refresh().searches[STAGE].trials:
            if trial.result and trial.number not in shown:
                shown.add(trial.number)
                print(headline(trial), flush=True)
        time.sleep(1)


def _stop(*_: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # make passes the signal on too, and must not cut the clean-up short
    raise KeyboardInterrupt


if __name__ == "__main__":
    raise SystemExit(main())
