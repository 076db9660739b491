"""Runs that learn from earlier ones: warm starts, champions, and keeping the disk from filling."""

import random
import shutil
from pathlib import Path

import pytest

from nni_airflow.engine.dispatch import custody
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.search.gate import chance_of_luck
from tests.support.hosts import machine, remote
from tests.support.project import choice, eventually, uniform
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


SEEDED = """
    seed = int(os.environ.get("NNI_TRIAL_SEED", 0))
    scores = {"A": [0.95, 0.60, 0.61], "B": [0.80, 0.81, 0.79], "C": [0.1] * 3, "D": [0.9, 0.7, 0.82], "E": [0.9] * 3}
    open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model"), "w").write(f"{parameters['x']} {seed}")
    if "NNI_TRIAL_SEED" in os.environ:
        note(os.environ["NNI_EXP_ID"], seed)
        wait_for(os.environ.get("GATE", "."))
    nni.report_final_result(scores[parameters["x"]][seed % 3])
"""


def contest(project, options, **keys):
    keys = {"tuner": GRID, "champion": {"repeats": 3, "candidates": 2}, "trialConcurrency": 2, **keys}
    return project.write(SEEDED, searchSpace={"x": choice(*options)}, **keys)


@pytest.mark.slow
def test_a_lucky_seed_does_not_win_and_only_a_real_gain_is_promoted(project):
    process = contest(project, "ABC").cli(run_id="first")
    assert "Trial 1: 0.8 ± 0.01 (x=B)" in process.output()
    first = project.run("--resume", run_id="first")["champion"]
    assert (first["promoted"], first["parameters"], first["promotion"]) == (True, {"x": "B"}, 1)
    assert [(round(c["mean"], 2), round(c["spread"], 2)) for c in first["candidates"]] == [(0.72, 0.2), (0.8, 0.01)]
    repeat = [trial for trial in project.trials("first") if trial["stage"] == "champion"][first["repeat"]]
    assert (repeat["value"], Path(first["output"], "model").read_text()) == (0.81, f"B {first['seed']}")

    second = contest(project, "BD").run(run_id="second")["champion"]
    assert second["challenger"]["mean"] > second["defender"]["mean"]
    assert (second["promoted"], second["parameters"], second["output"]) == (False, {"x": "B"}, first["output"])
    seeds = [project.notes(project.open(run).plan.experiment_id) for run in ("first", "second")]
    assert [sorted(map(found.count, set(found))) for found in seeds] == [[2, 2, 2]] * 2
    assert not set(seeds[0]) & set(seeds[1])

    third = contest(project, "E").run(run_id="third")["champion"]
    assert (third["promoted"], third["parameters"], third["promotion"]) == (True, {"x": "E"}, 2)
    assert third["pValue"] < 0.05
    assert contest(project, "E").run(run_id="same")["champion"]["reason"] == "No trial differs from the champion."
    backfill = contest(project, "D").run("--logical-date", "2001-01-01", run_id="old")["champion"]
    assert (backfill["promoted"], backfill["parameters"], backfill["candidates"]) == (False, None, [])


@pytest.mark.slow
def test_a_run_that_is_overtaken_faces_the_new_champion(project):
    slow = contest(project, "B", env={"GATE": "open"}).start("--json", "--logical-date", "2099-01-01", run_id="slow")
    eventually(lambda: "champion" in [trial["stage"] for trial in project.trials("slow")])
    assert contest(project, "E").run(run_id="quick")["champion"]["promoted"]
    project.signal("open")
    assert slow.wait(120) == 0
    champion = slow.json()["champion"]
    assert (champion["promoted"], champion["defender"]["parameters"], champion["runId"]) == (False, {"x": "E"}, "quick")
    assert len(list(project.open("slow").history.runs(until=1e10))) == 2


@pytest.mark.parametrize("platform", ["local", "remote"])
@pytest.mark.parametrize(("ours", "theirs"), ["BE", "EC"])
def test_a_run_overtaken_as_it_ends_contests_again(project, host, monkeypatch, platform, ours, theirs):
    def decide_too_late(run, state):
        monkeypatch.setattr(custody, "decide", decide)
        assert not state.environments
        assert contest(project, theirs).run("--logical-date", "2001-01-01", run_id="quick")["champion"]["promoted"]
        return decide(run, state)

    decide = custody.decide
    monkeypatch.setattr(custody, "decide", decide_too_late)
    services = {"local": {"platform": "local"}, "remote": remote(machine(host, "box", variables := {}))}
    monkeypatch.setenv(*variables.popitem())
    run, is_promoted = contest(project, ours, trainingService=services[platform]).plan("slow"), ours == "E"
    assert Dispatcher(run, lookup=None).dispatch()
    state = run.read_state()
    assert (state.status, state.environments) == ("SUCCEEDED", {})
    assert (state.decision["promoted"], state.decision["defender"]["parameters"]) == (is_promoted, {"x": theirs})
    assert Path(state.decision["output"], "model").read_text().startswith("E ")
    assert len(run.history.storage.names("outputs")) == run.history.promotions() == 1 + is_promoted


