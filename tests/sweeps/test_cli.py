import csv
import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from nni_airflow import SweepError, load_trials
from nni_airflow.engine.stored.run import Run
from nni_airflow.web.run_view import RunView
from tests.support.project import choice

TRIAL_KEYS = (
    "stage number state parameters value metrics intermediates environment attempts started ended reason output "
    "upstream code"
)


def test_validate_prints_the_normalised_config(project):
    project.write(maxExperimentDuration="2m", nniManagerIp="127.0.0.1")
    process = project.cli("--json", command="validate")
    assert json.loads(process.output())["maxExperimentDuration"] == 120
    assert process.errors().count("nniManagerIp") == 1
    assert yaml.safe_load(project.cli(command="validate").output())["trialCodeDirectory"] == str(project.folder)


def test_the_summary_and_the_trials_have_their_promised_shapes(project):
    summary = project.write(inputs={"data": "d"}, searchSpace={"x": choice(0.1, 0.5, 0.9)}).run()
    trials = json.loads(project.cli("--format", "json", command="trials", run_id=None).output())
    best = max(trials, key=lambda trial: trial["value"])
    assert list(best) == TRIAL_KEYS.split()
    assert best["parameters"] == {"x": best["value"], "data": "d"}
    del best["intermediates"]
    counts = {"WAITING": 0, "RUNNING": 0, "SUCCEEDED": 3, "FAILED": 0, "EARLY_STOPPED": 0, "CANCELED": 0}
    assert summary == {
        "status": "SUCCEEDED",
        "reason": None,
        "stoppedBy": None,
        "warnings": [],
        "best": best,
        "trials": counts,
        "stages": {"search": {"best": best, "trials": counts, "status": "SUCCEEDED", "stoppedBy": None}},
        "pareto": None,
        "champion": None,
        "run": str(project.root / "test" / "one"),
    }


def test_each_format_of_the_trial_list(project):
    space = {"x": choice("=1+1", "[bold]b[/]"), "y": choice(-1)}
    project.write("nni.report_final_result(1 / (1 - number))", searchSpace=space, tuner={"name": "Grid"}).run()

    def listing(format):
        return project.cli("--format", format, command="trials").output()

    rows = list(csv.DictReader(io.StringIO(listing("csv"))))
    assert [(row["parameters.x"], row["parameters.y"], row["value"]) for row in rows] == [
        ("'=1+1", "-1", "1.0"),
        ("[bold]b[/]", "-1", ""),
    ]
    (exported,) = json.loads(listing("nni"))
    assert (exported["parameter"], exported["value"]) == ({"x": "=1+1", "y": -1}, "1.0")
    table = listing("table")
    assert all(text in table for text in ("0 (best)", "x=[bold]b[/]", "ZeroDivisionError"))


@pytest.mark.slow
def test_an_existing_run_needs_resume_or_force(project):
    project.write().run()
    before = project.trials()
    assert "--resume" in project.refusal()
    assert "keeps its 3 finished trials" in project.write(maxTrialNumber=4).cli("--resume").errors()
    assert project.trials()[:3] == before
    assert project.states() == ["SUCCEEDED"] * 4
    project.write(maxTrialNumber=1).run("--force")
    assert project.states() == ["SUCCEEDED"]


@pytest.mark.slow
def test_force_ends_a_run_that_is_still_going(project):
    first = project.write("note('began'); time.sleep(600)").start()
    project.await_notes("began")
    trial_processes = project.processes()
    project.write().run("--force")
    assert first.wait() == 1
    assert not [process for process in trial_processes if process.is_running() and process.status() != "zombie"]
    assert project.states() == ["SUCCEEDED"] * 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"trialComand": "x"}, "Did you mean 'trialCommand'?"),
        ({"tuner": {"name": "TEP"}}, "Did you mean 'TPE'?"),
        ({"tuner": {"className": "gone.Tuner", "codeDirectory": "."}}, "No module named 'gone'"),
        ({"searchSpace": {"x": {"_type": "uniform", "_value": [1, 0]}}}, "low above high"),
        ({"trialCommand": "pyhton trial.py"}, "'pyhton', which is not on PATH"),
        ({"trialCommand": "python trail.py"}, "'trail.py', which is not in trialCodeDirectory"),
        ({"env": {"A": "<% $connections.gone.password %>"}}, "no such connection"),
        ({"env": {"A": "<% $variables.gone %>"}}, "no such variable"),
    ],
)
def test_bad_input_gets_one_message_and_touches_no_result(project, keys, message):
    project.write().run()
    before = project.trials()
    refusal = project.write(**keys).refusal("--force")
    assert message in refusal.splitlines()[-1]
    assert refusal.splitlines()[-1].startswith(str(project.file))
    assert project.trials() == before


