"""An Airflow DAG from an NNI config: tunes a support vector machine on handwritten digits."""

from pathlib import Path

from nni_airflow import build_dag

dag = build_dag(Path(__file__).parent / "quickstart" / "config.yml")
