"""The champion of a pipeline, whose model may be the output of an earlier stage."""

from pathlib import Path

import pytest

from tests.support.hosts import machine, remote
from tests.sweeps.test_pipelines import link, pipeline, stage

pytestmark = pytest.mark.slow

# A model scores best on the day that it was trained for, and the lower its X the better.
SCRIPT = """
    from pathlib import Path
    name, output = os.environ["NNI_STAGE"], Path(os.environ["NNI_OUTPUT_DIR"])
    day = int(Path(parameters["prepare"], "data").read_text() if "prepare" in parameters else os.environ["DAY"])
    if name == "prepare":
        (output / "data").write_text(os.environ["DAY"])
        score = 0
    elif "X" in parameters:
        model = {"x": parameters["X"] + int(os.environ["NOISE"]), "day": day}
        (output / "model.json").write_text(json.dumps(model))
        score = 100 - (parameters["X"] if "PREFER" not in os.environ else -parameters["X"]) - day
    else:
        model = json.loads(Path(parameters["train"], "model.json").read_text())
        score = 100 - model["x"] - 10 * (day - model["day"])
        (output / os.environ.get("SAVES", "report.json")).write_text(json.dumps({"score": score, "day": day}))
    nni.report_final_result(score)
"""
EVALUATING = {"train": stage(X=[1, 2], reduce=1), "evaluate": stage("train")}


def night(project, stages, day, noise=0, env=None, champion=None, **keys):
    env = {"DAY": str(day), "NOISE": str(noise), **(env or {})}
    pipeline(project, stages, SCRIPT, env=env, champion={"repeats": 2, "candidates": 1, **(champion or {})}, **keys)
    return project.run(run_id=str(day))["champion"]


def facts(champion):
    folder = champion["upstream"].get("train", champion["output"])
    return champion["version"], champion["change"], champion["value"], Path(folder, "model.json").read_text()


def test_the_stored_model_is_scored_on_todays_data_and_stays_unless_it_is_beaten(project):
    assert facts(night(project, EVALUATING, 1)) == (1, "promoted", 99, '{"x": 1, "day": 1}')
    bad_data = night(project, EVALUATING, 2, noise=50)
    assert facts(bad_data) == (1, "kept", 89, '{"x": 1, "day": 1}')
    drifted = night(project, EVALUATING, 5)
    assert facts(drifted) == (2, "refreshed", 99, '{"x": 1, "day": 5}')
    assert (drifted["stored"]["mean"], drifted["record"]["upstream"]["train"]["runId"]) == (59, "5")


@pytest.mark.parametrize("training", [{"X": [1]}, {"inputs": {"X": 1}}], ids=["tuned", "untuned"])
def test_a_stage_that_prepares_the_data_is_todays_also_for_the_stored_model(project, training):
    stages = {"prepare": stage(), "train": stage("prepare", **training), "evaluate": stage("prepare", "train")}
    night(project, stages, 1, env={"SAVES": "predictions.npy"})
    assert facts(night(project, stages, 3, noise=50)) == (1, "kept", 79, '{"x": 1, "day": 1}')


def test_a_last_stage_that_trains_is_refreshed_although_old_data_scores_higher(project):
    stages = {"prepare": stage(), "train": stage("prepare", X=[1])}
    night(project, stages, 1)
    second = night(project, stages, 9)
    assert (facts(second), second["stored"]["mean"]) == ((2, "refreshed", 90, '{"x": 1, "day": 9}'), 98)


@pytest.mark.parametrize(
    ("saves", "named"), [("exported.onnx", None), ("booster.txt", None), ("report.json", ["train", "evaluate"])]
)
def test_a_last_stage_that_saves_a_model_or_is_named_as_making_one_is_refreshed(project, saves, named):
    for day, noise in ((1, 0), (2, 50)):
        champion = night(project, EVALUATING, day, noise, {"SAVES": saves}, {"modelStages": named})
    assert facts(champion) == (2, "refreshed", 49, '{"x": 51, "day": 2}')
    assert (f"counts as training, because it saves {saves}" in champion["reason"]) == (not named)


def test_model_stages_must_exist(project):
    pipeline(project, EVALUATING, champion={"modelStages": ["trian"]})
    assert "champion.modelStages: there is no stage 'trian'. Did you mean" in project.refusal(command="validate")


