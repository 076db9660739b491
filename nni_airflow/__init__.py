"""Hyperparameter sweeps as Airflow DAGs, on environments that are started once and reused."""

import importlib
from typing import TYPE_CHECKING, Any

from nni_airflow.errors import InputError, SweepError

if TYPE_CHECKING:
    from nni_airflow.dag import build_dag, build_dags, sweep
    from nni_airflow.results import load_champion, load_items, load_output, load_study, load_trials

__version__ = "1.0.0"
__all__ = [
    "InputError",
    "SweepError",
    "build_dag",
    "build_dags",
    "load_champion",
    "load_items",
    "load_output",
    "load_study",
    "load_trials",
    "sweep",
]


def __getattr__(name: str) -> Any:
    # Airflow imports providers before its own configuration is ready, and the CLI needs no Airflow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{'results' if name.startswith('load_') else 'dag'}"), name)
