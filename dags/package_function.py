"""A function from a package beside the DAG. It gets arrays from one task, and its model goes to another."""

from airflow.sdk import DAG, task
from progression.training import fit
from sklearn.datasets import load_diabetes

from nni_airflow import load_output

with DAG("package_function", tags=["example"]) as dag:

    @task(multiple_outputs=True)
    def extract() -> dict:
        features, target = load_diabetes(return_X_y=True)
        return {"features": features, "target": target}

    tune = task.sweep(
        fit, space={"c": [1, 10, 100], "kernel": ["linear", "rbf"]}, metric="rmse", mode="minimize", trials=6
    )

    @task
    def predict(best: dict, features) -> list[float]:
        return load_output(best, "model").predict(features[:3]).tolist()

    data = extract()
    predict(tune(data["features"], data["target"])["best"], data["features"])