@pytest.mark.parametrize("platform", ["local", "remote"])
def test_its_settings_defend_with_tonights_model_although_reduce_has_dropped_that(project, host, platform):
    service = remote(machine(host, "box", project.variables)) if platform == "remote" else {"platform": "local"}
    night(project, EVALUATING, 1, trainingService=service)
    second = night(project, EVALUATING, 4, env={"PREFER": "2"}, trainingService=service)
    assert (facts(second), second["challenger"]["mean"]) == ((2, "refreshed", 99, '{"x": 1, "day": 4}'), 98)
    assert second["record"]["python"] == second["record"]["upstream"]["train"]["python"] is not None


def test_a_pipeline_that_has_gained_a_stage_still_defends_its_champion(project):
    night(project, {"train": stage(X=[1])}, 1)
    second = night(project, {"prepare": stage(), "train": stage(X=[5], inputs={"a": link("prepare.number")})}, 2)
    assert (facts(second), second["heritage"]) == ((2, "refreshed", 97, '{"x": 1, "day": 2}'), {"prepare": {}})


@pytest.mark.parametrize("evaluates", [False, True])
def test_a_champion_whose_upstream_settings_fail_does_not_take_those_of_another_trial(project, evaluates):
    script = """
        if "W" in parameters and parameters["W"] == int(os.environ["FAILS"]):
            sys.exit(1)
        if os.environ["NNI_STAGE"] == "train":
            open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").write(os.environ["NNI_EXP_ID"])
        nni.report_final_result(parameters.get("w", 0))
    """
    width = {"w": link("prepare.parameters.W")}
    stages = {"prepare": stage(W=[1, 2]), "train": stage(inputs=width)}
    stages |= {"evaluate": stage(inputs=width | {"model": link("train.output")})} if evaluates else {}
    for day, fails in enumerate((0, 2)):
        pipeline(project, stages, script, env={"FAILS": str(fails)}, champion={"repeats": 2, "modelStages": ["train"]})
        champion = project.run(run_id=str(day))["champion"]
    assert (champion["version"], champion["change"], champion["heritage"]["prepare"]) == (1, "kept", {"W": 2})
    assert "An earlier stage has failed with its settings" in champion["reason"]


def test_a_defender_whose_parameters_were_carried_over_says_so(project):
    night(project, {"train": stage(X=[1])}, 1)
    second = night(project, {"train": stage(X=[5], NEW=[7])}, 2, champion={"refresh": False})
    assert (second["change"], second["defender"]["parameters"]) == ("kept", {"X": 1, "NEW": 7})
    assert "has defended with other parameters than its own" in second["reason"]


def test_a_renamed_stage_keeps_its_stored_model(project):
    night(project, EVALUATING, 1)
    stages = {"fit": stage(X=[1, 2], reduce=1), "evaluate": stage(inputs={"train": link("fit.output")})}
    assert facts(night(project, stages, 2, noise=50)) == (1, "kept", 89, '{"x": 1, "day": 1}')
    third = night(project, stages, 5)
    assert (third["change"], third["heritage"]) == ("refreshed", {"fit": {"X": 1}})


def test_an_earlier_stage_runs_the_champions_settings_if_its_search_has_not(project):
    night(project, {"train": stage(X=[1], OLD=[0], reduce=1), "evaluate": stage("train")}, 1)
    stages = {"train": stage(X=[3, 4], NEW=[7], reduce=1), "evaluate": stage("train")}
    second = night(project, stages, 5)
    assert (facts(second), second["heritage"]) == (
        (2, "refreshed", 99, '{"x": 1, "day": 5}'),
        {"train": {"X": 1, "NEW": 7}},
    )
    assert "Its parameters have changed" in second["reason"]
    assert "The champion loses its parameter train.OLD" in project._started[-1].errors()
    assert project.run("--resume", run_id="5")["stages"]["train"]["trials"]["SUCCEEDED"] == 3


def test_old_data_does_not_defend_a_tuned_last_stage_that_saves_nothing(project):
    script = """
        if os.environ["NNI_STAGE"] == "prepare":
            open(os.environ["NNI_OUTPUT_DIR"] + "/data", "w").write(os.environ["EASE"])
        else:
            nni.report_final_result(parameters["X"] + int(open(parameters["prepare"] + "/data").read()))
    """
    for ease, options in (("90", [1]), ("40", [5])):
        stages = {"prepare": stage(), "train": stage("prepare", X=options)}
        champion = pipeline(project, stages, script, env={"EASE": ease}, champion={"repeats": 2}).run(run_id=ease)[
            "champion"
        ]
    assert (champion["change"], champion["value"]) == ("promoted", 45)
