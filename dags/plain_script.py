"""An Airflow DAG for a script that takes flags and writes a CSV file, and knows nothing of sweeps."""

from pathlib import Path

from nni_airflow import build_dag

dag = build_dag(Path(__file__).parent / "plain_script" / "config.yml")
