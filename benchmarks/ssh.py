"""Empty trials a second on two slots over SSH on loopback, beside the local service."""

import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.common import no_secrets, plan, report, tuner_named, write_sweep
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.stored import records as r
from tools.local_sshd import LocalSshd

_ROUND_TRIP = 0.05
_TRIALS = 1000


def rate_with_logs(folder: Path, tuner: str, **keys: Any) -> float:
    """From the first trial's assignment until the last result and the last log are in the run's folder."""
    dispatcher = Dispatcher(plan(write_sweep(folder, _TRIALS, tuner=tuner_named(tuner), **keys)), no_secrets)
    times = []

    def note(record: r.Record) -> None:
        if isinstance(record, r.Assigned | r.Finished | r.Collected):
            times.append(time.monotonic())

    dispatcher.active.journal.subscribe(note)
    dispatcher.dispatch()
    assert dispatcher.state.searches["search"].ended == {"SUCCEEDED": _TRIALS}
    return _TRIALS / (times[-1] - times[0])


def main() -> bool:
    met = []
    with tempfile.TemporaryDirectory() as name, LocalSshd(Path(name, "host"), delay=_ROUND_TRIP / 2) as host:
        os.environ["AIRFLOW_HOME"] = name
        os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
        os.environ["AIRFLOW_CONN_NEAR"] = json.dumps(host.connection(host.direct_port))
        os.environ["AIRFLOW_CONN_FAR"] = json.dumps(host.connection())
        for tuner in ("Auto", "Random"):
            local = rate_with_logs(Path(name, tuner, "local"), tuner)
            print(f"{tuner}, local: {local:.1f}")
            for connection, link in (("near", "no delay"), ("far", "50 ms a round trip")):
                service = {"platform": "remote", "machineList": [{"connId": connection}]}
                rate = rate_with_logs(Path(name, tuner, connection), tuner, trainingService=service)
                met.append(report(f"  {link}: {rate:.1f}, {rate / local:.0%} of local, for 50%", rate >= local / 2))
        rate = rate_with_logs(Path(name, "files"), "Random", trainingService=service | {"channel": "file"})
        print(f"  {link}, with channel: file: {rate:.1f}, {rate / local:.0%} of local")
    return all(met)
