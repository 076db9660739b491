import gc
import importlib

from nni_airflow.cli.main import configure_airflow

configure_airflow()
for name in ("settings", "transport.ssh", "environments.kubernetes.api", "hooks.openpai", "search.samplers"):
    importlib.import_module(f"nni_airflow.{name}")
gc.freeze()
