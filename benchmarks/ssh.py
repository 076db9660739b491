"""Empty trials a second on two slots over SSH on loopback, beside the local service."""

import json
import os
import tempfile
from pathlib import Path

from benchmarks.common import plan, report, write_sweep
from benchmarks.throughput import rate_of
from tools.local_sshd import LocalSshd

_ROUND_TRIP = 0.05


def main() -> bool:
    with tempfile.TemporaryDirectory() as name, LocalSshd(Path(name, "host"), delay=_ROUND_TRIP / 2) as host:
        os.environ["AIRFLOW_HOME"] = name
        os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
        os.environ["AIRFLOW_CONN_NEAR"] = json.dumps(host.connection(host.direct_port))
        os.environ["AIRFLOW_CONN_FAR"] = json.dumps(host.connection())
        local = rate_of(plan(write_sweep(Path(name, "local"), 500)))
        print(f"{'local':36}{local:6.1f}")
        shares = []
        for connection, link, trials in (("near", "no delay", 500), ("far", "50 ms a round trip", 60)):
            for channel in ("file", "websocket"):
                service = {"platform": "remote", "channel": channel, "machineList": [{"connId": connection}]}
                rate = rate_of(plan(write_sweep(Path(name, connection, channel), trials, trainingService=service)))
                print(f"{f'SSH, {channel}, {link}':36}{rate:6.1f}  {rate / local:4.0%} of local", flush=True)
                shares += [rate / local] if connection == "near" else []
    return report(f"Without delay, at least {min(shares):.0%} of local; the target is 50%", min(shares) >= 0.5)
