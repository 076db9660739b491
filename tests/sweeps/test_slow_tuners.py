"""A tuner that takes its time, while the dispatcher goes on."""

import time

import pytest

from nni_airflow.engine.steering.inbox import submit
from nni_airflow.testing import eventually
from tests.support.project import uniform

SLOW = """
    import pathlib, time
    from nni.tuner import Tuner

    class Slow(Tuner):
        def __init__(self, notes, optimize_mode):
            self.notes, self.told = pathlib.Path(notes), []

        def update_search_space(self, space):
            pass

        def generate_parameters(self, parameter_id, **kwargs):
            while parameter_id == 2 and not (self.notes / "think").exists():
                (self.notes / "thinking").write_text("yes")
                time.sleep(0.02)
            return {"x": parameter_id, "told": list(self.told)}

        def receive_trial_result(self, parameter_id, parameters, value, **kwargs):
            self.told.append(value)

        def import_data(self, data):
            pass
"""
SCRIPT = "number == 1 and wait_for('go'); number > 1 and wait_for('end'); nni.report_final_result(parameters['x'])"


@pytest.fixture
def slow(project):
    project.add("algorithms/mine.py", SLOW)
    arguments = {"notes": str(project.notes_folder), "optimize_mode": "maximize"}
    return {"className": "mine.Slow", "codeDirectory": "algorithms", "classArgs": arguments}


@pytest.fixture
def thinking(project, slow):
    """The dispatcher's process, with trial 1 ended since the tuner began to choose trial 2."""
    process = project.write(SCRIPT, tuner=slow, trialConcurrency=2, maxTrialNumber=4).start()
    project.await_notes("thinking")
    project.signal("go")
    eventually(lambda: project.states() == ["SUCCEEDED"] * 2)
    return process


def test_results_are_recorded_meanwhile_and_a_crash_does_not_change_what_it_sees(project, thinking):
    eventually(lambda: project.open().read_state().waiting_for == "the tuner is choosing trial 2")
    thinking.kill()
    project.signal("think")
    project.signal("end")
    project.run("--resume")
    told = [trial["parameters"]["told"] for trial in project.trials()]
    assert (told[2], told[3][:2]) == ([0], [0, 1])


def test_the_sweep_can_be_stopped_meanwhile(project, thinking):
    project.cli(command="stop")
    thinking.wait(120)
    assert project.open().read_state().status == "CANCELED"


def test_a_trial_that_is_added_meanwhile_takes_nothing_from_it(project, thinking):
    run = project.open()
    submit(run, run.read_state(), {"action": "addTrial", "parameters": {"x": 0.5}}, "someone")
    time.sleep(1)  # so that the request is likely to be read first
    project.signal("think")
    eventually(lambda: run.read_state().requests)
    project.signal("end")
    assert thinking.wait(120) == 0, thinking.errors()
    assert sorted(trial["value"] for trial in project.trials()) == [0, 0.5, 1, 2, 3]


def test_another_stage_runs_meanwhile(project, slow):
    stages = {
        "slow": {"searchSpace": {"x": uniform()}, "tuner": slow, "maxTrialNumber": 3, "reduce": 1},
        "quick": {"searchSpace": {"x": [1, 2, 3, 4]}, "reduce": 1},
        "last": {"inputs": {"x": "<% $stages.slow.value %>", "y": "<% $stages.quick.value %>"}},
    }
    script = "os.environ['NNI_STAGE'] == 'quick' and wait_for('thinking'); nni.report_final_result(parameters['x'])"
    config = {"stages": stages, "objective": {"mode": "maximize"}, "trialConcurrency": 2}
    process = project.write(script, searchSpace=None, tuner=None, maxTrialNumber=None, **config).start()
    project.await_notes("thinking")
    eventually(lambda: project.open().read_state().searches["quick"].status == "SUCCEEDED")
    project.signal("think")
    assert process.wait(120) == 0, process.errors()
