"""An Airflow DAG for each cluster platform. They need the connections `trial_cluster` and `openpai_default`."""

from pathlib import Path

from nni_airflow import build_dags

dags = build_dags(Path(__file__).parent / "clusters", doc_md=__doc__)
