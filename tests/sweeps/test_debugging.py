"""`--debug` on a run that exists."""

import json

import pytest

from nni_airflow.testing import eventually
from tests.support.hosts import machine, remote

GRID = {"searchSpace": {"x": [1, 3, 2]}, "tuner": {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}}
REPORT = "nni.report_final_result(parameters['x'])"


def stored_settings(project):
    plan = json.loads((project.root / "test/one/plan.json").read_text())
    return plan["sweep"], plan["is_debug"], plan["revisions"]


def test_a_trial_mended_under_debug_wins_in_the_history_and_the_contest_and_the_plan_stays(project, host):
    keys = {
        **GRID,
        "trainingService": remote(machine(host, "box", project.variables)),
        "trialConcurrency": 2,
        "maxTrialDuration": "1h",
        "maxExperimentDuration": "2h",
        "champion": {"repeats": 2, "candidates": 1},
    }
    assert project.write(f"assert parameters['x'] != 3; {REPORT}", **keys).run()["champion"]["value"] == 2
    before = stored_settings(project)
    summary = project.write(REPORT, **keys).run("--rerun-failed", "--debug")
    assert stored_settings(project) == before
    assert summary["best"]["environment"].startswith("local-debug-")
    assert (summary["best"]["value"], summary["champion"]["value"], summary["champion"]["promotion"]) == (3, 3, 2)
    (entry,) = project.open().history.runs(until=2e9)
    assert (entry["stages"]["search"]["trials"][0]["value"], entry["champion"]["value"]) == (3, 3)
    trials = project.trials()
    assert project.run("--resume") == summary
    assert project.trials() == trials


def test_debug_lifts_a_trials_time_limit_and_reopens_no_search_that_its_own_limit_has_ended(project):
    keys = {"maxTrialNumber": None, "maxTrialDuration": 0.1, "maxExperimentDuration": 0.1}
    project.write(f"time.sleep(0.5); {REPORT}", **keys).run(code=1)
    before = stored_settings(project)
    project.run("--rerun-failed", "--debug")
    assert (project.states(), stored_settings(project)) == (["SUCCEEDED"], before)


@pytest.mark.parametrize("then", ["resume", "resume before its start was recorded", "stop"])
def test_debug_replaces_the_runs_runner_and_what_a_killed_debug_leaves_is_stopped(project, then):
    project.write(f"note('began'); wait_for('go'); {REPORT}", maxTrialNumber=1)
    for count, flags in enumerate([(), ("--resume", "--debug")], 1):
        process = project.start(*flags)
        project.await_notes("began", count)
        process.kill()
        process.wait()
    assert "local-debug-" in project.runner().cmdline()[-1]
    journal = sorted((project.root / "test/one/journal").glob("*.json"))
    while "recorded" in then and '"Assigned"' not in journal[-1].read_text():
        journal.pop().unlink()
    if then == "stop":
        project.cli("--wait", "0", command="stop")
        assert project.open().read_state().status == "CANCELED"
    else:
        process = project.start("--resume", "--json")
        eventually(lambda: len(project.notes("began")) == 3)
        project.signal("go")
        assert (process.wait(), "debug" in process.json()["best"]["environment"]) == (0, False)
    assert not project.processes()


def test_a_run_that_began_with_debug_stays_out_of_the_history(project):
    project.write(maxTrialNumber=1).run("--debug")
    project.write(maxTrialNumber=2).run("--resume", "--debug")
    assert (project.states(), list(project.open().history.runs(until=2e9))) == (["SUCCEEDED"] * 2, [])
