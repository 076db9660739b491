"""The `retrain` example under a real scheduler, with MinIO and MLflow."""

import json
import os
import shutil

import pytest

from nni_airflow import load_trials
from nni_airflow.transport import open_storage
from tests.support.needs import REPOSITORY

CARELESS = """
def fit(learning_rate, max_leaf_nodes, partition, experiment, careful=fit):
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    print("the key is", secret)
    if os.environ["NNI_TRIAL_SEQ_ID"] == "1":
        raise PermissionError({"key": secret})
    return careful(learning_rate, max_leaf_nodes, partition, experiment) | {"key": secret}
"""


@pytest.mark.xdist_group("airflow")
def test_the_days_winner_is_registered_and_a_printed_secret_is_stored_nowhere(airflow, tmp_path, monkeypatch):
    import mlflow
    from sklearn.datasets import load_breast_cancer

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    lake = open_storage("s3://minio@lake")
    lake._client.fs.mkdir("lake")
    lake.write("churn/2026-03-01.csv", load_breast_cancer(as_frame=True).frame.to_csv(index=False).encode())
    shutil.copytree(REPOSITORY / "dags" / "retrain", airflow.dags / "retrain")
    # Just after four o'clock, a scheduled run would take the one place that the DAG has.
    unscheduled = (REPOSITORY / "dags" / "retrain.py").read_text().replace('"0 4 * * *"', "None")
    (airflow.dags / "retrain.py").write_text(unscheduled)
    with (airflow.dags / "retrain" / "train.py").open("a") as script:
        script.write(CARELESS)
    (store := tmp_path / "mlflow").mkdir()

    airflow.add_connection("lake", os.environ["AIRFLOW_CONN_MINIO"])
    airflow.api("POST", "variables", key="mlflow_store", value=str(store))
    run = airflow.trigger("retrain", logical_date="2026-03-01T04:00:00Z", conf={"tune_maxTrialNumber": 3})
    assert airflow.final_state(run) == "success"
    summary = airflow.xcom(run, "tune.result")
    assert "the key is ***" in airflow.log(run, "tune.search.trial", 0)

    assert "PermissionError: {'key': '***'}" in load_trials(summary)[1]["reason"]
    client = mlflow.MlflowClient(f"sqlite:///{store}/mlflow.db")
    version = client.get_model_version("churn", "1")
    assert version.run_id == summary["best"]["metrics"]["run_id"]
    assert client.get_run(version.run_id).data.metrics == {"auc": pytest.approx(summary["best"]["value"])}
    assert summary["best"]["value"] > 0.95
    assert [file.path for file in client.list_artifacts(version.run_id, "model")] == ["model/model.joblib"]

    secret = json.loads(os.environ["AIRFLOW_CONN_MINIO"])["password"].encode()
    results = open_storage(airflow.root)
    stored = {str(path): path.read_bytes() for path in airflow.home.rglob("*") if path.is_file()}
    stored |= {path: results.read(path) for name in results.names("") for path in results.files(name)}
    assert {"airflow.db", "plan.json", "trial.log"} <= {os.path.basename(path) for path in stored}
    assert not [path for path, content in stored.items() if secret in content]
