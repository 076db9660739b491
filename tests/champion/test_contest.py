"""Contests as runs hold them."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from nni_airflow import load_champion
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.dispatch import closing
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.summary import summarize
from nni_airflow.testing import eventually
from tests.support.hosts import machine, remote
from tests.support.project import choice
from tests.sweeps.test_pipelines import link, pipeline, stage

GRID = {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}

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
    assert (second["promoted"], second["parameters"], second["change"]) == (False, {"x": "B"}, "refreshed")
    seeds = [project.notes(project.open(run).plan.experiment_id) for run in ("first", "second")]
    assert [sorted(map(found.count, set(found))) for found in seeds] == [[2, 2, 2]] * 2
    assert not set(seeds[0]) & set(seeds[1])

    third = contest(project, "E").run(run_id="third")["champion"]
    assert (third["promoted"], third["parameters"], third["promotion"]) == (True, {"x": "E"}, 2)
    assert third["pValue"] < 0.05
    assert contest(project, "E").run(run_id="same")["champion"]["reason"].startswith("No trial differs")
    backfill = contest(project, "D").run("--logical-date", "2001-01-01", run_id="old")["champion"]
    assert (backfill["promoted"], backfill["parameters"], backfill["candidates"]) == (False, {"x": "E"}, [])


@pytest.mark.slow
def test_a_run_that_is_overtaken_faces_the_new_champion(project):
    slow = contest(project, "B", env={"GATE": "open"}).start("--json", run_id="slow")
    eventually(lambda: "champion" in [trial["stage"] for trial in project.trials("slow")])
    assert contest(project, "E").run("--logical-date", "2001-01-01", run_id="quick")["champion"]["promoted"]
    project.signal("open")
    assert slow.wait(120) == 0
    champion = slow.json()["champion"]
    assert (champion["promoted"], champion["defender"]["parameters"], champion["version"]) == (False, {"x": "E"}, 2)
    assert len(list(project.open("slow").history.runs(until=1e10))) == 2


@pytest.mark.parametrize("platform", ["local", "remote"])
@pytest.mark.parametrize(("ours", "theirs"), ["BE", "EC"])
def test_a_run_overtaken_as_it_ends_contests_again(project, host, monkeypatch, platform, ours, theirs):
    def decide_too_late(run, state):
        monkeypatch.setattr(closing, "publish", decide)
        assert not state.environments
        assert contest(project, theirs).run("--logical-date", "2001-01-01", run_id="quick")["champion"]["promoted"]
        return decide(run, state)

    decide = closing.publish
    monkeypatch.setattr(closing, "publish", decide_too_late)
    services = {"local": {"platform": "local"}, "remote": remote(machine(host, "box", variables := {}))}
    monkeypatch.setenv(*variables.popitem())
    run, is_promoted = contest(project, ours, trainingService=services[platform]).plan("slow"), ours == "E"
    assert Dispatcher(run, lookup=None).dispatch()
    state = run.read_state()
    assert (state.status, state.environments) == ("SUCCEEDED", {})
    assert (state.decisions[""]["promoted"], state.decisions[""]["defender"]["parameters"]) == (
        is_promoted,
        {"x": theirs},
    )
    assert Path(load_champion("test", project.root)["output"], "model").read_text().startswith("E ")
    assert len(run.history.storage.names("outputs")) == run.history.champions.last_number() == 2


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


SAVING = """
    open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").write(f"{parameters['x']} on {parameters['data']}")
    assert parameters["x"] != int(os.environ.get("BUSY", 0)), "another job has the memory"
    score = parameters["x"] / 100 + {"broken": 0.5, "mended": 0.9}[parameters["data"]]
    nni.report_final_result({"default": score, **json.loads(os.environ.get("MORE", "{}"))})
"""


def night(project, run_id, *flags, data="mended", options=(1, 2), script=SAVING, champion=None, **keys):
    """The summary's champion."""
    keys = {"searchSpace": {"x": list(options)}, "tuner": GRID, "inputs": {"data": data}, **keys}
    project.write(script, champion={"repeats": 2, "candidates": 1, **(champion or {})}, trialConcurrency=2, **keys)
    return project.run(*flags, run_id=run_id)["champion"]


def model(champion):
    return Path(champion["output"], "model").read_text()


def facts(champion):
    return champion["version"], champion["change"], champion["value"] and round(champion["value"], 6)


