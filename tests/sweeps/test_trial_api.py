"""The same scripts against the stand-in `nni`, with and without the real one behind it, and against the real one."""

import os
import shlex
import subprocess
import sys
from importlib.resources import files

import pytest

from tests.support import needs
from tests.support.project import choice


def offline(*words):
    return shlex.join([*needs.OFFLINE, *words])


@pytest.fixture(params=["stand-in", "stand-in on Python 3.8", "stand-in before real", "real"])
def python(request):
    return {
        "stand-in": lambda: shlex.quote(sys.executable),
        "stand-in on Python 3.8": lambda: shlex.quote(needs.python38()),
        "stand-in before real": lambda: offline(needs.python_with_nni()),
        "real": lambda: offline(needs.python_with_nni(), "-I"),  # isolated from the stand-in
    }[request.param]()


def test_the_whole_trial_api(project, python):
    script = """
        import argparse
        from nni.utils import merge_parameter
        from nni import report_intermediate_result

        assert nni.get_current_parameter() == parameters == {"lr": 1, "net": {"_name": "é"}}
        assert nni.get_current_parameter("lr") == 1 and nni.trial.get_sequence_id() == 0
        assert nni.get_trial_id().startswith(nni.get_experiment_id()) and os.path.isdir(os.environ["NNI_OUTPUT_DIR"])
        merged = merge_parameter(argparse.Namespace(lr=0.1, net=None, epochs=2), parameters)
        assert repr(merged.lr) == "1.0" and merged.epochs == 2 and merge_parameter({"a": 1}, None) == {"a": 1}
        for base in ({"net": None}, {"lr": "text", "net": None}):
            try:
                nni.utils.merge_parameter(base, parameters)
                sys.exit("an unknown key or a wrong type was let through")
            except ValueError:
                pass
        print("printed")
        report_intermediate_result(0.25)
        report_intermediate_result({"default": float("nan")})
        nni.report_final_result({"default": 0.5, "text": "ü"})
        note("real", "nni.experiment" in sys.modules)
    """
    space = {"lr": choice(1), "net": choice({"_name": "é"})}
    project.write(script, trialCommand=f"{python} trial.py", searchSpace=space).run()
    (trial,) = project.trials()
    assert (trial["metrics"], trial["intermediates"]) == ({"default": 0.5, "text": "ü"}, [0.25, None])
    assert "printed\n" in project.log()
    assert project.notes("real") == [str(python.endswith("-I"))]


def test_a_multi_phase_trial_gets_new_parameters_until_the_budget_is_spent(project, python):
    script = """
        while parameters is not None:
            note("pids", os.getpid())
            nni.report_intermediate_result(parameters["x"])
            nni.report_final_result(parameters["x"])
            parameters = nni.get_next_parameters()
    """
    project.write(script, trialCommand=f"{python} trial.py", maxTrialNumber=2).run()
    assert project.states() == ["SUCCEEDED"] * 2
    assert all([t["value"]] == t["intermediates"] == [t["parameters"]["x"]] for t in project.trials())
    assert len(set(project.notes("pids"))) == 1


def test_a_multi_phase_trial_survives_a_killed_dispatcher(project):
    script = """
        while parameters is not None:
            note("phases", os.getpid())
            if len(open(os.environ["NOTES"] + "/phases").readlines()) == 2:
                wait_for("go")
            nni.report_final_result(parameters["x"])
            parameters = nni.get_next_parameter()
    """
    process = project.write(script, maxTrialNumber=4).start()
    project.await_notes("phases", 2)
    process.kill()
    project.signal("go")
    project.run("--resume")
    assert [trial["value"] == trial["parameters"]["x"] for trial in project.trials()] == [True] * 4
    assert len(set(project.notes("phases"))) == 1


@pytest.mark.slow
def test_asking_twice_without_a_result_gives_none(project):
    project.write("assert nni.get_next_parameter() is None; nni.report_final_result(nni.get_current_parameter('x'))")
    assert project.run()["trials"]["SUCCEEDED"] == 3


@pytest.mark.parametrize("flags", [[], ["-I"]], ids=["stand-in", "real"])
def test_numpy_scalars(project, flags):
    script = """
        import numpy as np
        nni.report_final_result({"default": np.float32(0.5), "n": np.int64(2), "a": np.array(1.5)})
    """
    project.write(script, trialCommand=offline(needs.python_with_nni(), *flags, "trial.py"), maxTrialNumber=1)
    assert project.run()["best"]["metrics"] == {"default": 0.5, "n": 2, "a": 1.5}


@pytest.mark.slow
def test_torch_scalars(project):
    script = "import torch; nni.report_final_result(torch.ones(2, requires_grad=True).sum())"
    assert project.write(script, maxTrialNumber=1).run()["best"]["value"] == 2


def test_outside_a_sweep_a_script_runs_standalone(python):
    script = """if True:
        import nni
        assert nni.get_next_parameter() == {} and nni.get_current_parameter() == {}
        assert (nni.get_experiment_id(), nni.get_trial_id(), nni.get_sequence_id()) == ("STANDALONE", "STANDALONE", 0)
        nni.report_final_result(0.125)
    """
    variables = os.environ | {"PYTHONPATH": str(files("nni_airflow.runner") / "standin")}
    result = subprocess.run([*shlex.split(python), "-c", script], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "RuntimeWarning" in result.stderr
    assert "Final result: 0.125" in result.stdout


@pytest.mark.parametrize(
    "use",
    [
        "assert nni.load(nni.dump([1])) == [1]",
        "from nni.common.serializer import dump; assert dump is nni.dump",
        "import nni.tuner, nni.algorithms.hpo.random_tuner as r; assert issubclass(r.RandomTuner, nni.tuner.Tuner)",
        "from nni.utils import json2space; from nni import Experiment",
    ],
)
def test_the_rest_of_nni_comes_from_the_real_package(project, use):
    script = f"{use}\nimport nni\nnni.report_final_result(nni.get_current_parameter('x'))"
    best = project.write(script, trialCommand=offline(needs.python_with_nni(), "trial.py"), maxTrialNumber=1).run()[
        "best"
    ]
    assert best["value"] == best["parameters"]["x"]


def test_without_the_real_package_the_error_says_to_install_it(project):
    assert "pip install nni" in project.write("import nni.nas", maxTrialNumber=1).run(code=1)["reason"]


def test_a_command_that_overwrites_pythonpath_still_finds_nni(project):
    assert project.write(trialCommand="PYTHONPATH=lib python trial.py").run()["trials"]["SUCCEEDED"] == 3


def test_a_multi_phase_script_that_crashes_on_none_keeps_its_last_result(project):
    script = "while True: nni.report_final_result(parameters['x']); parameters = nni.get_next_parameter()"
    assert project.write(script).run()["trials"]["SUCCEEDED"] == 3
