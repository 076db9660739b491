"""A history has one owner. DAGs run here through their operators, in this process."""

import json
import math
import runpy
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from nni_airflow import load_champion
from nni_airflow.cli.common import find_run
from nni_airflow.cli.main import main
from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.planning.claiming import ClaimLostError, choose_history, claim_history, claimant_of
from nni_airflow.engine.planning.planner import plan_run
from nni_airflow.engine.stored.history import history_in
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError
from nni_airflow.testing import eventually
from nni_airflow.web.history_view import describe_history
from tests.support.operators import plan, result, tasks

SCRIPT = """
    open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").write(str(parameters["x"]))
    if "NNI_TRIAL_SEED" in os.environ and parameters["x"] == 7:
        note("contests"), wait_for("go")
    nni.report_final_result(parameters["x"])
"""


def write(project, x=1, **keys):
    keys = {"champion": {"repeats": 2}, "keepRuns": 1, "experimentWorkingDirectory": str(project.root), **keys}
    return project.write(SCRIPT, searchSpace={"x": [x]}, maxTrialNumber=1, trialConcurrency=2, **keys).file


def run_dag(dag_id, file, x=None, run_id="one", **arguments):
    first, last = tasks(dag_id, file, x, **arguments)
    run = plan(first, run_id)
    assert Dispatcher(run, lookup=None).dispatch()
    return result(last, run)


def refusal(operator):
    from airflow.sdk.exceptions import AirflowFailException

    with pytest.raises(AirflowFailException) as caught:
        plan(operator)
    return str(caught.value)


def model(summary):
    return Path(summary["champion"]["output"], "model").read_text()


def name(run):
    return Path(run.experiment).name


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_the_release_left_it(project):
    for folder in project.root.glob("*/_history/owners"):
        shutil.rmtree(folder)


@pytest.mark.slow
def test_two_dags_on_one_unnamed_file_keep_their_own_models_and_commands_find_both(project):
    file = write(project, experimentName=None)
    first, second = run_dag("a", file, 5), run_dag("b", file, 2)
    assert [(model(found), found["assets"]) for found in (first, second)] == [
        ("5", ["my prøject_config.champion"]),
        ("2", ["my prøject_config--b.tune.champion"]),
    ]
    assert Path(first["best"]["output"], "model").exists()
    assert project.cli("--format", "json", command="trials", run_id=None).json()[0]["value"] == 2
    assert f"{first['run']} or {second['run']}" in project.refusal(command="trials")
    shutil.rmtree(Path(first["run"]).parent)
    assert run_dag("b", file, 3, "two")["champion"]["promotion"] == 2


def test_task_groups_of_one_dag_are_two_owners(project):
    file = write(project, experimentName=None)
    names = [name(plan(tasks("d", file, group_id=group)[0])) for group in ("eu", "us", "eu", "us")]
    assert names == ["my prøject_config", "my prøject_config--d.us"] * 2
    plan(tasks("d", write(project), group_id="eu")[0])
    said = refusal(tasks("d", file, group_id="us")[0])
    assert "belongs to the task group eu of the DAG d, so the task group us of the DAG d cannot" in said
    assert name(plan(tasks("d", file, group_id="us", experiment_name="us")[0])) == "us"


def test_build_dag_has_the_same_ways_out(project):
    from nni_airflow import build_dag

    def planner(**arguments):
        return build_dag(project.file, **arguments).get_task("plan")

    write(project)
    assert plan(planner()).owns_history
    said = refusal(planner(dag_id="staging"))
    assert "belongs to the DAG test, so the DAG staging cannot" in said
    assert said.endswith("--to-dag=staging")
    assert not plan(planner(dag_id="staging", read_only_history=True)).owns_history
    assert name(plan(planner(dag_id="staging", experiment_name="staged"))) == "staged"
    with pytest.raises(InputError, match=r"build_dag\(\): readOnlyHistory"):
        planner(read_only_history="perhaps")


