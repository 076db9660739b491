"""Algorithms written against NNI's base classes, with the stand-in and with the real package."""

import site
import sys

import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.testing import eventually
from tests.support import needs
from tests.support.project import uniform

CLIMBER = """
    import random, time
    import nni
    from nni.assessor import Assessor, AssessResult
    from nni.tuner import Tuner
    from nni.utils import OptimizeMode, extract_scalar_reward

    class Climber(Tuner):
        def __init__(self, optimize_mode, limit=100, source="global", fail_at=None):
            assert OptimizeMode(optimize_mode) is OptimizeMode.Maximize
            print("a chatty tuner")
            self.best, self.told, self.limit, self.fail_at = 0, 0, limit, fail_at
            self.random = random if source == "global" else random.SystemRandom()

        def update_search_space(self, space):
            self.step = space["own format"]

        def generate_parameters(self, parameter_id, **kwargs):
            if parameter_id >= self.limit:
                raise nni.NoMoreTrialError
            return {"x": self.best + self.step + self.random.random() / 100, "told": self.told}

        def receive_trial_result(self, parameter_id, parameters, value, **kwargs):
            if parameter_id == self.fail_at:
                raise KeyError("a bug in the tuner")
            self.import_data([{"parameter": parameters, "value": value}])

        def import_data(self, data):
            for entry in data:
                assert entry["parameter"]["x"] == extract_scalar_reward(entry["value"])
                self.best, self.told = entry["parameter"]["x"], self.told + 1

    class Deferring(Climber):
        def generate_multiple_parameters(self, ids, st_callback):
            if ids == [0]:
                return [{"x": 1}]
            self.owed = lambda x: st_callback(ids[0], {"x": x})
            return []

        def trial_end(self, parameter_id, success, **kwargs):
            if parameter_id == 0:
                self.owed(self.best + 1)

    class Hanging(Climber):
        def generate_parameters(self, parameter_id, **kwargs):
            print("thinking", flush=True)
            time.sleep(600)

    class Strict(Assessor):
        def assess_trial(self, trial_job_id, trial_history):
            return AssessResult.Bad if trial_history[-1]["default"] < 1 else AssessResult.Good
"""


def with_real_nni():
    """Our command line, in the Python that has NNI. What that lacks, it finds in ours."""
    bootstrap = f"import site; site.addsitedir({site.getsitepackages()[0]!r}); import nni_airflow.__main__"
    return [*needs.OFFLINE, needs.python_with_nni(), "-c", bootstrap]


@pytest.fixture(params=["stand-in", "real"])
def program(request):
    return with_real_nni() if request.param == "real" else [sys.executable, "-m", "nni_airflow"]


def write(project, script="", name="Climber", keys=(), **arguments):
    project.add("algorithms/mine.py", CLIMBER)
    tuner = {
        "className": f"mine.{name}",
        "codeDirectory": "algorithms",
        "classArgs": {"optimize_mode": "maximize", **arguments},
    }
    script += "\nnni.report_final_result({'default': parameters['x']})"
    return project.write(
        script, **{"tuner": tuner, "searchSpace": {"own format": 10}, "maxTrialNumber": 5, **dict(keys)}
    )


@pytest.mark.slow
def test_a_custom_tuner_runs_until_it_has_no_more(project, program):
    write(project, limit=3).run(program=program)
    assert [int(trial["value"]) for trial in project.trials()] == [10, 20, 30]


@pytest.mark.slow
def test_a_custom_tuner_may_submit_a_trial_later(project, program):
    write(project, name="Deferring", keys={"trialConcurrency": 2}).run(program=program)
    assert [trial["value"] for trial in project.trials()] == [1, 2]


@pytest.mark.parametrize("source", ["global", "system"])
def test_a_custom_tuner_has_its_state_back_after_a_kill(project, source):
    process = write(project, "note('began'); number == 2 and wait_for('go')", source=source).start()
    project.await_notes("began", 3)
    process.kill()
    project.signal("go")
    project.run("--resume")
    assert [(t["parameters"]["told"], int(t["value"])) for t in project.trials()] == [
        (n, 10 * n + 10) for n in range(5)
    ]


@pytest.mark.slow
def test_an_algorithms_exception_fails_the_sweep_and_keeps_all_results(project):
    summary = write(project, fail_at=1).run(code=1)
    assert 'mine.py", line' in summary["reason"]
    assert "KeyError: 'a bug in the tuner'" in summary["reason"]
    assert project.states() == ["SUCCEEDED"] * 2
    project.add("algorithms/mine.py", CLIMBER.replace("raise KeyError", "print"))
    project.run("--resume")
    assert project.states() == ["SUCCEEDED"] * 5


def test_an_assessor_that_cannot_be_made_is_named_as_the_cause(project, monkeypatch):
    monkeypatch.setattr("nni_airflow.engine.searches.assessing.make_assessor", lambda *_: 1 / 0)
    dispatcher = Dispatcher(project.write(assessor={"name": "Medianstop"}).plan(), None)
    assert dispatcher.dispatch()
    assert "ZeroDivisionError" in dispatcher.state.reason


def test_a_custom_assessor_stops_trials(project, program):
    script = "for step in (float('nan'), number): nni.report_intermediate_result({'default': step})"
    script += "\nnumber or time.sleep(600)"
    assessor = {"className": "mine.Strict", "codeDirectory": "algorithms"}
    write(project, script, keys={"assessor": assessor, "maxTrialNumber": 2}).run(program=program)
    assert project.states() == ["EARLY_STOPPED", "SUCCEEDED"]


@pytest.mark.parametrize(
    "tuner",
    [
        {"name": "Metis", "classArgs": {"cold_start_num": 3, "selection_num_starting_points": 2}},
        {"name": "DNGO", "classArgs": {"sample_size": 20, "trials_per_update": 3, "num_epochs_per_training": 3}},
    ],
    ids=lambda tuner: tuner["name"],
)
def test_nnis_own_tuners_run_through_the_same_adapter(project, tuner):
    project.write(tuner=tuner, searchSpace={"x": uniform(1, 2), "y": uniform()}, maxTrialNumber=4)
    assert "pip install 'nni[" in project.refusal()
    project.run(program=with_real_nni())
    assert [1 <= trial["value"] <= 2 for trial in project.trials()] == [True] * 4


@pytest.mark.slow
def test_a_hung_tuner_has_a_deadline_and_can_be_interrupted(project):
    assert (
        "no answer within orphanTimeout"
        in write(project, name="Hanging", keys={"orphanTimeout": 3}).run(code=1)["reason"]
    )
    process = write(project, name="Hanging").start(run_id="two")
    eventually(lambda: "thinking" in process.errors())
    process.terminate()
    assert process.wait() == 1
    assert not project.processes()
