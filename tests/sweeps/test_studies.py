"""Optuna's samplers on an ordinary search space, and runs as studies."""

import json

import optuna
import pytest

from nni_airflow import load_study
from tests.support.project import choice, uniform
from tests.sweeps.test_optuna_objectives import write

pytestmark = pytest.mark.slow

NESTED = {
    "x": uniform(),
    "noise": {"_type": "normal", "_value": [0, 1]},
    "size": {"_type": "quniform", "_value": [1, 10, 3]},
    "layers": [[8], [8, 4]],
    "optimizer": choice({"_name": "sgd", "lr": {"_type": "loguniform", "_value": [0.01, 1]}}, {"_name": "adam"}),
}


def test_a_sampler_knows_the_parameters_by_their_names_and_ends_the_search(project):
    grid = {"search_space": {"x": [0.1, 0.7], "net.depth": [1, 3]}}
    space = {
        "x": {"_type": "loguniform", "_value": [0.01, 1]},
        "net": {"depth": {"_type": "randint", "_value": [1, 5]}},
    }
    tuner = {"className": "optuna.samplers.GridSampler", "classArgs": grid}
    project.write(searchSpace=space, tuner=tuner, objective={"mode": "maximize"}, maxTrialNumber=None).run()
    found = sorted((trial["parameters"]["x"], trial["parameters"]["net"]["depth"]) for trial in project.trials())
    assert found == [(0.1, 1), (0.1, 3), (0.7, 1), (0.7, 3)]


def test_a_pruner_stops_a_script_and_takes_another_as_its_argument(project):
    script = """
        for step in range(3):
            nni.report_intermediate_result(number + step)
        number and wait_for("never")
        nni.report_final_result(0)
    """
    inner = {"className": "optuna.pruners.ThresholdPruner", "classArgs": {"upper": 2.5}}
    pruner = {"className": "optuna.pruners.PatientPruner", "classArgs": {"wrapped_pruner": inner, "patience": 0}}
    project.write(
        script, assessor=pruner, objective={"mode": "minimize"}, tuner={"name": "Random"}, maxTrialNumber=2
    ).run()
    assert project.states() == ["SUCCEEDED", "EARLY_STOPPED"]


@pytest.mark.parametrize("storage", ["sqlite:///{}/studies.db", "{}/journal.log"])
def test_a_nested_space_is_exported_and_imported_again(project, tmp_path, storage):
    storage, tuner = (
        storage.format(tmp_path),
        {"className": "optuna.samplers.TPESampler", "classArgs": {"n_startup_trials": 4}},
    )
    script = "nni.report_final_result({'auc': parameters['x'] / (number != 2), 'rows': 7})"
    summary = project.write(
        script,
        searchSpace=NESTED,
        tuner=tuner,
        objective={"metric": "auc", "mode": "maximize"},
        maxTrialNumber=12,
        warmStart=True,
    ).run()
    assert {trial["parameters"]["size"] for trial in project.trials()} <= {1, 3, 6, 9}
    project.cli("--storage", storage, command="export")
    assert "--force" in project.refusal("--storage", storage, command="export")
    project.cli("--storage", storage, "--force", command="export")

    journal = (
        optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(storage))
        if "://" not in storage
        else None
    )
    study, best = optuna.load_study(study_name="test/one", storage=journal or storage), summary["best"]
    assert (study.best_trial.number, study.best_value, study.metric_names) == (best["number"], best["value"], ["auc"])
    assert (study.best_trial.user_attrs, study.trials[2].state.name) == ({"rows": 7}, "FAIL")
    assert study.best_params["layers"] == json.dumps(best["parameters"]["layers"])
    assert study.trials_dataframe()["params_optimizer.lr"].count() == sum(
        t["parameters"]["optimizer"]["_name"] == "sgd" for t in project.trials()
    )
    assert "x" in optuna.importance.get_param_importances(load_study(summary))

    project.root = tmp_path / "another root"
    assert "history of test: 11." in project.cli("--storage", storage, command="import", run_id=None).errors()
    project.run()
    assert project.trials()[0]["parameters"] == best["parameters"]


def test_an_objective_starts_from_a_study_of_its_own(project, tmp_path):
    source = (
        "def objective(trial):\n    return trial.suggest_float('x', 1e-6, 1, log=True) + trial.suggest_int('n', 0, 99)"
    )
    storage, code = f"sqlite:///{tmp_path}/old.db", {}
    exec(source, code)
    (study := optuna.create_study(storage=storage, study_name="old")).optimize(code["objective"], n_trials=8)
    optuna.create_study(storage=storage, study_name="rising", direction="maximize")
    write(project, source, warmStart=True)
    for flags, words in [
        ([storage], "has 2 studies"),
        (["--storage", storage, "--study", "rising"], "is to maximize, but the sweep is to minimize"),
        (["--storage", f"sqlite:///{tmp_path}/none.db"], "does not exist"),
        (["--storage", "nothing://me:hunter22@nowhere/db"], "nothing://me:***@nowhere/db cannot be used"),
    ]:
        refusal = project.refusal(*flags, command="import", run_id=None)
        assert (words in refusal, "hunter22" in refusal) == (True, False), refusal
    project.cli("--storage", storage, "--study", "old", command="import", run_id=None)
    project.run()
    assert project.trials()[0]["parameters"] == study.best_params