def test_a_function_with_a_written_name_has_one_owner(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW__NNI__ROOT", str(project.root))
    source = """
        from airflow.sdk import DAG
        from nni_airflow.decorator import sweep_task
        @sweep_task(space={"x": [1]}, trials=1, mode="maximize")
        def train(x): return x
        dags = []
        for dag_id in "ab":
            with DAG(dag_id) as dag:
                train(), train.override(task_id="named", experiment_name="churn")()
            dags.append(dag)
    """
    first, second = runpy.run_path(str(project.add("dag.py", source)))["dags"]
    assert [name(plan(dag.get_task("train.plan"))) for dag in (first, second)] == ["a.train", "b.train"]
    plan(first.get_task("named.plan"))
    assert "belongs to the task group named of the DAG a" in refusal(second.get_task("named.plan"))


def test_an_asset_that_is_written_out_is_not_shared_by_two_histories(project):
    file = write(project, experimentName=None, champion={"asset": "model"})
    plan(tasks("a", file)[0])
    assert "champion.asset: 'model' announces the champions of the task group" in refusal(tasks("b", file)[0])


@pytest.mark.slow
def test_a_staging_copy_is_refused_and_as_a_reader_learns_and_prunes_only_its_own_runs(project):
    file = write(project, warmStart=True)
    production = run_dag("production", file)
    before = contents(project.root)
    assert "read_only_history=True" in refusal(tasks("staging", file, 9)[0])
    assert contents(project.root) == before
    old, new = (run_dag("staging", file, 9, run_id, read_only_history=True) for run_id in ("one", "two"))
    assert (new["champion"]["promoted"], model(new), new["assets"]) == (False, "1", [])
    assert new["champion"]["reason"] == "This run only reads the history."
    assert [entry["dagId"] for entry in Run.open(new["run"]).read_past()] == ["production"]
    assert [Path(found["best"]["output"]).exists() for found in (production, old, new)] == [True, False, True]
    kept = contents(project.root / "test" / "_history") | contents(Path(production["run"]))
    assert kept == before


@pytest.mark.slow
def test_the_refusals_command_hands_a_history_over_with_its_champion_and_its_runs(project):
    file = write(project)
    old = run_dag("old", file, 5)
    command = shlex.split(refusal(tasks("new", file)[0]).rpartition("run: ")[2])
    assert main(command[1:]) == 0
    new = run_dag("new", file, 2, "two")
    assert (new["champion"]["promoted"], model(new), Path(old["best"]["output"]).exists()) == (False, "5", False)
    assert "belongs to the task group tune of the DAG new" in refusal(tasks("old", file)[0])
    assert result(tasks("old", file)[1], Run.open(old["run"]))["assets"] == []
    history = history_in(str(project.root / "test"))
    shown = describe_history(history, "new")
    assert ([run["dagRunId"] for run in shown["runs"]], len(shown["versions"])) == ([None, "two"], 1)
    assert describe_history(history, "stranger") == {"runs": [], "versions": [], "champion": None, "actions": []}


@pytest.mark.slow
def test_each_version_is_announced_and_a_restore_even_by_a_run_that_goes_on_to_fail(project):
    file, events = write(project), []
    tried = project.run(run_id="tried")["champion"]
    first, last = tasks("d", file)
    run = plan(first, "one", events=events)
    assert Dispatcher(run, lookup=None).dispatch()
    assert (events, result(last, run, events)["champion"]["change"]) == ([mock.ANY], "kept")
    assert events[0] == events[0] | {
        key: tried[key] for key in ("version", "change", "value", "output", "date", "mode")
    }
    assert run_dag("d", file, run_id="two")["assets"] == []
    assert result(last, run)["assets"] == ["test.champion"]  # as when the task is retried

    project.cli("--restore", "1", command="champion", run_id=None)
    plan(first, "three", events=events)
    assert [(event["version"], event["change"]) for event in events] == [(1, "promoted"), (2, "restored")]
    assert result(last, run)["assets"] == run_dag("d", file, run_id="four")["assets"] == []


@pytest.mark.slow
def test_a_run_whose_history_is_handed_over_during_its_contest_promotes_nothing(project):
    write(project, 7)
    process = project.start("--json")
    eventually(lambda: project.notes("contests"))
    assert main(["handover", str(project.root / "test"), "--to-dag", "new"]) == 0
    project.signal("go")
    assert process.wait(120) == 0
    history = project.open().history
    assert (process.json()["champion"]["promoted"], history.champions.last_number(), list(history.runs(math.inf))) == (
        False,
        0,
        [],
    )


def test_a_history_that_is_handed_to_a_file_stays_there(project, capsys):
    plan(tasks("d", file := write(project))[0])
    assert main(["handover", str(project.root / "test"), "--to-file", str(file)]) == 0
    assert f"belongs to the sweep file {file}" in refusal(tasks("d", file)[0])
    assert main(["handover", str(project.root / "tset"), "--to-dag", "d"]) == 2
    assert "There is no history in" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_line_beside_a_dag_reads_and_imports_but_does_not_promote_prune_or_resume(project):
    file = write(project, warmStart=True)
    tried = project.run(run_id="tried")
    deployed = run_dag("d", file, 5)
    assert (tried["champion"]["promotion"], deployed["champion"]["promotion"]) == (1, 2)
    assert project.cli("--format", "json", command="trials", run_id=None).json()[0]["value"] == 5

    write(project, 9, warmStart=True)
    beside = project.cli("--json", run_id="beside")
    assert "belongs to the task group tune of the DAG d" in beside.errors()
    assert (beside.json()["champion"]["promoted"], model(beside.json())) == (False, "5")
    assert Path(deployed["best"]["output"], "model").exists()

    exported = project.notes_folder / "trials.json"
    exported.write_text(json.dumps([{"parameter": {"x": 9}, "value": 9}]))
    project.cli(str(exported), command="import", run_id=None)
    latest = plan(tasks("d", file)[0], "two")
    assert [entry["runId"] for entry in latest.read_past()] == ["imported trials.json", "one", "tried"]
    assert project.run("--resume", run_id=None)["run"] == beside.json()["run"]
    assert project.run("--resume", run_id="two")["champion"]["promotion"] == 3


def reader_of(file, folder):
    reader = shutil.copytree(file.parent, folder / "reader") / file.name
    reader.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"readOnlyHistory": True}))
    return reader


