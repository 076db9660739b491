"""An Airflow DAG that retunes a gradient-boosted model on each day's data, and registers the winner with MLflow.

It needs the `aws` connection `lake`, with an `endpoint_url` in its extra, and the variable `mlflow_store`: a folder.
The day's rows are in `s3://lake/churn/DAY.csv`, and their last column is the label.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from airflow.sdk import ObjectStoragePath, Variable, dag, task

from nni_airflow import load_trials, sweep


def open_mlflow():
    import mlflow

    return mlflow.MlflowClient(f"sqlite:///{Variable.get('mlflow_store')}/mlflow.db")


@dag(schedule="0 4 * * *", max_active_runs=1, tags=["example"], doc_md=__doc__)
def retrain():
    @task(retries=6)
    def todays_partition(dag_run) -> str:
        address = f"s3://lake/churn/{dag_run.logical_date or dag_run.run_after:%Y-%m-%d}.csv"
        if not ObjectStoragePath(address, conn_id="lake").exists():
            raise FileNotFoundError(f"{address} has not arrived.")
        return address

    @task
    def mlflow_experiment() -> dict:
        """Made once here, since trials that start together would race for it."""
        client = open_mlflow()
        if not (found := client.get_experiment_by_name("churn")):
            found = client.get_experiment(client.create_experiment("churn", f"{Variable.get('mlflow_store')}/files"))
            client.create_registered_model("churn")
        return {"uri": client.tracking_uri, "id": found.experiment_id}

    @task
    def register(summary: dict) -> str:
        import pandas as pd

        trials = pd.DataFrame(load_trials(summary))
        print(trials.sort_values("value")[["number", "value", "parameters.learning_rate", "metrics.run_id"]])
        client, best = open_mlflow(), summary["best"]
        run_id = best["metrics"]["run_id"]
        model = ObjectStoragePath(best["output"]) / "model.joblib"  # the results root may be an object store too
        with TemporaryDirectory() as folder:
            Path(folder, model.name).write_bytes(model.read_bytes())
            client.log_artifacts(run_id, folder, "model")
        source = f"{client.get_run(run_id).info.artifact_uri}/model"
        return str(client.create_model_version("churn", source, run_id).version)

    inputs = {"partition": todays_partition(), "experiment": mlflow_experiment()}
    register(sweep(Path(__file__).parent / "retrain" / "config.yml", inputs=inputs, group_id="tune"))


retrain()
