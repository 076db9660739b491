"""Pipelines on machines that differ, or that go away."""

import shutil
from pathlib import Path

import pytest

from nni_airflow.testing import eventually
from tests.support.hosts import machine, remote

NO_SEARCH = {"searchSpace": None, "tuner": None, "maxTrialNumber": None, "objective": {"mode": "maximize"}}


def with_and_without_gpus(project, host, **of_training):
    """The local machine has the GPUs, and the other has no driver."""
    services = [{"platform": "local"}, remote(machine(host, "box", project.variables))]
    prepare = {"searchSpace": {"x": [1, 2]}}
    train = {"inputs": {"x": "<% $stages.prepare.value %>"}, "trialGpuNumber": 1, **of_training}
    script = """
        note(os.environ["NNI_STAGE"], os.environ.get("CUDA_VISIBLE_DEVICES"))
        while len(open(os.path.join(os.environ["NOTES"], "prepare")).readlines()) < 2:
            time.sleep(0.02)
        nni.report_final_result(parameters["x"])
    """
    stages = {"prepare": prepare, "train": train}
    return project.write(script, trainingService=services, stages=stages, trialConcurrency=2, **NO_SEARCH)


def test_each_stage_runs_where_it_fits(project, host, set_gpus):
    set_gpus("4096 0 0 ok", "16384 0 0 ok")
    with_and_without_gpus(project, host, trialGpuMemory="8gb").run()
    places = [(trial["stage"], trial["environment"].partition("-")[0]) for trial in project.trials()]
    assert sorted(places) == [("prepare", "box"), ("prepare", "local"), ("train", "local"), ("train", "local")]
    assert project.notes("train") == ["1", "1"]


def test_a_stage_that_fits_nowhere_fails_the_sweep_before_its_turn(project, host, set_gpus):
    set_gpus("4096 0 0 ok")
    reason = with_and_without_gpus(project, host, trialGpuNumber=2).run(code=1)["reason"]
    assert "train fits on no machine: local has 1 of the 2 GPUs; box has 0 of the 2 GPUs" in reason


@pytest.mark.parametrize("reduce", [1, None])
def test_a_trial_whose_output_is_lost_with_its_machine_is_run_again(project, host, reduce):
    script = """
        if os.environ["NNI_STAGE"] == "train":
            note("trained", os.environ["NNI_OUTPUT_DIR"])
            wait_for("go")
            open(os.path.join(os.environ["NNI_OUTPUT_DIR"], "model"), "w").write("5")
            nni.report_final_result(len(open(os.path.join(os.environ["NOTES"], "trained")).readlines()))
        else:
            nni.report_final_result(int(open(os.path.join(parameters["model"], "model")).read()) * parameters["run"])
    """
    inputs = {"model": "<% $stages.train.output %>", "run": "<% $stages.train.value %>"}
    stages = {"train": {"searchSpace": {"x": [1]}, "reduce": reduce}, "score": {"inputs": inputs}}
    service = remote(machine(host, "box", project.variables))
    process = project.write(script, trainingService=service, stages=stages, **NO_SEARCH).start()
    (output,) = project.await_notes("trained")
    process.kill()
    project.signal("go")
    events = next(host.home.rglob("events.jsonl"))
    eventually(lambda: b"Ended" in events.read_bytes())
    shutil.rmtree(Path(output).parent)
    resumed = project.cli("--resume", "--json")
    assert "its output was lost with its machine" in resumed.errors()
    assert resumed.json()["best"]["value"] == 10
    assert [trial["state"] for trial in project.trials()] == ["SUCCEEDED"] * 2
