from airflow.sdk import DAG, task
from optuna.distributions import FloatDistribution

from nni_airflow import load_output

with DAG("tutorial", tags=["example"]):

    @task.sweep(
        space={"learning_rate": FloatDistribution(0.003, 0.5, log=True), "depth": [1, 2, 3, 4]},
        metric="r2",
        mode="maximize",
        trials=12,
        trial_concurrency=2,
    )
    def train(learning_rate: float, depth: int, seed: int = 0) -> dict:
        from sklearn.datasets import load_diabetes
        from sklearn.ensemble import GradientBoostingRegressor
        from sklearn.model_selection import train_test_split

        train_x, test_x, train_y, test_y = train_test_split(*load_diabetes(return_X_y=True), random_state=seed)
        model = GradientBoostingRegressor(learning_rate=learning_rate, max_depth=depth, random_state=seed)
        model.fit(train_x, train_y)
        return {"r2": model.score(test_x, test_y), "model": model}

    @task
    def predict(best: dict) -> list[float]:
        from sklearn.datasets import load_diabetes

        print(f"The winner has {best['parameters']}, and scores {best['value']:.3f}.")
        return load_output(best, "model").predict(load_diabetes().data[:3]).tolist()

    predict(train()["best"])
