"""What is recorded of a run that its dispatcher has left open."""

import argparse
import shutil
import time

import pytest

from nni_airflow.cli import run as run_command
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.planning import checkup
from nni_airflow.engine.stored.batches import FencedError
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.summary import summarize
from nni_airflow.testing import eventually
from tests.sweeps.test_runner_starts import on_host  # noqa: F401

SAVING = """
    open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model"), "w").write(str(parameters["x"]))
    nni.report_final_result(parameters["x"])
"""
GRID = {"searchSpace": {"x": [1, 3, 2]}, "tuner": {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}}


class CrashError(Exception):
    pass


def crash_at_the_end(run):
    """Its stages have ended, and the dispatcher dies as it begins to close the run."""
    dispatcher = Dispatcher(run, lookup=None)

    def close(*_):
        dispatcher.active.journal.commit()
        raise CrashError

    dispatcher._end_with = close
    with pytest.raises(CrashError):
        dispatcher.dispatch()
    assert run.read_state().status == "RUNNING"


def summary_of(project, run_id="one"):
    run = project.open(run_id)
    return summarize(run.read_state(), run)


def history_of(project):
    return [(entry["runId"], entry["status"]) for entry in project.open().history.runs(until=2e9)]


@pytest.mark.parametrize("where", ["here", "over SSH"])
def test_a_run_whose_stages_had_all_succeeded_ends_as_its_dispatcher_would_have_ended_it(project, request, where):
    keys = {"trainingService": request.getfixturevalue("on_host")} if "SSH" in where else {}
    crash_at_the_end(project.write(SAVING, **GRID, champion={"repeats": 2, "candidates": 1}, **keys).plan())
    release(project.open(), "Its task failed.", "FAILED")
    summary = summary_of(project)
    assert (summary["status"], summary["reason"], summary["champion"]["promoted"]) == ("SUCCEEDED", None, True)
    for winner in (summary["best"], summary["champion"]):
        with open(f"{winner['output']}/model") as model:
            assert model.read() == "3"
    assert history_of(project) == [("one", "SUCCEEDED")]
    assert not project.processes()


@pytest.mark.slow
def test_a_contest_that_another_run_has_overtaken_fails_and_is_held_again_on_resume(project):
    crash_at_the_end(project.write(SAVING, **GRID, champion={"repeats": 2, "candidates": 1}).plan())
    project.run("--logical-date", "2020-01-01", run_id="rival")
    release(project.open(), "It was stopped.")
    summary = summary_of(project)
    assert (summary["status"], "the champion has changed" in summary["reason"]) == ("FAILED", True)
    assert project.run("--resume")["champion"]["runId"] == "rival"


def test_starting_over_promotes_nothing_of_the_run_that_it_deletes(project):
    crash_at_the_end(project.write(SAVING, **GRID, champion={"repeats": 2, "candidates": 1}).plan())
    project.write(SAVING, **GRID | {"searchSpace": {"x": [0]}}, champion={"repeats": 2})
    champion = project.run("--force")["champion"]
    assert (champion["promotion"], champion["value"]) == (1, 0)


@pytest.mark.parametrize(
    ("script", "status", "reason"), [(SAVING, "SUCCEEDED", "None"), ("1 / 0", "FAILED", "ZeroDivisionError")]
)
def test_stop_records_how_the_stages_had_ended(project, script, status, reason):
    crash_at_the_end(project.write(script, maxTrialNumber=1).plan())
    assert f"It had {status.lower()} already." in project.cli("--wait", "0", command="stop").errors()
    summary = summary_of(project)
    assert (summary["status"], summary["stages"]["search"]["status"]) == (status, status)
    assert reason in str(summary["reason"])


def test_a_run_that_concludes_just_before_release_takes_over_keeps_its_end(project, monkeypatch):
    run, take_over = project.write(maxTrialNumber=1).plan(), Journal.take_over

    def late(journal, *arguments):
        project.run("--resume")
        take_over(journal, *arguments)

    monkeypatch.setattr(Journal, "take_over", late)
    release(run, "It was stopped.")
    summary = summary_of(project)
    assert (summary["status"], summary["stages"]["search"]["status"]) == ("SUCCEEDED", "SUCCEEDED")


@pytest.mark.slow
def test_doctor_records_a_run_whose_dispatcher_died_as_failed(project):
    process = project.write("note('began'); wait_for('never')", orphanTimeout=1).start()
    project.await_notes("began")
    process.kill()
    eventually(lambda: list(checkup.find_leftovers(str(project.root), project.name)))
    assert "recorded as FAILED" in project.cli("--clean", command="doctor", run_id=None).output()
    assert "Its dispatcher had gone" in summary_of(project)["reason"]


def test_a_run_that_was_given_more_to_do_and_never_began_it_has_not_succeeded(project):
    project.write(maxTrialNumber=1).run()
    release(project.write(maxTrialNumber=2).plan(), "Its task failed.", "FAILED")
    assert summary_of(project)["status"] == "FAILED"


@pytest.mark.slow
def test_doctor_names_a_damaged_run_and_goes_on_to_the_next(project):
    for run_id in ("one", "two"):
        project.write(maxTrialNumber=1).run(run_id=run_id)
        sorted((project.root / "test" / run_id / "journal").glob("*.json"))[1].unlink()
    printed = project.cli(command="doctor", run_id=None, code=1).output()
    shutil.rmtree(project.root)  # the fixture could not read these runs either
    assert "FAIL  the run one: " in printed
    assert "FAIL  the run two: " in printed


def test_doctor_finds_a_run_that_lacks_only_its_conclusion(project, monkeypatch):
    project.write(maxTrialNumber=1).run()
    max((project.root / "test/one/journal").glob("*.json")).unlink()
    monkeypatch.setattr(checkup, "time", argparse.Namespace(time=lambda: time.time() + 86400))
    (leftover,) = checkup.find_leftovers(str(project.root), project.name)
    assert "no record of its end" in str(leftover)
    release(leftover.run, "Its dispatcher had gone.", "FAILED")
    assert summary_of(project)["status"] == "SUCCEEDED"


@pytest.mark.parametrize(
    ("error", "cause"), [(OSError("the share is gone"), ": the share is gone."), (KeyError("a"), ": KeyError: 'a'.")]
)
def test_the_command_line_records_a_crash_as_a_failure_with_its_cause(project, monkeypatch, error, cause):
    def crash(_):
        if project.notes("began"):
            raise error

    monkeypatch.setattr(run_command.Progress, "update", crash)
    with pytest.raises(type(error)):
        run_command._dispatch(project.write("note('began'); wait_for('never')").plan())
    summary = summary_of(project)
    assert (summary["status"], cause in summary["reason"]) == ("FAILED", True)
    assert history_of(project) == [("one", "FAILED")]
    assert not project.processes()


@pytest.mark.slow
def test_an_interrupted_dispatcher_that_has_been_replaced_leaves_the_run_to_its_successor(project, monkeypatch):
    successors = []

    def replace_and_interrupt(progress):
        if project.notes("began"):
            successors.append(project.start("--resume"))
            eventually(lambda: "to adopt" in successors[0].errors())
            progress._dispatcher.interrupt()

    monkeypatch.setattr(run_command.Progress, "update", replace_and_interrupt)
    with pytest.raises(FencedError):
        run_command._dispatch(project.write("note('began'); wait_for('go'); nni.report_final_result(1)").plan())
    project.signal("go")
    assert successors[0].wait() == 0
    assert [trial["attempts"] for trial in project.trials()] == [1, 1, 1]
