"""An Airflow DAG whose trials run on another machine. It needs an SSH connection with the id `trial_box`."""

from pathlib import Path

from nni_airflow import build_dag

dag = build_dag(Path(__file__).parent / "ssh_pool" / "config.yml", doc_md=__doc__)
