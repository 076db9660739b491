import gc
import importlib

from nni_airflow.cli.main import configure_airflow
from nni_airflow.config.sweep import Sweep
from nni_airflow.platforms.base import runner_zip

configure_airflow()
for name in (
    "settings",
    "platforms.remote.ssh",
    "platforms.kubernetes.api",
    "platforms.local.service",
    "hooks.openpai",
    "algorithms.studies",
):
    importlib.import_module(f"nni_airflow.{name}")
importlib.import_module("nni_airflow.algorithms.auto_declared")
Sweep.model_validate({"objective": {"mode": "maximize"}, "champion": True, "stages": {"a": {}}})
runner_zip()
gc.freeze()
