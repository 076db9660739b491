"""Hyperparameter sweeps as Airflow DAGs, on environments that are started once and reused."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nni_airflow.dag import build_dag, build_dags, sweep

__version__ = "0.1.0"
__all__ = ["build_dag", "build_dags", "sweep"]


def __getattr__(name: str) -> Any:
    # Airflow imports providers before its own configuration is ready, and the CLI needs no Airflow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nni_airflow import dag

    return getattr(dag, name)
