"""Runs a workload on Ray Tune, with two reused actors. Prints each trial's start and end, in seconds."""

import json
import os
import sys
import tempfile
import time
from typing import Any

import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from benchmarks import workloads

name, count, tuner = sys.argv[1], int(sys.argv[2]), sys.argv[3]


def trial(config: dict[str, float]) -> dict[str, Any]:
    started = time.time()
    return {"score": getattr(workloads, name)(config["x"]), "started": started, "ended": time.time()}


os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": os.getcwd()}
ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
search = OptunaSearch(metric="score", mode="max") if tuner == "TPE" else None
with tempfile.TemporaryDirectory() as folder:
    results = tune.Tuner(
        trial,
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(num_samples=count, reuse_actors=True, search_alg=search),
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()
    spans = [(result.metrics["started"], result.metrics["ended"]) for result in results]
ray.shutdown()
print(json.dumps(spans))
