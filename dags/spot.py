"""An Airflow DAG for long PyTorch trials on Pods that may be evicted. Each goes on from its checkpoint.

It needs the connection `trial_cluster`, and the claim `nni-share` with ReadWriteMany.
"""

from pathlib import Path

from nni_airflow import build_dag

dag = build_dag(Path(__file__).parent / "spot" / "config.yml", doc_md=__doc__)
