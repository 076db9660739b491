"""Two Airflow DAGs: one retunes a linear model every night, and the other deploys each new version of it."""

from pathlib import Path

from airflow.sdk import Asset, dag, task

from nni_airflow import build_dag

retune = build_dag(Path(__file__).parent / "nightly" / "config.yml", max_active_runs=1)
champion = Asset("nightly.champion")


@dag(schedule=champion, max_active_runs=1, tags=["example"])
def nightly_deploy():
    @task
    def deploy(triggering_asset_events):
        # A version is promoted with better settings, refreshed with tonight's data, or restored by hand.
        model = max((event.extra for event in triggering_asset_events[champion]), key=lambda extra: extra["version"])
        print(f"Deploying version {model['version']} ({model['change']}), which scores {model['value']}.")
        print(f"Its file is {model['output']}/model.pickle.")
        return model

    deploy()


nightly_deploy()
