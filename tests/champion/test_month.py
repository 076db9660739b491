"""A month in the life of a real model, whose DAG runs here through its operators."""

import pickle
import runpy
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nni_airflow import load_champion
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from tests.support.operators import plan, result, tasks

DATA = """
    import numpy as np

    def data_of(day, part):
        '''The boundary between the classes turns by four degrees a day.'''
        generator = np.random.default_rng([day, part])
        x, angle = generator.normal(size=(2000, 2)), np.radians(4 * day)
        return x, x @ [np.cos(angle), np.sin(angle)] + generator.normal(0, 0.2, 2000) > 0
"""
TRAIN = """
    import argparse, os, pickle
    from datetime import datetime

    import nni
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import log_loss

    from data import data_of

    parameters = nni.get_next_parameter()
    day = datetime.fromisoformat(os.environ["NNI_LOGICAL_DATE"]).day
    depth = parameters.get("depth") or parameters["max_depth"]
    if parameters["state"] == "outage" and depth > 1:
        raise MemoryError("another job has the memory tonight")
    x, y = data_of(day, 0)
    model = RandomForestClassifier(20, max_depth=depth, random_state=int(os.environ.get("NNI_TRIAL_SEED", 0)))
    model.fit(x, ~y if parameters["state"] == "flipped" else y)
    with open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model.pickle"), "wb") as file:
        pickle.dump(model, file)
    x, y = data_of(day, 1)
    metrics = {"accuracy": model.score(x, y)}
    if parameters["metric"] == "loss":
        metrics["loss"] = log_loss(y, model.predict_proba(x))
    nni.report_final_result(metrics)
"""


class Month:
    def __init__(self, project):
        self.project, self.runs = project, {}
        self.space, self.objective = {"depth": [1]}, {"metric": "accuracy", "mode": "maximize"}
        self.deployed = []
        self.data_of = runpy.run_path(project.add("data.py", DATA))["data_of"]
        project.add("train.py", TRAIN)

    def run(self, day, state="normal"):
        """Gives the version and the change that the summary reports."""
        file = self.project.write(
            trialCommand="python train.py",
            trialReuse="imports",
            trialConcurrency=2,
            searchSpace=self.space,
            tuner={"name": "GridSearch"},
            objective=self.objective,
            inputs={"state": state, "metric": self.objective["metric"]},
            champion={"repeats": 4, "candidates": 1},
            keepRuns=2,
            experimentWorkingDirectory=str(self.project.root),
        ).file
        self.operators = tasks("month", file)
        self.runs[day] = plan(self.operators[0], f"day {day}", datetime(2020, 3, day, tzinfo=UTC), self.deployed)
        assert Dispatcher(self.runs[day], lookup=None).dispatch()
        return self.conclude(day)

    def conclude(self, day):
        champion = result(self.operators[1], self.runs[day], self.deployed)["champion"]
        self.check(champion)
        assert self.deployed[-1]["output"] == champion["output"]
        return champion["version"], champion["change"]

    def check(self, reported):
        """The file that is served must be the one that is described, and must score what is said of it."""
        from sklearn.metrics import log_loss

        served = load_champion("test", self.project.root)
        keys = ("version", "value", "metric", "mode", "parameters", "output", "date")
        assert {key: served[key] for key in keys} == {key: reported[key] for key in keys}
        model = pickle.loads(Path(served["output"], "model.pickle").read_bytes())
        assert ([model.max_depth], model.random_state) == (list(served["parameters"].values()), served["seed"])
        x, y = self.data_of(datetime.fromisoformat(served["date"]).day, 1)
        score = model.score(x, y) if served["metric"] == "accuracy" else log_loss(y, model.predict_proba(x))
        assert served["metric"] == self.objective["metric"]
        assert score == pytest.approx(served["record"]["metrics"][served["metric"]])
        assert score == pytest.approx(
            served["value"], abs=1.5 * served["spread"] + 1e-9
        )  # the most that 4 repeats allow
        self.model = model

    def accuracy_on(self, day):
        return self.model.score(*self.data_of(day, 1))


@pytest.mark.slow
def test_a_month_of_drift_bad_data_edits_backfills_and_outages(project):
    month = Month(project)
    assert month.run(6) == (1, "promoted")
    month.space = {"depth": [1, 6]}
    assert month.run(10) == (2, "promoted")

    stale = month.accuracy_on(18)
    assert month.run(18) == (3, "refreshed")
    assert month.accuracy_on(18) > 0.9 > stale

    month.space = {"depth": [6]}
    assert month.run(19, "flipped") == (4, "refreshed")
    assert month.accuracy_on(19) < 0.1
    restored = project.cli("--restore", "3", "--pin", "--json", command="champion", run_id=None).json()
    project.cli("--exclude", "day 19", command="history", run_id=None)
    month.check(restored)
    assert month.accuracy_on(19) > 0.9
    assert month.run(20, "flipped") == (5, "kept")
    assert month.conclude(19) == (5, "kept")  # the bad day is cleared
    project.cli("--unpin", command="champion", run_id=None)
    assert month.run(21) == (6, "refreshed")

    month.space = {"max_depth": [1, 5]}
    assert month.run(23) == (7, "refreshed")
    assert month.model.max_depth == 5

    month.objective = {"metric": "loss", "mode": "minimize"}
    assert month.run(25) == (8, "refreshed")
    assert month.run(24) == (8, "kept")  # a backfill
    assert month.run(28, "outage") == (8, "kept")
    assert month.run(31) == (9, "refreshed")
    assert month.accuracy_on(31) > 0.9

    changes = ["promoted"] * 2 + ["refreshed"] * 2 + ["restored"] + ["refreshed"] * 4
    assert [(event["version"], event["change"]) for event in month.deployed] == list(enumerate(changes, 1))