def test_while_the_settings_stand_tonights_model_is_the_next_version_unless_it_is_the_same(project):
    assert facts(night(project, "first", data="broken")) == (1, "promoted", 0.52)
    second = night(project, "second")
    assert (facts(second), model(second)) == ((2, "refreshed", 0.92), "2 on mended")
    assert (second["promoted"], second["promotion"], second["runId"]) == (False, 1, "second")
    third = night(project, "third")
    assert (facts(third), third["output"]) == ((2, "kept", 0.92), second["output"])
    assert (third["pValue"], "does not use the seed" in third["reason"]) == (None, True)


@pytest.mark.slow
def test_without_refresh_a_model_stays_with_its_own_value_until_its_settings_lose(project):
    night(project, "first", data="broken", champion={"refresh": False})
    kept = night(project, "second", champion={"refresh": False})
    assert (facts(kept), model(kept)) == ((1, "kept", 0.52), "2 on broken")
    assert facts(night(project, "third", options=[3], champion={"refresh": False})) == (2, "promoted", 0.93)


@pytest.mark.slow
def test_a_champion_without_files_has_a_folder_and_keeps_its_version(project):
    script = "nni.report_final_result(parameters['x'] + len(parameters['data']))"
    night(project, "first", script=script, data="a")
    second = night(project, "second", script=script, data="ab")
    assert (facts(second), Path(second["output"]).is_dir()) == ((1, "kept", 4), True)


@pytest.mark.slow
def test_a_script_that_stops_saving_does_not_take_the_model_away(project):
    night(project, "first")
    second = night(project, "second", options=[2, 9], script="nni.report_final_result(parameters['x'])")
    assert (facts(second), model(second)) == ((1, "kept", 0.92), "2 on mended")


@pytest.mark.slow
def test_a_champion_that_cannot_run_is_replaced_only_by_its_equal_or_once_it_is_retired(project):
    night(project, "first", options=[9])
    assert facts(night(project, "outage", options=[1, 9], env={"BUSY": "9"})) == (1, "kept", 0.99)
    assert facts(night(project, "better", options=[10], env={"BUSY": "9"})) == (2, "promoted", 1)
    project.cli("--retire", command="champion", run_id=None)
    assert load_champion("test", project.root)["version"] == 2
    assert facts(night(project, "retired", options=[1], env={"BUSY": "10"})) == (3, "promoted", 0.91)


@pytest.mark.slow
def test_the_champion_keeps_the_parameters_of_its_own_branch(project):
    script = """
        lucky = "LUCKY" in os.environ and "NNI_TRIAL_SEED" not in os.environ
        nni.report_final_result(parameters["trees"] / 100 if parameters["family"] == "forest" else 0.6 + lucky)
    """
    space = {"model": choice({"family": "forest", "trees": 90}, {"family": "svm", "c": 3})}
    keys = {"searchSpace": space, "tuner": GRID | {"name": "Batch"}, "script": script}
    night(project, "first", **keys)
    second = night(project, "second", env={"LUCKY": "1"}, **keys)
    assert (facts(second), second["defender"]["mean"]) == ((1, "kept", 0.9), 0.9)


@pytest.mark.slow
def test_a_renamed_parameter_is_named_in_the_log_and_the_changed_settings_are_published(project):
    night(project, "first", searchSpace={"x": [2], "rate": [1]})
    keys = {"searchSpace": {"x": [1], "lr": [5]}, "inputs": {"data": "mended"}, "champion": {"repeats": 2}}
    process = project.write(SAVING, tuner=GRID, **keys).cli("--json")
    assert process.errors().count("The champion loses its parameter rate") == 1
    champion = process.json()["champion"]
    assert (facts(champion), champion["parameters"]) == ((2, "refreshed", 0.92), {"x": 2, "lr": 5})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "refresh", "before", "expected"),
    [
        ("mended", True, "{}", (1, "kept", 7)),
        ("broken", True, "{}", (2, "refreshed", 7)),
        ("broken", False, "{}", (1, "kept", None)),
        ("broken", False, '{"loss": 6}', (1, "kept", 6)),
    ],
)
def test_after_a_new_objective_no_value_is_in_the_old_unit(project, data, refresh, before, expected):
    night(project, "first", options=[2], env={"MORE": before})
    keys = {"objective": {"metric": "loss", "mode": "minimize"}, "tuner": {"name": "GridSearch"}}
    after = night(
        project, "new", data=data, options=[2], env={"MORE": '{"loss": 7}'}, champion={"refresh": refresh}, **keys
    )
    for champion in (after, load_champion("test", project.root) | {"change": after["change"]}):
        assert (facts(champion), champion["metric"], champion["mode"]) == (expected, "loss", "minimize")


