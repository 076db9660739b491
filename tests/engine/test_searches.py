"""Hundreds of searches in one stage, each under its own key."""

from collections import Counter

import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.searches.search import Search
from tests.sweeps.test_pipelines import link, pipeline, stage

QUICK = {"trialCommand": "echo s=<% $parameters.X %>", "objective": {"pattern": "s=(.*)", "mode": "maximize"}}


@pytest.mark.slow
def test_a_free_slot_looks_at_few_searches_however_many_there_are(project, monkeypatch):
    looks, demand = Counter(), Search.demand
    monkeypatch.setattr(Search, "demand", lambda search, elapsed: looks.update([search.key]) or demand(search, elapsed))
    monkeypatch.setattr("nni_airflow.engine.dispatch.searches._REVIEW_SECONDS", 600)
    run = pipeline(project, {"a": stage(X=[1, 2])}, forEach={"n": [*range(200)]}, **QUICK).plan()
    assert Dispatcher(run, lookup=None).dispatch()
    state = run.read_state()
    assert [sorted(trial.value for trial in state.searches[key].trials) for key in run.searches] == [[1, 2]] * 200
    assert (state.status, len(state.closed_environments)) == ("SUCCEEDED", 1)
    assert max(looks.values()) < 40


def test_each_items_searches_build_on_each_other_and_have_their_own_history(project):
    first = {"searchSpace": {"X": {"_type": "randint", "_value": [0, 10**9]}}, "maxTrialNumber": 1}
    stages = {"a": first, "b": stage(inputs={"X": link("a.value")})}
    run = pipeline(project, stages, forEach={"n": [0, 1, 2]}, warmStart=False, **QUICK).plan()
    assert Dispatcher(run, lookup=None).dispatch()
    entries = [entry for one in run.each_item() for entry in one.history.runs(until=1e10)]
    firsts, seconds = ([entry["stages"][name]["trials"][0]["value"] for entry in entries] for name in "ab")
    assert (firsts, len(set(firsts))) == (seconds, 3)
