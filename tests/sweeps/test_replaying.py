"""`nni-airflow replay`."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.hosts import machine, remote
from tests.sweeps import test_optuna_objectives as objectives

pytestmark = pytest.mark.slow

SCRIPT = """
    print("seed", os.environ.get("NNI_TRIAL_SEED"), "secret", os.environ.get("API_TOKEN"), parameters)
    open("model", "w").write(str(parameters["x"]))
    nni.report_final_result(parameters["x"] * parameters["scale"])
"""


@pytest.fixture
def replay(project):
    folders = []

    def replay(*flags, **options):
        process = project.cli(*flags, command="replay", **options)
        folders.extend(map(Path, re.findall("Its output: (.*)", process.output())))
        process.folder = folders and folders[-1]
        return process

    yield replay
    for folder in folders:
        shutil.rmtree(folder.parents[1])


def files_of(project):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in project.root.rglob("*") if path.is_file()}


def test_a_trial_runs_here_with_its_runs_code_and_changes_nothing(project, host, replay):
    keys = {
        "searchSpace": {"x": [1.0, 2.0], "net": {"depth": [3]}},
        "inputs": {"scale": 10},
        "env": {"API_TOKEN": "hunter22"},
    }
    project.write(SCRIPT, trainingService=remote(machine(host, "box", project.variables)), **keys).run()
    project.add("trial.py", "1 / 0")
    before, same = files_of(project), replay("--best")
    assert ("succeeded with 20 " in same.output(), (same.folder / "model").read_text()) == (True, "2.0")
    assert "secret ***" in same.errors()
    changed = replay("--trial", "0", "--set", "x=7", "--set", "scale=1e-1", "--set", "net.depth=9")
    assert ("succeeded with 0.7 " in changed.output(), "'x': 7.0, 'net': {'depth': 9}" in changed.errors()) == (
        True,
        True,
    )
    assert "TypeError" in replay("--best", "--set", "scale=null", code=1).output()
    assert files_of(project) == before
    for flags, words in (
        ("--trial 9", "no trial 9"),
        ("--best --set scal=1", "Did you mean 'scale'"),
        ("--best --set x", "no value"),
    ):
        assert words in project.refusal(*flags.split(), command="replay")


def test_a_repeat_of_a_pipeline_has_its_seed_and_its_upstream_files(project, replay):
    project.add(
        "last.py",
        "import nni, os; print(os.getenv('NNI_TRIAL_SEED')); nni.report_final_result(float(open('model').read()))",
    )
    stages = {
        "first": {"inputs": {"scale": 1}, "searchSpace": {"x": [5]}},
        "last": {"trialCommand": "python last.py <% $stages.first.output %>"},
    }
    project.write(SCRIPT, searchSpace=None, stages=stages, champion={"repeats": 2}).run()
    process = replay("--stage", "champion", "--trial", "1")
    assert ("succeeded with 5 " in process.output(), project.log(1, stage="champion") in process.errors()) == (
        True,
        True,
    )


def test_an_objective_of_a_pruned_run_gets_its_values_and_asks_for_those_of_another_branch(project, replay):
    objectives.write(
        project, objectives.BRANCHING, keepRuns=1, tuner={"name": "Random", "classArgs": {"seed": 1}}, maxTrialNumber=6
    )
    project.run(), project.run(run_id="two")
    line = next(trial for trial in project.trials() if trial["parameters"]["model"] == "line")
    flags = "--trial", str(line["number"])
    assert f"succeeded with {line['value']:.6g} " in replay(*flags).output()
    assert "succeeded with 105 " in replay(*flags, "--set", "slope=100").output()
    assert "Add --set layers=VALUE" in replay(*flags, "--set", "model=net", code=1).errors()
