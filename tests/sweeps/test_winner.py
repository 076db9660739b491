"""Ordinary scripts, and the trial that must win."""

import json
import math

import pytest

from nni_airflow.testing import eventually
from nni_airflow.web.run_view import RunView
from tests.support.project import choice
from tests.sweeps.test_pipelines import link

GRID = {"tuner": {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}, "maxTrialNumber": None}


def best_in_history(project):
    return next(project.open().history.runs(until=math.inf))["stages"]["search"]["trials"][0]


@pytest.mark.slow
def test_a_trial_that_was_killed_cannot_win_and_one_that_ends_in_order_can(project):
    script = """
        how = parameters["how"]
        if how == "reports when told to stop":
            signal.signal(signal.SIGTERM, lambda *_: (nni.report_final_result(2), sys.exit(0)))
            nni.report_intermediate_result(0)
        else:
            nni.report_final_result(1 if how == "finishes" else 9)
        if how == "exits with 0 while saving":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if how != "finishes":
            wait_for("never")
    """
    ways = choice("finishes", "is killed while saving", "exits with 0 while saving", "reports when told to stop")
    summary = project.write(script, searchSpace={"how": ways}, maxTrialDuration=3, trialConcurrency=4, **GRID).run()
    assert project.states() == ["SUCCEEDED", *["EARLY_STOPPED"] * 3]
    assert summary["best"]["value"] == best_in_history(project)["value"] == 2
    assert "cannot be the best" in project.trials()[1]["reason"]
    assert [row["number"] for row in RunView(project.open()).news()["trials"] if "rank" in row] in ([0, 3], [3, 0])


@pytest.mark.parametrize(("name", "arguments"), [("Hyperband", {"R": 3}), ("BOHB", {"max_budget": 3})])
def test_the_best_is_of_the_largest_budget_that_has_a_result(project, name, arguments):
    script = "nni.report_final_result(parameters['x'] + 10 / parameters['TRIAL_BUDGET'])"
    tuner = {"name": name, "classArgs": {"optimize_mode": "maximize", **arguments}}
    summary = project.write(script, tuner=tuner, maxTrialNumber=6, champion={"repeats": 2}).run()
    fully_trained = [trial for trial in project.trials()[:6] if trial["parameters"]["TRIAL_BUDGET"] == 3]
    assert summary["best"]["value"] == max(trial["value"] for trial in fully_trained) < 5
    assert best_in_history(project)["parameters"] == summary["champion"]["parameters"] == summary["best"]["parameters"]


@pytest.mark.slow
def test_with_several_objectives_no_reader_names_a_dominated_trial(project):
    objective = [{"metric": "auc", "mode": "maximize"}, {"metric": "ms", "mode": "minimize"}]
    script = "nni.report_final_result({'auc': 0.9, 'ms': parameters['ms']})"
    project.write(script, searchSpace={"ms": choice(50, 5, 20)}, objective=objective, warmStart=True, **GRID)
    assert project.run()["best"]["parameters"] == best_in_history(project)["parameters"] == {"ms": 5}
    assert RunView(project.open()).news()["run"]["stages"][0]["front"] == [1]
    project.run(run_id="two")
    assert project.trials("two")[0]["parameters"] == {"ms": 5}


@pytest.mark.slow
def test_an_assessor_follows_the_tuners_direction_and_passes_over_reports_without_the_objective(project):
    script = """
        for step in (1, 2, 3):
            nni.report_intermediate_result({"step": step, "lr": 1})
            nni.report_intermediate_result({"step": step, "default": parameters["x"] if step > 1 else None})
        if parameters["x"] == 0.9:
            wait_for("never")
        time.sleep(0.3)
        nni.report_final_result(parameters["x"])
    """
    tuner = {"name": "GridSearch", "classArgs": {"optimize_mode": "minimize"}}
    project.write(script, searchSpace={"x": [0.5, 0.9, 0.1]}, tuner=tuner, assessor={"name": "Medianstop"})
    assert project.run()["best"]["value"] == 0.1
    assert [trial["reason"] for trial in project.trials()] == [None, "Medianstop stopped it at step 3", None]


def test_the_last_intermediate_is_the_last_that_has_the_objective(project):
    script = (
        "for metric in ({'auc': 0.1}, {'auc': 0.7}, {'auc': None}, {'lr': 1}): nni.report_intermediate_result(metric)"
    )
    objective = {"metric": "auc", "scoreLastIntermediate": True}
    assert project.write(script, objective=objective, maxTrialNumber=1).run()["best"]["value"] == 0.7


