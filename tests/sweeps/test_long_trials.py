"""Trials that outlast their machines."""

import os
import signal

import psutil
import pytest

from nni_airflow.testing import eventually

CHECKPOINTS = """
    path = os.path.join(os.environ["NNI_OUTPUT_DIR"], "epoch")
    done = int(open(path).read()) if os.path.exists(path) else 0
    for epoch in range(done + 1, 7):
        if epoch == 2:
            open(path, "w").write(str(epoch))
        nni.report_intermediate_result({"default": epoch / 10, "step": epoch * 100})
        if epoch == 4 and not done:
            wait_for("never")
    nni.report_final_result(1)
"""
WITNESS = """
    from nni.assessor import Assessor, AssessResult

    class Witness(Assessor):
        def __init__(self, path):
            self.path = path

        def assess_trial(self, trial, history):
            open(self.path, "w").write(str([metric["step"] for metric in history]))
            return AssessResult.Good
"""


def await_steps(project, count):
    eventually(lambda: [len(trial["intermediates"]) for trial in project.trials()] == [count])


def test_a_rerun_continues_the_curve_and_the_assessor_sees_each_step_once(project):
    project.add("witness.py", WITNESS)
    path = str(project.notes_folder / "seen")
    assessor = {"className": "witness.Witness", "codeDirectory": ".", "classArgs": {"path": path}}
    process = project.write(CHECKPOINTS, assessor=assessor, maxTrialNumber=1).start()
    await_steps(project, 4)
    project.runner().send_signal(signal.SIGKILL)
    assert process.wait(120) == 0, process.errors()
    (trial,) = project.trials()
    assert (trial["attempts"], trial["intermediates"]) == (2, [0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    assert project.notes("seen") == ["[100, 200, 300, 400, 500, 600]"]


def test_the_curve_also_goes_on_in_a_resumed_run(project):
    process = project.write(CHECKPOINTS, maxTrialNumber=1).start()
    await_steps(project, 4)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    project.run("--resume")
    assert project.trials()[0]["intermediates"] == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]


@pytest.mark.parametrize(("steps", "end"), [((1, 2, 1, 2), "os.kill(os.getppid(), 9)"), ((1, 2, 3, 4), "sys.exit(1)")])
def test_the_curve_starts_afresh_if_steps_go_down_or_the_trial_itself_failed(project, steps, end):
    script = f"""
        is_rerun = "again" in os.listdir(os.environ["NOTES"])
        for step in {steps}:
            nni.report_intermediate_result(dict(default=int(is_rerun), step=step))
        if not is_rerun:
            note("again"), wait_for("go"), {end}, wait_for("never")
        nni.report_final_result(1)
    """
    process = project.write(script, maxTrialNumber=1, maxTrialRetries=1, trialReuse="environment").start()
    await_steps(project, 4)
    project.signal("go")
    assert process.wait(120) == 0, process.errors()
    assert [(trial["attempts"], trial["intermediates"]) for trial in project.trials()] == [(2, [1, 1, 1, 1])]


@pytest.mark.parametrize("first", ["runner", "trial"])
def test_a_shutdown_that_signals_everything_is_no_failure_and_the_last_step_is_the_result(project, first):
    script = """
        if not os.path.exists(path := os.path.join(os.environ["NNI_OUTPUT_DIR"], "done")):
            signal.signal(signal.SIGTERM, lambda *_: (open(path, "w"), os._exit(0)))
            print("epoch 9: 0.5")
            note("pid", os.getpid())
            wait_for("never")
    """
    objective = {"pattern": r"epoch (?P<step>\d+): (\S+)"}
    process = project.write(script, objective=objective, maxTrialNumber=1).start("--json")
    await_steps(project, 1)
    (pid,), runner = project.await_notes("pid"), project.runner()
    if first == "trial":
        os.kill(int(pid), signal.SIGTERM)
        eventually(lambda: not psutil.pid_exists(int(pid)))
    runner.terminate()  # which passes the signal on, if it is the first
    assert process.wait(120) == 0, process.errors()
    assert (process.json()["best"]["attempts"], process.json()["best"]["metrics"]) == (2, {"default": 0.5, "step": 9})


def test_a_final_metric_that_a_shutdown_brings_on_is_not_the_result(project):
    script = """
        if not os.path.exists(path := os.path.join(os.environ["NNI_OUTPUT_DIR"], "saved")):
            signal.signal(signal.SIGTERM, lambda *_: (open(path, "w"), nni.report_final_result(9), sys.exit()))
            note("pid", os.getpid())
            nni.report_intermediate_result(0)
            wait_for("never")
        nni.report_final_result(1)
    """
    process = project.write(script, maxTrialNumber=1).start("--json")
    await_steps(project, 1)
    (pid,), runner = project.notes("pid"), project.runner()
    os.kill(int(pid), signal.SIGTERM)
    eventually(lambda: not psutil.pid_exists(int(pid)))
    runner.terminate()
    assert process.wait(120) == 0, process.errors()
    assert (process.json()["best"]["attempts"], process.json()["best"]["value"]) == (2, 1)
