"""An Airflow plugin for the tests. Tasks and parsers are forks, so each is spared the imports that its parent has done.

The demo's test goes without it, and so shows that a task imports what it needs by itself.
"""

import gc
import importlib
import sys

_MODULES = (
    "airflow.sdk.definitions.decorators",
    "nni_airflow.dag",
    "nni_airflow.decorator",
    "nni_airflow.engine.dispatch.dispatcher",
    "nni_airflow.engine.planning.planner",
    "nni_airflow.engine.planning.claiming",
    "nni_airflow.engine.summary",
    "nni_airflow.platforms.local.service",
    "nni_airflow.sensors.trigger",
)

if {"scheduler", "worker", "dag-processor"} & {*sys.argv}:
    from airflow.sdk import task

    from nni_airflow.config.sweep import Sweep
    from nni_airflow.platforms.base import runner_zip

    for name in _MODULES:
        importlib.import_module(name)
    assert task.sweep
    Sweep.model_validate({"objective": {"mode": "maximize"}, "champion": True, "stages": {"a": {}}})
    runner_zip()
    gc.freeze()
gc.set_threshold(50_000)