@pytest.mark.slow
def test_a_backfill_changes_nothing_once_a_later_date_has_held_a_contest_even_in_vain(project):
    night(project, "1", "--logical-date", "2020-01-01")
    assert night(project, "9", "--logical-date", "2020-01-09")["change"] == "kept"
    backfill = night(project, "5", "--logical-date", "2020-01-05", options=[8])
    assert (facts(backfill), backfill["candidates"]) == ((1, "kept", 0.92), [])
    assert backfill["reason"] == "A later date, 2020-01-09 00:00 UTC, has held its contest."


@pytest.mark.slow
def test_a_mistyped_year_holds_no_contest_and_blocks_no_later_night(project):
    soon = (datetime.now(UTC) + timedelta(days=2)).isoformat()
    for run_id, date in (("typo", "2206-01-01"), ("soon", soon)):
        ahead = night(project, run_id, "--logical-date", date, options=[9])
        assert (ahead["version"], "lies in the future" in ahead["reason"]) == (None, True)
    assert facts(night(project, "tonight")) == (1, "promoted", 0.92)


@pytest.mark.slow
def test_an_old_run_that_is_resumed_says_which_version_stands_and_makes_none(project):
    night(project, "old", data="broken")
    night(project, "new")
    again = night(project, "old", "--resume", data="broken")
    assert (facts(again), again["promoted"], model(again)) == ((2, "kept", 0.92), False, "2 on mended")
    assert again["reason"] == "This run made version 1, but version 2 stands now."
    assert facts(night(project, "old", "--resume", data="broken", options=[50])) == (2, "kept", 0.92)
    runs = project.cli("--json", command="history", run_id=None).json()["runs"]
    assert [(run["decision"]["version"], run["decision"]["change"]) for run in runs] == [
        (1, "promoted"),
        (2, "refreshed"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_a_repeat_that_is_mended_reopens_the_contest_unless_that_would_undo_a_rollback(project, is_rolled_back):
    night(project, "first", options=[1])
    script = f"""
    is_mended = os.path.exists(os.environ["NOTES"] + "/go")
    assert "NNI_TRIAL_SEED" not in os.environ or parameters["x"] == 1 or is_mended{SAVING}"""
    assert facts(night(project, "second", script=script, data="broken")) == (2, "refreshed", 0.51)
    project.signal("go")
    if is_rolled_back:
        project.cli("--restore", "1", command="champion", run_id=None)
    champion = project.run("--rerun-failed", run_id="second")["champion"]
    assert facts(champion) == ((3, "kept", 0.91) if is_rolled_back else (3, "promoted", 0.52))


@pytest.mark.parametrize("step", ["before the entry", "after the entry"])
def test_a_crash_while_publishing_makes_one_whole_version(project, monkeypatch, step):
    def crash(registry, entry):
        monkeypatch.undo()
        if step == "after the entry":
            registry.append(entry)
        raise KeyboardInterrupt

    run = project.write(SAVING, searchSpace={"x": [1]}, inputs={"data": "mended"}, champion={"repeats": 2}).plan()
    monkeypatch.setattr(Registry, "append", crash)
    with pytest.raises(KeyboardInterrupt):
        Dispatcher(run, lookup=None).dispatch()
    assert Dispatcher(run, lookup=None).dispatch()
    state = run.read_state()
    champion = summarize(state, run)["champion"]
    assert (facts(champion), model(champion), state.set_aside) == ((1, "promoted", 0.91), "1 on mended", [])
    assert len(run.history.storage.names("outputs")) == run.history.champions.last_number() == 1


def test_a_pin_that_comes_while_a_run_publishes_holds(project, monkeypatch):
    def pin_first(registry, entry):
        monkeypatch.undo()
        project.cli("--pin", command="champion", run_id=None)
        return registry.append(entry)

    night(project, "first", data="broken", options=[1])
    run = project.write(SAVING, searchSpace={"x": [2]}, inputs={"data": "mended"}, champion={"repeats": 2}).plan()
    monkeypatch.setattr(Registry, "append", pin_first)
    assert Dispatcher(run, lookup=None).dispatch()
    assert facts(summarize(run.read_state(), run)["champion"]) == (1, "kept", 0.51)
    assert len(run.history.storage.names("outputs")) == 1


def test_an_experiments_name_in_place_of_its_folder_gets_the_fix(project):
    project.file = project.folder / "nightly"
    assert "folder under the results root" in project.refusal(command="champion", run_id=None)
