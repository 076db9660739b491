"""An Airflow DAG that recurs: it retunes a linear model every night, and stops poor trials early."""

from pathlib import Path

from nni_airflow import build_dag

dag = build_dag(Path(__file__).parent / "nightly" / "config.yml", max_active_runs=1)
