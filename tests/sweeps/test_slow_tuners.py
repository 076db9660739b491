"""A tuner that takes its time, while the dispatcher goes on."""

import time

import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.steering.inbox import submit
from nni_airflow.testing import eventually
from tests.support.project import uniform

SLOW = """
    import pathlib, random, time
    import nni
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

    class InRounds(Slow):
        # It has nothing the third time that it is asked, and is slow to say so.

        def generate_parameters(self, parameter_id, **kwargs):
            if parameter_id == 2:
                super().generate_parameters(parameter_id)
                raise nni.NoMoreTrialError
            return {"x": parameter_id}

    class Drawing(Slow):
        def generate_parameters(self, parameter_id, **kwargs):
            state = random.getstate()
            time.sleep(0.7)
            return {"x": float(state == random.getstate())}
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


def test_a_result_that_comes_while_it_finds_nothing_has_it_asked_again(project, slow):
    tuner = slow | {"className": "mine.InRounds"}
    process = project.write(SCRIPT, tuner=tuner, trialConcurrency=2, maxTrialNumber=4).start()
    project.await_notes("thinking")
    project.signal("go")
    eventually(lambda: project.states() == ["SUCCEEDED"] * 2)
    project.signal("end"), project.signal("think")
    assert process.wait(120) == 0, process.errors()
    assert project.states() == ["SUCCEEDED"] * 4


def test_a_suggestion_that_ends_up_beyond_the_budget_does_not_run(project, slow):
    run = project.write(SCRIPT, tuner=slow, trialConcurrency=2, maxTrialNumber=4).plan()
    dispatcher = Dispatcher(run, lookup=None)
    requests = [{"action": "addTrial", "parameters": {"x": 0.5}}, {"action": "update", "maxTrialNumber": 2}]

    def steer():
        if project.notes("thinking") and requests and not run.storage.names("inbox"):
            submit(run, dispatcher.state, requests.pop(), "someone")
            for name in () if requests else ("think", "end"):
                project.signal(name)
        if len(dispatcher.state.requests) == 2:
            project.signal("go")

    assert dispatcher.dispatch(on_turn=steer)
    assert [trial["value"] for trial in project.trials()] == [0, 1, None, 0.5]


def test_two_of_them_do_not_disturb_each_others_random_numbers(project, slow):
    keys = {"forEach": {"n": [1, 2]}, "trialConcurrency": 2, "maxTrialNumber": 1}
    project.write(tuner=slow | {"className": "mine.Drawing"}, **keys).run()
    assert [trial["value"] for trial in project.trials()] == [1, 1]


@pytest.mark.slow
def test_leases_are_renewed_while_it_is_led_through_the_journal(project, slow):
    script = "number == 5 and (note('held'), wait_for('go')); nni.report_final_result(1)"
    keys = {"orphanTimeout": 5, "maxTrialNumber": 6}
    process = project.write(script, tuner=slow | {"className": "mine.Drawing"}, **keys).start()
    project.await_notes("held")
    run = project.open()
    (environment,) = run.read_state().environments
    process.kill()
    dispatcher, renewals = Dispatcher(run, lookup=None), []
    service = dispatcher.active.services["local"]
    renew = service.renew_lease
    renew(environment)
    service.renew_lease = lambda id: renewals.append(renew(id))
    dispatcher.dispatch(on_turn=dispatcher.interrupt)
    assert len(renewals) >= 2
