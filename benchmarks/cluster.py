"""100 one-second trials on two Pods that take four seconds to start, with and without reuse."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.common import plan, report, write_sweep
from benchmarks.throughput import rate_of
from tools.cluster.cluster import LocalCluster, Tenant

_TRIAL = "sleep 1 && python trial.py"


def main() -> bool:
    with tempfile.TemporaryDirectory() as name, LocalCluster(Path(name, "cluster")) as cluster:
        tenant, share = Tenant(cluster), Path(name, "share")
        share.mkdir()
        tenant.add_claim("share", share)
        cluster.node.start_delay = 4
        os.environ["AIRFLOW_HOME"], os.environ["AIRFLOW_CONN_CLUSTER"] = name, tenant.connection
        os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
        import nni_airflow.platforms.kubernetes.api  # noqa: F401  (so that no variant pays for importing Airflow)

        mounted = {"storage": {"storageType": "pvc", "claimName": "share", "localMountPoint": str(share)}}
        variants: dict[str, dict[str, Any]] = {
            "reuse": mounted,
            "reuse, through the API": {},
            "reuseMode: false": mounted | {"reuseMode": False},
        }
        seconds = []
        for number, (label, keys) in enumerate(variants.items()):
            service = {"platform": "kubernetes", "connId": "cluster", "dockerImage": "python", **keys}
            run = plan(write_sweep(Path(name, str(number)), 100, trainingService=service, trialCommand=_TRIAL))
            began = time.monotonic()
            rate_of(run)
            seconds.append(time.monotonic() - began)
            print(f"{label:24}{seconds[-1]:6.1f} s", flush=True)
    return report(
        f"Reuse is {seconds[-1] / seconds[0]:.1f} times as fast; the target is 4", seconds[-1] >= 4 * seconds[0]
    )
