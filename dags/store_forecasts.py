"""An Airflow DAG that tunes a forecast for each store. The stores are known only as it runs, and share one sweep."""

import random

from airflow.sdk import DAG, task


def daily_sales(store: str) -> list[float]:
    """Made-up sales with a trend and a weekly pattern. Read your own here."""
    chance = random.Random(store)
    level, trend, week = chance.uniform(50, 200), chance.uniform(0, 0.5), [chance.gauss(0, 15) for _ in range(7)]
    return [level + trend * day + week[day % 7] + chance.gauss(0, 5) for day in range(140)]


def smoothed_forecast(sales: list[float], alpha: float, gamma: float, days: int) -> list[float]:
    level, week = sales[0], [0.0] * 7
    for day, sold in enumerate(sales):
        level += alpha * (sold - week[day % 7] - level)
        week[day % 7] += gamma * (sold - level - week[day % 7])
    return [level + week[day % 7] for day in range(len(sales), len(sales) + days)]


with DAG("store_forecasts", tags=["example"]):

    @task
    def open_stores() -> list[str]:
        return ["oslo", "lima", "accra"]

    @task.sweep(
        space={name: {"_type": "uniform", "_value": [0, 1]} for name in ("alpha", "gamma")},
        trials=12,  # for each store
        mode="minimize",
        trial_concurrency=4,  # for all stores together
        champion={"repeats": 2, "candidates": 1},
    )
    def forecast(alpha: float, gamma: float, store: str, horizon: int) -> float:
        sales = daily_sales(store)
        predicted = smoothed_forecast(sales[:-horizon], alpha, gamma, horizon)
        return sum(abs(guess - sold) for guess, sold in zip(predicted, sales[-horizon:], strict=True)) / horizon

    @task
    def order_stock(summary: dict) -> dict:
        store, settings = summary["inputs"]["store"], summary["champion"]["parameters"]
        next_week = smoothed_forecast(daily_sales(store), settings["alpha"], settings["gamma"], days=7)
        return {"store": store, "units": round(sum(next_week))}

    order_stock.expand(summary=forecast.partial(horizon=7).expand(store=open_stores()))
