import os
from pathlib import Path

import boto3
import joblib
import mlflow
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score


def fit(learning_rate: float, max_leaf_nodes: int, partition: str, experiment: dict) -> dict:
    bucket, _, key = partition.removeprefix("s3://").partition("/")
    rows = pd.read_csv(boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"])
    features, labels = rows.iloc[:, :-1], rows.iloc[:, -1]
    model = HistGradientBoostingClassifier(learning_rate=learning_rate, max_leaf_nodes=max_leaf_nodes)

    mlflow.set_tracking_uri(experiment["uri"])
    with mlflow.start_run(experiment_id=experiment["id"]) as run:
        mlflow.log_params({"learning_rate": learning_rate, "max_leaf_nodes": max_leaf_nodes, "partition": partition})
        auc = cross_val_score(model, features, labels, cv=3, scoring="roc_auc").mean()
        mlflow.log_metric("auc", auc)
    joblib.dump(model.fit(features, labels), Path(os.environ["NNI_OUTPUT_DIR"], "model.joblib"))
    return {"auc": auc, "run_id": run.info.run_id}
