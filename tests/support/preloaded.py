import gc
import importlib

from nni_airflow.cli.main import configure_airflow
from nni_airflow.config.sweep import Sweep
from nni_airflow.platforms.base import runner_zip
from nni_airflow.platforms.catalogue import _service_class, available_platforms

configure_airflow()
for name in ("settings", "transport.ssh", "environments.kubernetes.api", "hooks.openpai", "search.samplers"):
    importlib.import_module(f"nni_airflow.{name}")
importlib.import_module("nni_airflow.algorithms.guide")
Sweep.model_validate({"objective": {"mode": "maximize"}, "champion": True, "stages": {"a": {}}})
available_platforms(), _service_class("local"), runner_zip()
gc.freeze()
