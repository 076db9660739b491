from airflow.sdk import DAG, task

with DAG("tune_function", tags=["example"]):

    @task.sweep(space={"c": [0.1, 1, 10], "kernel": ["rbf", "poly"]}, trials=4, mode="maximize")
    def train(c: float, kernel: str, folds: int) -> float:
        from sklearn import datasets, model_selection, svm  # here, so that the file is quick to parse

        data = datasets.load_digits(return_X_y=True)
        return model_selection.cross_val_score(svm.SVC(C=c, kernel=kernel), *data, cv=folds).mean()

    @task
    def use_winner(best: dict) -> dict:
        return best["parameters"]

    use_winner(train(folds=3)["best"])
