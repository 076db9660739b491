"""An Airflow DAG that tunes a prompt against a paid service, within its rate limit and a budget.

The service is a mock on loopback, so all tasks must run on one machine.
"""

import json
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from http.client import HTTPConnection
from pathlib import Path

from airflow.sdk import DAG, task


class RateLimitError(Exception):
    pass


def call(port: int, path: str, **request) -> dict:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", path, json.dumps(request))
        response = connection.getresponse()
        if response.status == 429:
            raise RateLimitError(json.load(response)["error"])
        return json.load(response)


with DAG("prompt_sweep", tags=["example"]):

    @task
    def start_service() -> int:
        command = [sys.executable, Path(__file__).parent / "prompt_sweep" / "service.py"]
        detached = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
        return int(subprocess.Popen(command, stdout=subprocess.PIPE, **detached).stdout.readline())

    @task.sweep(
        space={
            "instruction": ["Answer briefly.", "Think step by step.", "You are an expert."],
            "temperature": {"_type": "uniform", "_value": [0, 1]},
        },
        metric="accuracy",
        mode="maximize",
        trial_concurrency=2,
        stop={"total": {"cents": 30}},
        max_trials_per_minute=100,
        max_trial_retries=3,
        retry_on=["RateLimitError"],  # a bug is not worth paying for again
        trial_retry_delay=timedelta(seconds=1),
        execution_timeout=timedelta(minutes=15),
        airflow={"trial_tasks": 0},
    )
    def answer(instruction: str, temperature: float, port: int) -> dict:
        return call(port, "/evaluate", instruction=instruction, temperature=temperature)

    @task
    def best_prompt(best: dict) -> dict:
        return {name: best["parameters"][name] for name in ("instruction", "temperature")}

    @task
    def stop_service(port: int) -> dict:
        return call(port, "/stop")

    service = start_service()
    summary = answer(port=service)
    summary >> stop_service(service).as_teardown(setups=service)
    best_prompt(summary["best"])
