"""What `keepRuns` keeps, and what it removes."""

import shutil

import pytest

from nni_airflow.engine.stored import history
from nni_airflow.transport.storage import Folder

SCRIPT = """
    open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").write("model")
    print("trained")
    assert not os.environ.get("OUTAGE")
    nni.report_final_result(1)
"""


def night(project, run_id, *flags, fails=False):
    project.variables = {"OUTAGE": "1"} if fails else {}
    project.cli(*flags, run_id=run_id, code=int(fails))
    return "".join(sorted(path.relative_to(project.root).parts[1] for path in project.root.rglob("model")))


def snapshots(project):
    return sorted(path.relative_to(project.root).parts[1] for path in project.root.glob("*/*/code/*.zip"))


@pytest.mark.slow
def test_failed_runs_push_out_no_good_model_and_are_pruned_themselves(project):
    project.write(SCRIPT, keepRuns=2, maxTrialNumber=1)
    kept = [night(project, run_id, fails=run_id in "bdef") for run_id in "abcdefgh"]
    assert kept == ["a", "ab", "abc", "acd", "acde", "acef", "cfg", "gh"]
    assert snapshots(project) == ["_history", "g", "h"]


@pytest.mark.slow
def test_a_damaged_run_keeps_no_other_from_being_pruned(project):
    project.write(SCRIPT, keepRuns=1, maxTrialNumber=1)
    night(project, "a")
    (project.root / "test/a/plan.json").write_text("{")
    assert [night(project, run_id) for run_id in "bc"] == ["ab", "ac"]
    shutil.rmtree(project.root / "test/a")  # the fixture could not read it either


@pytest.mark.slow
def test_a_deleted_run_does_not_count(project):
    project.write(SCRIPT, keepRuns=2, maxTrialNumber=1)
    night(project, "a"), night(project, "b")
    shutil.rmtree(project.root / "test" / "b")
    assert night(project, "c") == "ac"


@pytest.mark.slow
def test_a_pruned_run_keeps_its_logs_and_its_code_and_can_be_resumed(project):
    project.write(SCRIPT, keepRuns=1, maxTrialNumber=1)
    night(project, "a")
    project.write(SCRIPT + "    pass", keepRuns=1, maxTrialNumber=1)
    night(project, "a", "--resume")  # which leaves the trial and the snapshot of the first code too
    run = project.open("a")
    for path in ("trials/search/0/phases/1/model", "trials/search/0/.cache/x", "written/weights"):
        run.storage.write(path, b"large")
    (archive,) = run.plan.archives
    code = run.storage.read(archive)
    assert night(project, "b") == "b"
    assert run.storage.files("trials") == ["trials/search.1/0/trial.log", "trials/search/0/trial.log"]
    assert (run.storage.names("written"), run.history.storage.read(archive)) == ([], code)
    assert snapshots(project) == ["_history", "_history", "b"]
    assert night(project, "a", "--resume") == "ab"


@pytest.mark.slow
def test_runs_that_fail_before_their_first_trial_are_pruned_too(project):
    project.write(SCRIPT, keepRuns=1, setupCommand="false")
    for run_id in "abc":
        night(project, run_id, fails=True)
    assert snapshots(project) == ["_history", "c"]


def test_a_snapshot_goes_with_the_last_run_of_it_that_is_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "RUNS_SHOWN", 3)
    kept, run = history.history_in(str(tmp_path)), Folder(tmp_path / "run")
    for date, name in enumerate("abacd"):
        run.write(f"code/{name}.zip", b"code")
        kept.add_run(str(date), {"date": date})
        kept.keep_snapshot(run, f"code/{name}.zip", date)
        kept.drop_old_snapshots()
    assert kept.storage.names("code") == ["a.zip", "c.zip", "d.zip"]