ALGORITHMS = """
    import nni.assessor, nni.tuner

    class Tuner(nni.tuner.Tuner):
        def __init__(self, optimize_mode="maximize"):
            self.mode = optimize_mode
        def update_search_space(self, space): pass
        def receive_trial_result(self, *_, **__): pass
        def generate_parameters(self, number, **_):
            return {"mode": self.mode}

    class Assessor(nni.assessor.Assessor):
        def __init__(self, optimize_mode="maximize"):
            assert optimize_mode == "minimize"
"""


@pytest.mark.slow
def test_a_custom_algorithm_is_told_the_direction_if_it_takes_one(project):
    project.add("own.py", ALGORITHMS)
    tuner, assessor = ({"className": f"own.{name}", "codeDirectory": "."} for name in ("Tuner", "Assessor"))
    keys = {"objective": {"mode": "minimize"}, "tuner": tuner, "assessor": assessor, "maxTrialNumber": 1}
    assert project.write("nni.report_final_result(1)", **keys).run()["best"]["parameters"] == {"mode": "minimize"}
    project.write(trialCommand="echo <% $parameters.mod %>", **keys)
    assert (
        "the parameter 'mod', which trial 0 does not have. Did you mean 'mode'?"
        in project.run(run_id="two", code=1)["reason"]
    )


def test_a_custom_tuners_own_default_is_not_overruled_by_a_guess(project):
    project.add("own.py", ALGORITHMS.replace("maximize", "minimize"))
    project.write(tuner={"className": "own.Tuner", "codeDirectory": "."})
    assert "own.Tuner would minimize the metric by default" in project.refusal()


def test_a_reference_to_a_metric_that_does_not_exist_fails_with_the_nearest_name(project):
    stages = {"fit": {}, "test": {"searchSpace": {}, "inputs": {"cut": link("fit.metrics.treshold")}}}
    script = "note('ran', os.environ['NNI_STAGE']); nni.report_final_result({'default': 1, 'threshold': 0.4})"
    reason = project.write(script, stages=stages, maxTrialNumber=1).run(code=1)["reason"]
    assert "the metric 'treshold', which trial 0 of fit does not have. Did you mean 'threshold'?" in reason
    assert project.notes("ran") == ["fit"]


def test_a_trial_that_needed_an_integer_is_told_of_qrandint(project):
    script = """
        import argparse
        if number == 0:
            range(parameters["net"]["width"])
        if number == 1:
            parser = argparse.ArgumentParser()
            parser.add_argument("--width", type=int)
            parser.parse_args(["--width", str(parameters["net"]["width"])])
        int(parameters["net"]["width"]) / 0
    """
    space = {"net": {"width": {"_type": "quniform", "_value": [8, 24, 8]}}}
    project.write(script, searchSpace=space, **GRID).run(code=1)
    trials = project.trials()
    assert f"net.width is {trials[0]['parameters']['net']['width']}. Use qrandint" in trials[0]["reason"]
    assert ["Use qrandint" in trial["reason"] for trial in trials] == [True, True, False]


LEARNER = """
    import nni.tuner

    class Learner(nni.tuner.Tuner):
        known = 0
        def update_search_space(self, space): pass
        def receive_trial_result(self, number, parameters, value, **_):
            self.known += value
        def import_data(self, data):
            self.known += sum(entry["value"] for entry in data)
        def generate_parameters(self, number, **_):
            return {"known": self.known}
"""


@pytest.mark.slow
def test_the_tuner_learns_the_result_of_a_mended_trial(project):
    project.add("learner.py", LEARNER)
    keys = {"tuner": {"className": "learner.Learner", "codeDirectory": "."}, "objective": {"mode": "maximize"}}
    project.write("assert number; nni.report_final_result(1)", maxTrialNumber=2, **keys).run()
    project.write("nni.report_final_result(10)", maxTrialNumber=3, **keys).run("--rerun-failed")
    assert [trial["parameters"]["known"] for trial in project.trials()] == [0, 0, 11]


@pytest.mark.slow
def test_import_says_how_many_trials_will_be_used_and_refuses_if_none_would(project):
    project.write(warmStart=True)
    file = project.add("trials.json", json.dumps([{"parameter": p, "value": 1} for p in ({"x": 7}, {"y": 0.5})]))
    assert "0 of 2 would be used" in project.refusal(str(file), command="import", run_id=None)
    file.write_text(json.dumps([{"parameter": {"x": x}, "value": x} for x in (7, 0.25, 0.5)]))
    said = project.cli(str(file), command="import", run_id=None).errors()
    assert "history of test: 2." in said
    assert "outside the search space: 1." in said
    process = project.write("wait_for('go'); nni.report_final_result(1)", warmStart=True, maxTrialNumber=1).start()
    eventually(project.trials)
    assert "import 3 trials, of which the 2 in the search space" in project.cli(str(file), command="import").errors()
    project.signal("go")
    assert process.wait(60) == 0
    assert project.trials()[0]["parameters"] == {"x": 0.5}
