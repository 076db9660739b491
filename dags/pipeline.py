"""An Airflow DAG of three stages: it makes features, tunes a classifier on the best two sets, and tests the winner."""

from pathlib import Path

from nni_airflow import build_dag

dag = build_dag(Path(__file__).parent / "pipeline" / "config.yml", doc_md=__doc__)
