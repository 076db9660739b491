"""Two Airflow DAGs: one retunes a linear model every night, and the other runs only when that has really improved."""

from pathlib import Path

from airflow.sdk import Asset, dag, task

from nni_airflow import build_dag

retune = build_dag(Path(__file__).parent / "nightly" / "config.yml", max_active_runs=1)
champion = Asset("nightly.champion")


@dag(schedule=champion, tags=["example"])
def nightly_deploy():
    @task
    def deploy(triggering_asset_events):
        promotion = triggering_asset_events[champion][-1].extra
        print(f"Deploying {promotion['output']}: {promotion['parameters']} scores {promotion['value']:.4f}.")
        return promotion

    deploy()


nightly_deploy()
