"""An Optuna objective, as it would be given to `study.optimize`."""

import optuna
from airflow.sdk import DAG, task
from sklearn.datasets import load_wine
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from nni_airflow import load_study

EPOCHS = 30


def objective(trial: optuna.Trial) -> float:
    features, labels = load_wine(return_X_y=True)
    train_x, valid_x, train_y, valid_y = train_test_split(scale(features), labels, random_state=0)

    model = SGDClassifier(alpha=trial.suggest_float("alpha", 1e-5, 10, log=True))
    model.penalty = trial.suggest_categorical("penalty", ["l2", "elasticnet"])
    if model.penalty == "elasticnet":
        model.l1_ratio = trial.suggest_float("l1_ratio", 0, 1)

    for epoch in range(EPOCHS):
        model.partial_fit(train_x, train_y, classes=[0, 1, 2])
        trial.report(model.score(valid_x, valid_y), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return model.score(valid_x, valid_y)


with DAG("optuna_objective", tags=["example"]) as dag:
    tune = task.sweep(objective, trials=20, mode="maximize", assessor="optuna.pruners.MedianPruner")

    @task
    def best_parameters(summary: dict) -> dict:
        return load_study(summary).best_params

    best_parameters(tune())
