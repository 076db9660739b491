"""`trialFunction`, from a sweep file."""

import pytest

from nni_airflow import load_trials
from nni_airflow.errors import InputError
from tests.support.hosts import machine, remote
from tests.support.project import choice
from tests.sweeps.test_pipelines import link

GRID = {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}


def write(project, source, **keys):
    project.add("models/fit.py", source)
    keys = {"searchSpace": {"x": [1, 2]}, "tuner": GRID, "maxTrialNumber": None, **keys}
    return project.write(trialCommand=None, trialFunction="models.fit:fit", **keys)


def test_a_function_runs_where_there_is_only_python_and_its_text_is_kept(project, host):
    source = """
        import sys
        def fit(x, day, net, unused=3):
            return {"default": x, "python": "%d.%d" % sys.version_info[:2], "id": "007", "argv": sys.argv[1:]}
    """
    space = {"x": [1, 2], "net": choice({"_name": "deep", "layers": choice(3)})}
    box = remote(machine(host, "box", project.variables))
    summary = write(project, source, searchSpace=space, inputs={"day": "Mon"}, trainingService=box).run()
    assert summary["best"]["metrics"] == {"default": 2, "python": "3.8", "id": "007", "argv": []}

    import pandas as pd

    frame = pd.DataFrame(load_trials(summary))
    columns = ["number", "value", "parameters.x", "parameters.net", "parameters.net.layers", "metrics.id"]
    assert frame[columns].to_numpy().tolist() == [[0, 1, 1, "deep", 3, "007"], [1, 2, 2, "deep", 3, "007"]]
    assert load_trials(summary["run"]) == load_trials(summary)
    with pytest.raises(InputError, match="not a sweep's summary"):
        load_trials(summary["best"])


def test_a_generator_yields_intermediates_and_its_result_is_what_it_returns_or_else_the_last(project):
    write(project, "def fit(x):\n    yield 5\n    yield 7\n    return 0 if x == 1 else None").run()
    assert [(trial["intermediates"], trial["value"]) for trial in project.trials()] == [([5, 7], 0), ([5, 7], 7)]


def test_a_failure_shows_the_users_lines_alone(project):
    write(project, "def fit(x):\n    if x == 1:\n        return 1 / 0").run(code=1)
    raised, silent = (trial["reason"] for trial in project.trials())
    assert 'fit.py", line 3, in fit\n    return 1 / 0' in raised
    assert raised.count("File ") == 1
    assert "Have the function return it" in silent


@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        ("def fit(xx=1): ...", {}, "takes no parameter 'x', which the sweep gives it. Did you mean 'xx'?"),
        ("def fit(x, *, data): ...", {}, "needs 'data'"),
        ("def fit(x): ...", {"tuner": {**GRID, "name": "Hyperband"}}, "'TRIAL_BUDGET'"),
        ("def fit(x): ...", {"tuner": {"name": "TPE"}}, "objective.mode: is missing"),
    ],
)
def test_what_its_source_shows_to_be_wrong_is_refused_at_once(project, source, keys, words):
    assert words in write(project, source, **keys).refusal(command="validate")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import functools\n@functools.cache\ndef fit(x, data): ...", "missing a required argument: 'data'"),
        ("import not_installed\ndef fit(x): ...", "No module named 'not_installed'"),
        ("def fits(x): ...", "has no attribute 'fit'"),
        ("async def fit(x): ...", "It is async"),
    ],
)
def test_the_rest_is_found_before_any_trial(project, source, words):
    assert words in write(project, source).run(code=1)["reason"]
    assert not project.trials()


def test_stages_mix_functions_and_commands(project):
    stages = {
        "first": {"searchSpace": {"x": [1, 2]}, "reduce": 1},
        "second": {"trialCommand": "python trial.py", "inputs": {"x": link("first.value")}},
    }
    assert write(project, "def fit(x): return 10 * x", searchSpace=None, stages=stages).run()["best"]["value"] == 20


def test_commands_take_a_runs_folder_in_place_of_a_file(project):
    project.file = write(project, "def fit(x): return x").run()["run"]
    assert len(project.cli("--format", "json", command="trials", run_id=None).json()) == 2
