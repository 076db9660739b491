"""Runs that learn from earlier ones."""

import pytest

from tests.support.project import choice, uniform
from tests.sweeps.test_pipelines import link, pipeline, stage

TPE = {"name": "TPE", "classArgs": {"optimize_mode": "minimize"}}
GRID = {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}


def warm(project, script, run_id, *flags, **keys):
    keys = {"searchSpace": {"x": uniform(-10, 10)}, "tuner": TPE, "maxTrialNumber": 12, "warmStart": True, **keys}
    return project.write(script, **keys).cli("--json", *flags, run_id=run_id)


@pytest.mark.slow
def test_the_last_winner_is_measured_first_and_an_old_score_never_wins(project):
    first = warm(project, "nni.report_final_result((parameters['x'] - 3) ** 2)", "monday").json()
    second = warm(project, "nni.report_final_result((parameters['x'] - 3.2) ** 2 + 10)", "tuesday").json()
    assert project.trials("tuesday")[0]["parameters"] == first["best"]["parameters"]
    assert 10 <= second["best"]["value"] < 10.5
    assert second["trials"]["SUCCEEDED"] == 12


@pytest.mark.slow
def test_an_edited_space_keeps_what_still_fits_and_says_so(project):
    script = "nni.report_final_result(parameters['x'] ** 2 - (parameters['opt'] == 'sgd') * 1000)"
    warm(
        project,
        script,
        "monday",
        searchSpace={"x": uniform(-1, 1), "opt": choice("sgd", "adam")},
        maxTrialNumber=10,
        tuner=GRID | {"classArgs": TPE["classArgs"]},
    )
    adams = [trial for trial in project.trials("monday") if trial["parameters"]["opt"] == "adam"]
    space = {"x": uniform(-2, 2), "opt": choice("adam", "lion"), "dropout": uniform()}
    log = warm(project, script, "tuesday", searchSpace=space).errors()
    assert f"kept {len(adams)} trials, and dropped {10 - len(adams)}" in log
    assert "sgd" not in [trial["parameters"]["opt"] for trial in project.trials("tuesday")]
    best = min(adams, key=lambda trial: trial["value"])["parameters"]
    assert project.trials("tuesday")[0]["parameters"] == best | {"dropout": 0.5}


@pytest.mark.slow
def test_it_is_on_for_a_scheduled_sweep_and_a_backfill_learns_from_no_later_date(project):
    script = "print(os.environ['NNI_LOGICAL_DATE']); nni.report_final_result(parameters['x'])"
    keys = {"warmStart": None, "airflow": {"schedule": "@daily"}, "maxTrialNumber": 2}
    for day in (1, 5):
        warm(project, script, f"day{day}", "--logical-date", f"2020-01-0{day}", **keys)
    assert "Warm start from day1:" in warm(project, script, "day3", "--logical-date", "2020-01-03", **keys).errors()
    assert "from day5, day3, day1:" in warm(project, script, "today", "--logical-date", "2020-01-09", **keys).errors()
    assert project.log(run_id="day3") == "2020-01-03T00:00:00+00:00\n"
    assert "Warm start" not in warm(project, script, "by hand", "--logical-date", "2020-01-09", warmStart=None).errors()


@pytest.mark.parametrize("name", ["Random", "GridSearch", "Anneal", "CMA-ES", "Hyperband", "PBT"])
@pytest.mark.slow
def test_each_kind_of_tuner_begins_with_the_last_winner_and_can_be_resumed(project, name):
    script, tuner = "nni.report_final_result(abs(parameters['x'] - 1))", TPE | {"name": name}
    best = warm(project, script, "monday", tuner=tuner, maxTrialNumber=4).json()["best"]["parameters"]["x"]
    warm(project, script, "tuesday", tuner=tuner, maxTrialNumber=2)
    warm(project, script, "tuesday", "--resume", tuner=tuner, maxTrialNumber=4)
    first, *others = [trial["parameters"]["x"] for trial in project.trials("tuesday")]
    assert (first, len({first, *others})) == (best, 4)


@pytest.mark.slow
def test_an_interrupted_warm_run_suggests_what_an_unbroken_one_does(project):
    script, tuner = "nni.report_final_result(parameters['x'] ** 2)", {"name": "TPE", "classArgs": {"seed": 1}}
    warm(project, script, "past", "--logical-date", "2020-01-01", tuner=tuner)
    warm(project, script, "whole", "--logical-date", "2020-01-03", tuner=tuner, maxTrialNumber=6)
    for budget in (2, 6):
        warm(project, script, "broken", "--resume", "--logical-date", "2020-01-02", tuner=tuner, maxTrialNumber=budget)
    whole, broken = ([trial["parameters"] for trial in project.trials(run)] for run in ("whole", "broken"))
    assert whole == broken


@pytest.mark.slow
def test_after_another_stage_the_winner_is_measured_on_the_like_of_its_ancestors(project):
    tuned = stage(B=[1, 2], inputs={"a": link("a.value")}, maxTrialNumber=6, tuner={"name": "Random"})
    pipeline(project, {"a": stage(A=[10, 500, 20]), "b": tuned}, warmStart=True).run(run_id="first")
    project.run()
    assert next(trial["value"] for trial in project.trials() if trial["stage"] == "b") == 502
    pipeline(project, {"a": stage(A=[10, 500, 20]), "b": tuned}, warmStart=False).run("--resume")


@pytest.mark.slow
def test_a_run_on_bad_data_can_be_left_out_of_warm_starts_and_let_in_again(project):
    def learns_from(run_id):
        return [entry["runId"] for entry in project.plan(run_id).read_past()]

    for run_id in ("good", "bad"):
        warm(project, "nni.report_final_result(parameters['x'])", run_id, maxTrialNumber=2)
    assert "Did you mean" in project.refusal("--exclude", "badd", command="history", run_id=None)
    past = project.cli("--exclude", "bad", "--json", command="history", run_id=None).json()
    assert [(run["runId"], run["isExcluded"]) for run in past["runs"]] == [("good", False), ("bad", True)]
    assert learns_from("next") == ["good"]
    assert "included the run bad" in project.cli("--include", "bad", command="history", run_id=None).output()
    assert learns_from("later") == ["bad", "good"]