def test_a_file_finds_its_own_latest_run_beside_those_of_readers(project, tmp_path):
    def begin(path, run_id):
        file, root = load_sweep(path), str(project.root)
        plan_run(claim_history(file, root, claimant_of(file)), root, run_id)

    def found(path, run_id=None):
        return find_run(SimpleNamespace(file=str(path), root=None, run_id=run_id)).plan.run_id

    reader = reader_of(file := write(project), tmp_path)
    begin(file, "first")
    with pytest.raises(InputError, match=r"were not made from this file.*--run-id"):
        found(reader)
    begin(reader, "read")
    assert (found(file), found(reader), found(reader, "first")) == ("first", "read", "first")
    begin(file, "second")
    plan(tasks("staging", file, read_only_history=True)[0], "staged")
    assert (found(file), found(reader)) == ("second", "read")

    heir = shutil.copytree(file.parent, tmp_path / "heir") / file.name
    assert main(["handover", str(project.root / "test"), "--to-file", str(heir)]) == 0
    assert found(heir) == "second"
    begin(heir, "third")
    assert (found(file), found(heir)) == ("second", "third")


def test_a_history_is_not_handed_to_a_file_that_only_reads(project, tmp_path, capsys):
    run = plan(tasks("d", file := write(project))[0])
    assert main(["handover", str(project.root / "test"), "--to-file", str(reader_of(file, tmp_path))]) == 2
    assert "readOnlyHistory: true" in capsys.readouterr().err
    assert run.owns_history


@pytest.mark.slow
def test_resume_without_an_id_leaves_a_dags_runs_alone(project):
    run = plan(tasks("d", write(project))[0])
    assert "the latest is of the task group tune of the DAG d" in project.refusal("--resume", run_id=None)
    write(project, readOnlyHistory=True)
    assert "readOnlyHistory is set" in project.refusal("--force")
    assert project.open().plan == run.plan


def test_a_new_version_of_a_bundle_or_a_moved_root_makes_no_new_owner(project, tmp_path):
    names = []
    for version in ("v1", "v2"):
        project.root = project.root.rename(tmp_path / "moved") if names else project.root
        write(project, len(names) + 1, experimentName=None)
        file = shutil.copytree(project.folder, tmp_path / version / "model") / "config.yml"
        runs = [plan(tasks(dag_id, file)[0], version) for dag_id in ("ba" if names else "ab")]
        assert all(run.owns_history for run in runs)
        names.append({run.maker.dag_id: name(run) for run in runs})
    assert names == [{"a": "model_config", "b": "model_config--b.tune"}] * 2


def copies(project, folder, *names):
    return [shutil.copytree(project.folder, folder / name / "model") / "config.yml" for name in names]


def claim(project, path):
    file = load_sweep(path)
    return claim_history(file, str(project.root), claimant_of(file)).name


@pytest.mark.slow
def test_two_files_with_one_default_name_keep_their_own_champions_and_runs(project, tmp_path):
    files = []
    for folder, x in (("churn", 5), ("fraud", 2)):
        write(project, x, experimentName=None)
        files += copies(project, tmp_path, folder)
    summaries = []
    for project.file in files:
        summaries.append(project.run(run_id=None))
    assert list(map(model, summaries)) == ["5", "2"]
    for project.file, summary in zip(files, summaries, strict=True):
        assert project.run("--resume", run_id=None)["run"] == summary["run"]
        assert project.cli("--format", "json", command="trials", run_id=None).json()[0]["value"] == int(model(summary))


