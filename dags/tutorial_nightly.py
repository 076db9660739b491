from airflow.sdk import DAG, Asset, task
from optuna.distributions import FloatDistribution

from nni_airflow import load_champion, load_output

with DAG("tutorial_nightly", schedule="@daily", max_active_runs=1, tags=["example"]):

    @task.sweep(
        space={"learning_rate": FloatDistribution(0.003, 0.5, log=True), "depth": [1, 2, 3, 4]},
        metric="r2",
        mode="maximize",
        trials=6,
        trial_concurrency=2,
        experiment_name="diabetes",
        champion={"candidates": 1, "repeats": 3},
    )
    def train(learning_rate: float, depth: int, seed: int = 0) -> dict:
        from sklearn.datasets import load_diabetes
        from sklearn.ensemble import GradientBoostingRegressor
        from sklearn.model_selection import train_test_split

        train_x, test_x, train_y, test_y = train_test_split(*load_diabetes(return_X_y=True), random_state=seed)
        model = GradientBoostingRegressor(learning_rate=learning_rate, max_depth=depth, random_state=seed)
        model.fit(train_x, train_y)
        return {"r2": model.score(test_x, test_y), "model": model}

    train()

with DAG("tutorial_deploy", schedule=Asset("diabetes.champion"), tags=["example"]):

    @task
    def deploy() -> int:
        champion = load_champion("diabetes")
        print(f"Deploying version {champion['version']}: {load_output(champion, 'model')}")
        return champion["version"]

    deploy()
