"""A hand-written Airflow DAG: tasks before the sweep give its data and space, and one after takes the winner."""

import tempfile
from pathlib import Path

from airflow.sdk import dag, task

from nni_airflow import sweep


@dag(tags=["example"])
def upstream():
    @task
    def prepare_data() -> str:
        import numpy as np
        from sklearn.datasets import load_wine

        # With workers on several machines, write to storage that they share.
        path = Path(tempfile.mkdtemp(prefix="wine-")) / "wine.npz"
        features, labels = load_wine(return_X_y=True)
        np.savez(path, features=features, labels=labels)
        return str(path)

    @task
    def choose_space(data: str) -> dict:
        import numpy as np

        columns = np.load(data)["features"].shape[1]
        return {
            "max_features": {"_type": "randint", "_value": [1, columns + 1]},
            "max_depth": {"_type": "choice", "_value": [2, 4, None]},
        }

    @task
    def register(summary: dict) -> str:
        best = summary["best"]
        model = Path(best["output"]) / "model.joblib"
        print(f"Accuracy {best['value']:.3f} with {best['parameters']}: {model.stat().st_size} bytes in {model}")
        return str(model)

    data = prepare_data()
    config = Path(__file__).parent / "upstream" / "config.yml"
    register(sweep(config, inputs={"data": data}, search_space=choose_space(data), group_id="tune"))


upstream()