@pytest.mark.slow
def test_the_champion_of_a_pipeline_is_rerun_on_todays_like_of_its_ancestors(project):
    def run(run_id, options):
        stages = {"a": stage(A=[1, 2]), "b": stage(B=options, inputs={"a": link("a.parameters.A")})}
        script = "nni.report_final_result(parameters.get('a', 0) * parameters.get('B', 0))"
        return pipeline(project, stages, script, champion={"repeats": 2, "candidates": 1}).run(run_id=run_id)[
            "champion"
        ]

    assert run("first", [-5])["heritage"] == {"a": {"A": 1}}
    second = run("second", [3])
    assert (second["defender"]["mean"], second["challenger"]["mean"], second["promoted"]) == (-5, 6, True)


@pytest.mark.slow
def test_old_outputs_go_and_the_history_and_the_champions_output_stay(project):
    champion = contest(project, "B", keepRuns=2).run(run_id="1")["champion"]
    for run_id in "23":
        contest(project, "C", keepRuns=2).run(run_id=run_id)
    assert {path.relative_to(project.root).parts[1] for path in project.root.rglob("model")} == {"2", "3", "_history"}
    assert {(trial["output"], trial["value"] > 0) for trial in project.trials("1")} == {(None, True)}
    assert project.log(run_id="1") == ""
    shutil.rmtree(project.root / "test" / "1")
    assert Path(champion["output"], "model").exists()
    assert [entry["runId"] for entry in project.open("3").history.runs(until=1e10)] == ["3", "2", "1"]


NOISES = {
    "normal": lambda generator: generator.gauss(0, 1),
    "skewed": lambda generator: generator.lognormvariate(0, 1),
    "coarse": lambda generator: generator.randrange(3),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("repeats", "rivals", "confidence"), [(5, 3, 0.95), (2, 1, 0.95), (10, 10, 0.8)])
def test_equal_challengers_are_promoted_no_more_often_than_the_confidence_allows(noise, repeats, rivals, confidence):
    generator, contests = random.Random(0), 3000

    def is_promoted(gain):
        luck = [generator.gauss(0, 5) for _ in range(repeats)]  # what a seed does to all
        champion, *others = ([seed + NOISES[noise](generator) for seed in luck] for _ in range(rivals + 1))
        return chance_of_luck([loss - gain for loss in min(others, key=sum)], champion, rivals) < 1 - confidence

    allowed = (1 - confidence) * contests
    assert sum(is_promoted(0) for _ in range(contests)) <= allowed + 3 * allowed**0.5
    assert sum(is_promoted(100) for _ in range(100)) == 100


@pytest.mark.slow
def test_a_last_stage_that_only_evaluates_compares_the_old_model_with_the_new(project):
    script = """
        if "A" in parameters:
            open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model"), "w").write(str(parameters["A"]))
        nni.report_final_result(parameters.get("A") or int(open(parameters["tune"] + "/model").read()))
    """

    def run(run_id, options):
        stages = {"tune": stage(A=options, reduce=1), "evaluate": stage("tune")}
        return pipeline(project, stages, script, champion={"repeats": 2}, keepRuns=1).run(run_id=run_id)["champion"]

    run("first", [1, 5])
    outcomes = [run(run_id, [option]) for run_id, option in (("worse", 3), ("better", 100))]
    assert [(found["defender"]["mean"], found["promoted"]) for found in outcomes] == [(5, False), (5, True)]


@pytest.mark.slow
def test_a_new_parameter_does_not_unseat_the_champion(project):
    keys = {"tuner": GRID, "champion": {"repeats": 2}}
    project.write(searchSpace={"x": choice(9)}, **keys).run(run_id="first")
    script = "nni.report_final_result(parameters['x'] + parameters['z'])"
    champion = project.write(script, searchSpace={"x": choice(1), "z": choice(2)}, **keys).run()["champion"]
    assert (champion["promoted"], champion["defender"]["mean"]) == (False, 11)


@pytest.mark.slow
def test_after_another_stage_the_winner_is_measured_on_the_like_of_its_ancestors(project):
    tuned = stage(B=[1, 2], inputs={"a": link("a.value")}, maxTrialNumber=6, tuner={"name": "Random"})
    pipeline(project, {"a": stage(A=[10, 500, 20]), "b": tuned}, warmStart=True).run(run_id="first")
    project.run()
    assert next(trial["value"] for trial in project.trials() if trial["stage"] == "b") == 502
    pipeline(project, {"a": stage(A=[10, 500, 20]), "b": tuned}, warmStart=False).run("--resume")
