"""What each format version stored must go on opening. A folder here is never written again."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from nni_airflow import load_champion, load_trials
from nni_airflow.config.loading import load_sweep
from nni_airflow.config.masking import masked
from nni_airflow.config.pipeline import pipeline_of
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.planning.planner import plan_run
from nni_airflow.engine.planning.versions import config_version
from nni_airflow.engine.reading.results import describe_trials
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.batches import Batches
from nni_airflow.engine.stored.format import migrated
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.summary import summarize
from nni_airflow.testing import eventually
from nni_airflow.transport.storage import Folder
from nni_airflow.web.run_view import RunView
from tests.support.project import uniform

FORMAT_1 = Path(__file__).parent / "1"


def test_a_journal_of_format_1_opens_whole():
    trials = load_trials(FORMAT_1 / "recurring" / "first")
    assert [(trial["stage"], trial["state"]) for trial in trials] == [
        ("search", "SUCCEEDED"),
        ("search", "FAILED"),
        ("search", "SUCCEEDED"),
        *[("champion", "SUCCEEDED")] * 2,
    ]
    assert all(trial["value"] == trial["parameters"]["x"] for trial in trials if trial["state"] == "SUCCEEDED")
    assert trials[0]["intermediates"] == [0.5]


def test_a_history_of_format_1_starts_the_next_run_and_defends_its_champion(project):
    shutil.copytree(FORMAT_1, project.root)
    winner = load_trials(FORMAT_1 / "recurring" / "first")[-1]["parameters"]
    project.name = "recurring"
    keys = {"searchSpace": {"x": uniform()}, "warmStart": True, "champion": {"repeats": 2}, "maxTrialNumber": 1}
    champion = project.write(**keys).run()["champion"]
    assert project.trials()[0]["parameters"] == winner
    assert (champion["promoted"], champion["runId"], champion["parameters"]) == (False, "first", winner)
    assert (champion["defender"]["parameters"], champion["version"]) == (winner, 1)


def test_a_champion_of_format_1_is_a_version_wherever_its_root_is_now():
    run = Run.open(str(FORMAT_1 / "recurring" / "first"))
    champion = load_champion("recurring", FORMAT_1)
    assert champion == summarize(run.read_state(), run)["champion"]
    assert [champion[key] for key in ("version", "change", "metric", "mode")] == [1, "promoted", "default", "maximize"]
    assert (champion["date"], Path(champion["output"], "model").exists()) == ("2026-01-01T00:00:00+00:00", True)


@pytest.mark.slow
def test_the_champions_of_a_pipeline_of_format_1_can_be_restored_and_defended(project):
    def model(champion):
        return Path(champion["upstream"]["train"], "model").read_text()

    shutil.copytree(FORMAT_1, project.root)
    shutil.copytree(FORMAT_1 / "sources" / "versions", project.folder, dirs_exist_ok=True)
    project.name = "versions"
    assert [model(load_champion("versions", project.root, version=number)) for number in (1, 2)] == ["1", "5"]
    assert (
        "A later date, 2026-01-05"
        in project.run("--logical-date", "2026-01-04", run_id="backfill")["champion"]["reason"]
    )
    kept = project.run(run_id="kept")["champion"]
    assert (kept["version"], kept["stored"]["mean"], Path(kept["output"]).is_dir()) == (2, 5, True)
    assert model(project.cli("--restore", "1", "--json", command="champion", run_id=None).json()) == "1"
    promoted = project.run(run_id="promoted")["champion"]
    assert (promoted["version"], promoted["promotion"], model(promoted)) == (4, 3, "3")


def test_a_champion_of_format_1_with_a_mistyped_year_blocks_no_night(project):
    shutil.copytree(FORMAT_1, project.root)
    (path,) = project.root.glob("recurring/_history/champions/*")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"date": 7e9}))
    project.name = "recurring"
    script = "open(os.environ['NNI_OUTPUT_DIR'] + '/model', 'w'); nni.report_final_result(parameters['x'])"
    champion = project.write(script, searchSpace={"x": [2]}, champion={"repeats": 2}).run()["champion"]
    assert (champion["version"], champion["change"]) == (2, "promoted")


def test_a_steered_pipeline_of_format_1_resumes_and_keeps_every_trial(project):
    shutil.copytree(FORMAT_1, project.root)
    shutil.copytree(FORMAT_1 / "code", project.folder, dirs_exist_ok=True)
    project.name = "pipeline"
    before = project.trials("steered")
    assert [(trial["stage"], trial["attempts"]) for trial in before[:4]] == [
        *[("first", attempts) for attempts in (1, 4, 1)],
        ("second", 1),
    ]
    assert project.run("--resume", run_id="steered")["best"]["parameters"] == {"y": 5, "base": 1}
    assert project.trials("steered") == before


def test_every_kind_of_record_has_a_stored_sample_that_reads():
    others = list(map(json.loads, (FORMAT_1 / "other-records.jsonl").read_text().splitlines()))
    records = [
        *(record for plan in FORMAT_1.glob("*/*/plan.json") for record in Batches(Folder(plan.parent)).read()),
        *(map(r.CODEC.unpack, migrated({"format": 1, "records": others}, "batch", str)["records"])),
        *map(r.CODEC.unpack, map(json.loads, (FORMAT_1.parent / "2" / "other-records.jsonl").read_text().splitlines())),
    ]
    assert set(map(type, records)) == {leaf for kind in r.Record.__args__ for leaf in kind.__subclasses__() or [kind]}


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("configs/*")), ids=lambda path: path.stem)
def test_a_config_as_plans_of_format_1_store_it_loses_nothing(path):
    stored = json.loads(path.read_text())
    sweep = Sweep.model_validate(migrated({"format": 1, "sweep": json.loads(path.read_text())}, "plan", str)["sweep"])
    assert list(pipeline_of(sweep)) == (list(stored["stages"]) or ["search"])
    now = masked(sweep)
    for name, stage in stored["stages"].items():
        assert stage.items() <= now["stages"][name].items()
    assert now | {"stages": None} == stored | {"stages": None}


@pytest.mark.parametrize(
    ("name", "best"), [("no-direction", 1), ("stages", 1), ("nested", 0), ("killed", 1), ("hyperband", 3)]
)
def test_a_run_of_format_1_opens_whole_although_its_file_means_something_else_today(name, best):
    """`trials.json` is what that release listed. A trial of a small budget is no longer the best."""
    run = Run.open(str(FORMAT_1 / name / "old"))
    trials = [trial | {"output": None} for trial in describe_trials(run.read_state(), run)]
    assert trials == [trial | {"output": None} for trial in json.loads((FORMAT_1 / name / "trials.json").read_text())]
    assert summarize(run.read_state(), run)["best"]["number"] == best
    assert len(RunView(run).snapshot()["news"]["trials"]) == len(trials)


def test_a_stage_of_format_1_keeps_the_direction_that_it_ran_in():
    first, second = (stage.sweep for stage in Run.open(str(FORMAT_1 / "stages" / "old")).pipeline.values())
    assert [first.objective[0].mode, first.assessor.mode, second.objective[0].mode] == [
        "minimize",
        "maximize",
        "maximize",
    ]


def test_a_history_of_format_1_has_the_best_of_the_largest_budget_first():
    (entry,) = Run.open(str(FORMAT_1 / "hyperband" / "old")).history.runs(until=math.inf)
    assert [trial["parameters"]["TRIAL_BUDGET"] for trial in entry["stages"]["search"]["trials"]] == [3, 1, 1, 1]


def test_a_file_that_is_refused_today_still_finds_its_runs_of_format_1(project):
    shutil.copytree(FORMAT_1, project.root)
    project.name, project.file = "no-direction", FORMAT_1 / "sources" / "no-direction.yml"
    assert "quotes" in project.refusal(command="validate")
    assert len(project.cli("--format", "json", command="trials", run_id=None).json()) == 2


def test_an_unfinished_run_of_format_1_goes_on_with_its_own_plan(project):
    shutil.copytree(FORMAT_1, project.root)
    project.name = "nested"
    before = project.trials("old")
    assert Dispatcher(project.open("old"), lookup=None).dispatch()
    assert project.trials("old")[:2] == before[:2]
    assert [(trial["parameters"]["x"], trial["value"]) for trial in project.trials("old")[2:]] == [("wait", 1), (7, 7)]


def test_a_run_of_a_later_format_does_not_hide_the_others(project):
    project.write().run()
    (later := project.root / project.name / "later").mkdir()
    (later / "plan.json").write_text('{"format": 99}')
    listing = project.cli("--format", "json", command="trials", run_id=None)
    assert (len(listing.json()), "version 99" in listing.errors()) == (3, True)


def test_stating_the_direction_that_a_run_of_format_1_had_keeps_its_results():
    old = Run.open(str(FORMAT_1 / "stages" / "old")).pipeline["first"]
    keys = yaml.safe_load((FORMAT_1 / "sources" / "stages.yml").read_text()) | {"objective": {"mode": "minimize"}}
    assert config_version(pipeline_of(Sweep.model_validate(keys))["first"]) != config_version(old)  # its assessor's
    keys["stages"]["first"]["assessor"]["classArgs"] = {"optimize_mode": "maximize"}
    keys["stages"]["first"]["tuner"]["classArgs"] = {"optimize_mode": "minimize"}
    assert config_version(pipeline_of(Sweep.model_validate(keys))["first"]) == config_version(old)


def test_a_trial_on_a_runner_of_an_earlier_release_is_rerun_at_no_cost(project):
    script = "note('began'); len(open(os.environ['NOTES'] + '/began').read()) > 1 or wait_for('never')"
    process = project.write(f"{script}; nni.report_final_result(1)", maxTrialLosses=0, maxTrialNumber=1).start()
    project.await_notes("began")
    process.kill()
    for each in sorted(project.processes(), key=lambda each: each.pid):
        each.kill()
    eventually(lambda: not project.processes())
    (status,) = project.root.glob("test/one/environments/*/status.json")
    status.write_text(json.dumps({"state": "ready", "protocol": 1}))
    assert project.run("--resume")["best"]["attempts"] == 2


def test_how_a_clusters_environment_ended_is_read_as_format_1_marked_it(project, share):
    storage = {"storageType": "nfs", "server": "files", "path": "/", "localMountPoint": str(share)}
    run = project.write(trainingService={"platform": "kubernetes", "dockerImage": "python", "storage": storage}).plan()
    run.storage.write("environments/old/submitted", b"")
    run.storage.write("environments/old/end.json", (FORMAT_1 / "end.json").read_bytes())
    (service,) = Services(run).values()
    service.list_workloads = dict
    status = service.status(["old"])["old"]
    assert (status.state, status.reason) == ("stopped", "it was released")


@pytest.mark.parametrize("has_stages", [False, True])
def test_a_run_that_began_with_tpe_as_the_default_goes_on_with_it(project, has_stages):
    keys = {"tuner": None, "objective": {"mode": "maximize"}, **({"stages": {"only": {}}} if has_stages else {})}
    file = load_sweep(project.write(**keys).file)
    run = plan_run(replace(file, sweep=file.sweep.with_default_tuner("TPE")), str(project.root), "one")
    plan = json.loads(run.storage.read("plan.json"))
    run.storage.write("plan.json", json.dumps({k: v for k, v in plan.items() if k != "default_tuner"}).encode())
    project.run("--resume")
    before = project.trials()
    project.write(**keys, maxTrialNumber=4).run("--resume")
    assert (project.open().last.sweep.algorithm.name, project.trials()[:3]) == ("TPE", before)
    assert "Auto spreads 10 trials evenly" in project.cli(run_id="two").errors()