def test_what_is_not_there_is_said_so(project):
    assert "No such file" in project.refusal()
    assert "no runs" in project.write().refusal(command="trials", run_id=None)
    assert "no run to resume" in project.refusal("--resume", run_id=None)
    project.run()
    assert "Did you mean 'one'?" in project.refusal(command="trials", run_id="onr")


def test_force_deletes_nothing_that_is_not_a_run(project):
    precious = project.root / "test" / "one" / "thesis.tex"
    precious.parent.mkdir(parents=True)
    precious.touch()
    assert "other files" in project.write().refusal("--force")
    assert precious.exists()


@pytest.mark.slow
def test_the_root_comes_from_the_file_or_else_from_airflow(project):
    def root_of_run():
        command = [sys.executable, "-m", "nni_airflow", "run", str(project.file), "--json"]
        variables = os.environ | {"AIRFLOW__NNI__ROOT": str(project.root)}
        return json.loads(subprocess.run(command, env=variables, capture_output=True, check=True).stdout)["run"]

    project.write(experimentWorkingDirectory="runs")
    assert root_of_run().startswith(str(project.folder / "runs" / "test"))
    project.write()
    assert root_of_run().startswith(str(project.root / "test"))


@pytest.mark.slow
def test_progress_is_plain_in_a_pipe_and_live_on_a_terminal(project):
    plain = project.write("time.sleep(0.3); nni.report_final_result(7)").cli().errors()
    assert "1 of 3 trials done, 1 running, best 7 (trial 0), 0:00:" in plain
    assert "\x1b" not in plain

    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "nni_airflow", "run", str(project.file), "--root", str(project.root)]
    process = subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while chunk := reader.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert b"of 3 trials done" in shown
    assert b"\x1b[2K" in shown


def test_a_closed_stderr_does_not_abandon_the_sweep(project):
    command = [sys.executable, "-m", "nni_airflow", "run", str(project.write().file), "--root", str(project.root)]
    with subprocess.Popen([*command, "--run-id", "one"], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stderr.readline()
        process.stderr.close()
    assert project.states() == ["SUCCEEDED"] * 3


def test_a_folder_is_taken_together_with_its_run_id(project):
    project.name = "50% off"
    for run_id, count in (("a", 1), ("b", 2)):
        project.write(maxTrialNumber=count).run(run_id=run_id)
    project.file = project.root / "50%25 off"
    for run_id, count in (("a", 1), (None, 2)):
        assert len(project.cli("--format", "json", command="trials", run_id=run_id).json()) == count
    assert "Nothing of the run a is running" in project.cli(command="stop", run_id="a").errors()
    assert "There is no run 'c'" in project.refusal(command="stop", run_id="c")
    project.file /= "b"
    assert "is the run 'b', but --run-id is 'a'" in project.refusal(command="trials", run_id="a")


def test_every_reader_reports_a_missing_batch(project, tmp_path):
    project.write().run()
    (batch := project.root / "test" / "one" / "journal" / "000000003.json").rename(kept := tmp_path / "batch")
    for command, *flags in (["trials"], ["logs"], ["report", "--output", str(tmp_path / "page")], ["run", "--resume"]):
        assert f"{batch} is missing" in project.cli(*flags, command=command, code=1).errors()
    for read in (load_trials, lambda address: RunView(Run.open(address)).news()):
        with pytest.raises(SweepError, match="is missing, though later batches exist"):
            read(str(batch.parents[1]))
    kept.rename(batch)


def test_a_torn_last_batch_costs_only_what_it_held(project):
    script = "open(os.environ['NNI_OUTPUT_DIR'] + '/model', 'x'); nni.report_final_result(1)"
    project.write(script).run()
    batches = sorted((project.root / "test" / "one" / "journal").glob("*.json"))
    last = next(batch for batch in batches if '"Suggested","search":"search","number":2' in batch.read_text())
    for batch in batches[batches.index(last) + 1 :]:
        batch.unlink()
    last.write_bytes(last.read_bytes()[:70])
    first = project.trials()[0]
    listing = project.cli("--format", "json", command="trials")
    assert (listing.json()[0], f"{last} was cut short" in listing.errors()) == (first, True)
    assert project.run("--resume")["trials"]["SUCCEEDED"] == 3
    assert project.trials()[0] == first