@pytest.mark.parametrize("has_run", [True, False])
def test_equal_files_of_a_moved_project_keep_their_histories(project, tmp_path, has_run):
    write(project, experimentName=None)
    for file in copies(project, tmp_path / "old", "churn", "fraud")[: 1 + has_run]:
        claim(project, file)
    new = (tmp_path / "old").rename(tmp_path / "new")
    (churn := new / "churn/model/config.yml").write_text(churn.read_text() + "# edited\n")
    assert [claim(project, new / "fraud/model/config.yml"), claim(project, churn)] == [
        "model_config--fraud",
        "model_config",
    ]


def test_a_deleted_files_history_goes_only_to_a_file_that_resembles_it(project, tmp_path):
    write(project, experimentName=None)
    claim(project, *copies(project, tmp_path, "churn"))
    (tmp_path / "churn").rename(tmp_path / "renamed")
    write(project, 2, experimentName=None)
    assert claim(project, *copies(project, tmp_path, "fraud")) == "model_config--fraud"
    assert claim(project, tmp_path / "renamed/model/config.yml") == "model_config"


def test_a_copy_of_a_named_file_is_refused_until_the_original_is_gone(project, tmp_path):
    claim(project, original := write(project))
    (project.file,) = copies(project, tmp_path, "staging")
    exported = project.add("trials.json", json.dumps([{"parameter": {"x": 1}, "value": 1}]))
    for said in (project.refusal(), project.refusal(str(exported), command="import", run_id=None)):
        assert f"belongs to the sweep file {original}, so the sweep file {project.file} cannot" in said
    shutil.rmtree(project.folder)
    assert claim(project, project.file) == "test"


def test_owners_that_plan_at_once_get_a_history_each(project):
    file, root = load_sweep(write(project, experimentName=None)), str(project.root)
    owners = [claimant_of(file, dag_id) for dag_id in "abcdabcd"]
    with ThreadPoolExecutor(8) as threads:
        names = list(threads.map(lambda owner: claim_history(file, root, owner).name, owners))
    assert (names[:4], len(set(names))) == (names[4:], 4)


def test_of_two_that_found_a_name_free_only_one_gets_it(project):
    file, root = load_sweep(write(project)), str(project.root)
    first, second = (choose_history(file, root, claimant_of(file, dag_id)) for dag_id in "ab")
    first.record()
    with pytest.raises(ClaimLostError):
        second.record()


@pytest.mark.slow
def test_a_history_with_no_recorded_owner_stays_with_the_dag_that_has_used_it_most(project):
    file, summaries = write(project, keepRuns=None), []
    for number, (dag_id, x) in enumerate([("renamed", 5), ("production", 1), ("staging", 9), ("production", 2)]):
        if number:
            assert main(["handover", str(project.root / "test"), "--to-dag", dag_id, "--group", "tune"]) == 0
        summaries.append(run_dag(dag_id, file, x, str(number)))
    assert model(summaries[-1]) == "9"
    as_the_release_left_it(project)
    shutil.rmtree(summaries[1]["run"])
    assert "belongs to the task group tune of the DAG production" in refusal(tasks("staging", file)[0])
    today = run_dag("production", write(project), 3, "today")
    assert (today["champion"]["defender"]["mean"], today["champion"]["runId"]) == (5, "0")
    assert [Path(found["best"]["output"]).exists() for found in summaries] == [False, False, True, False]
    assert main(["handover", str(project.root / "test"), "--to-dag", "staging", "--group", "tune"]) == 0
    assert [load_champion("test", project.root, version=number)["value"] for number in (1, 2)] == [5, 9]


@pytest.mark.slow
def test_two_files_that_shared_a_history_are_told_apart_after_a_move(project, tmp_path):
    write(project, experimentName=None, champion=None, keepRuns=None)
    churn, fraud = copies(project, tmp_path / "old", "churn", "fraud")
    for run_id, file in zip("abc", (churn, fraud, churn), strict=True):
        assert Dispatcher(plan_run(load_sweep(file), str(project.root), run_id), lookup=None).dispatch()
    for entry in project.root.glob("*/_readers/*/*/*"):  # where the release had them
        entry.rename(project.root / "model_config" / "_history" / entry.parent.name / entry.name)
    project.file = (tmp_path / "old").rename(tmp_path / "new") / "churn/model/config.yml"
    project.file.write_text(project.file.read_text().replace("keepRuns: null", "keepRuns: 1"))
    project.run(run_id="d")
    assert sorted(path.parts[-6] for path in project.root.rglob("model")) == ["b", "d"]


def test_a_files_history_with_no_recorded_owner_is_not_taken_by_the_first_to_come(project, tmp_path):
    write(project, experimentName=None, champion=None)
    project.file, fraud = copies(project, tmp_path, "churn", "fraud")
    project.run()
    as_the_release_left_it(project)
    assert [claim(project, fraud), claim(project, project.file)] == ["model_config--fraud", "model_config"]
