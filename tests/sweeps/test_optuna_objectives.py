"""Optuna objectives, as they are written for `study.optimize`."""

import json
import signal

import optuna
import pytest

from nni_airflow import load_champion, load_output, load_study
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.dispatch.watches import DecisionWatch
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.testing import eventually
from nni_airflow.web.run_view import RunView
from tests.support import needs
from tests.support.hosts import machine, remote

pytestmark = pytest.mark.slow

TALKING = """
import os, time
def note(name, text=""):
    with open(os.path.join(os.environ["NOTES"], name), "a") as file:
        print(text, file=file)
def wait_for(name):
    while not os.path.exists(os.path.join(os.environ["NOTES"], name)):
        time.sleep(0.01)
"""
BRANCHING = """
    def objective(trial):
        if trial.suggest_categorical("model", ["line", "net"]) == "line":
            return 5 + trial.suggest_float("slope", 1e-3, 1, log=True)
        layers = trial.suggest_int("layers", 1, 3)
        units = [trial.suggest_int(f"units_{n}", 4, 12, step=4) for n in range(layers)]
        assert trial.suggest_int("frozen", 0, layers) <= layers
        trial.set_user_attr("asked", trial.params)
        trial.set_user_attr("number", trial.number)
        return sum(units) / 100
"""
CURVES = """
    import optuna
    def objective(trial):
        level = trial.suggest_int("level", 0, 20)
        for step in range(6):
            trial.report(level + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned(f"at step {step}")
        return level
"""


def write(project, source, **keys):
    project.add("tuning.py", source)
    project.add("talking.py", TALKING)
    keys = {
        "searchSpace": None,
        "tuner": {"name": "TPE", "classArgs": {"seed": 1}},
        "objective": {"mode": "minimize"},
    } | keys
    return project.write(trialCommand=None, trialFunction="tuning:objective", **keys)


def parameters_of(project, run_id="one"):
    return [trial["parameters"] for trial in project.trials(run_id)]


@pytest.mark.parametrize("reuse", ["environment", "imports", "process"])
def test_a_trials_parameters_are_those_that_it_asked_for(project, reuse):
    summary = write(project, BRANCHING, maxTrialNumber=16, trialConcurrency=2, trialReuse=reuse).run()
    assert summary["trials"]["SUCCEEDED"] == 16
    for trial in project.trials():
        own = trial["parameters"]
        if own["model"] == "line":
            assert (own.keys(), trial["value"]) == ({"model", "slope"}, 5 + own["slope"])
        else:
            assert own.keys() == {"model", "layers", "frozen", *(f"units_{n}" for n in range(own["layers"]))}
            assert (trial["metrics"]["asked"], trial["metrics"]["number"]) == (own, trial["number"])
    assert {own["model"] for own in parameters_of(project)} == {"line", "net"}


def test_the_tuner_learns_and_only_a_parameters_first_use_is_a_question(project):
    source = "def objective(trial):\n    return (trial.suggest_float('x', -10, 10) - 2) ** 2"
    write(project, source, maxTrialNumber=60, trialReuse="process").run()
    late = sorted(trial["value"] for trial in project.trials()[30:])
    assert late[15] < 5  # a random point's median is 25
    (events,) = project.root.glob("test/one/environments/*/events.jsonl")
    assert events.read_text().count("ValueQuestion") == 1


def test_it_needs_only_python_and_its_choices_may_be_anything(project, host):
    source = """
        import math, pickle, sys
        def objective(trial, offset):
            flag = pickle.loads(pickle.dumps(trial)).suggest_categorical("flag", [None, True])
            shape = trial.suggest_categorical("shape", [(1,), (2, 3)])
            squash = trial.suggest_categorical("squash", [lambda x: x, lambda x: -x, math.exp])
            assert type(shape) is tuple and sys.version_info < (3, 9) and flag in (None, True)
            return squash(sum(shape)) + offset
    """
    box = remote(machine(host, "box", project.variables))
    keys = {"tuner": {"name": "GridSearch"}, "maxTrialNumber": None, "inputs": {"offset": 100}}
    summary = write(project, source, trainingService=box, **keys).run()
    assert len({json.dumps(own) for own in parameters_of(project)}) == summary["trials"]["SUCCEEDED"] == 12
    assert (summary["best"]["value"], summary["best"]["parameters"]["squash"]) == (95, "<lambda> (1)")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("MedianPruner", {"n_startup_trials": 2, "n_warmup_steps": 1}),
        ("SuccessiveHalvingPruner", {"min_resource": 1}),
        ("ThresholdPruner", {"upper": 9.4}),
    ],
)
def test_a_pruner_prunes_where_it_would_in_optuna(project, name, arguments):
    summary = write(
        project, CURVES, maxTrialNumber=10, assessor={"className": f"optuna.pruners.{name}", "classArgs": arguments}
    ).run()
    peer, code = optuna.create_study(pruner=getattr(optuna.pruners, name)(**arguments)), {}
    exec((project.folder / "tuning.py").read_text(), code)
    for own in parameters_of(project):
        peer.enqueue_trial(own)
    peer.optimize(code["objective"], n_trials=10)
    study = load_study(summary)
    assert [(t.state, t.intermediate_values, t.params, t.distributions) for t in study.trials] == [
        (t.state, t.intermediate_values, t.params, t.distributions) for t in peer.trials
    ]
    pruned = [trial for trial in project.trials() if trial["state"] == "EARLY_STOPPED"]
    assert pruned[0]["reason"].startswith("it was pruned: at step")
    assert (study.best_trial.number, study.best_value) == (summary["best"]["number"], summary["best"]["value"])


def test_our_assessor_answers_and_a_trial_that_does_not_ask_is_left_alone(project):
    source = CURVES.replace("if trial.should_prune()", "if trial.number % 2 and trial.should_prune()")
    write(project, source, maxTrialNumber=12, assessor={"name": "ASHA"}).run()
    assert (set(project.states()[::2]), "EARLY_STOPPED" in project.states()[1::2]) == ({"SUCCEEDED"}, True)


def test_a_pruner_judges_only_the_steps_at_which_it_is_asked(project):
    source = """
        def objective(trial):
            answers = [trial.report(loss, step) or trial.should_prune() for step, loss in enumerate([1, 2, 3, 0.5])]
            return answers.count(True)
    """
    pruner = {"className": "optuna.pruners.PatientPruner", "classArgs": {"wrapped_pruner": None, "patience": 1}}
    assert write(project, source, assessor=pruner, maxTrialNumber=1).run()["best"]["value"] == 1


def test_infinity_rules_a_trial_out_and_is_no_failure(project):
    source = "def objective(trial):\n    return float('inf') if trial.number < 6 else 1"
    assert write(project, source, maxTrialNumber=7).run()["trials"]["EARLY_STOPPED"] == 6


@pytest.mark.parametrize("reuse", ["imports", "process"])
def test_a_file_that_runs_its_study_on_import_does_not(project, tmp_path, reuse):
    source = f"""
        import optuna
        study = optuna.create_study(storage="sqlite:///{tmp_path}/mine.db")
        def objective(trial):
            return OFFSET + trial.suggest_int("x", 1, 1)
        OFFSET = 10
        study.optimize(objective, n_trials=100)
        best = study.best_params
        print(best)
    """
    summary = write(project, source, trialReuse=reuse, assessor={"name": "MedianPruner"}).run()
    assert (summary["best"]["value"], summary["trials"]["SUCCEEDED"], (tmp_path / "mine.db").exists()) == (11, 3, False)


@pytest.mark.parametrize("key", ["name", "className"])
def test_a_pruners_module_may_be_left_out(project, key):
    write(project, "def objective(trial): ...", assessor={key: "MedianPruner", "classArgs": {"n_warmup_steps": 5}})
    assert project.plan().sweep.assessor.class_name == "optuna.pruners.MedianPruner"


def test_a_tuple_gives_several_objectives(project):
    source = "def objective(trial):\n    x = trial.suggest_int('x', 0, 3)\n    return x, min(x, 2)"
    keys = {"objective": [{"mode": "minimize"}, {"mode": "maximize"}], "tuner": {"name": "GridSearch"}}
    summary = write(project, source, maxTrialNumber=None, **keys).run()
    assert [trial["parameters"]["x"] for trial in summary["pareto"]] == [0, 1, 2]
    assert sorted(trial.values for trial in load_study(summary).best_trials) == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize(
    "tuner",
    [
        {"name": "TPE"},
        {"name": "CMA-ES"},
        {"className": "optuna.samplers.NSGAIISampler", "classArgs": {"population_size": 3}},
    ],
    ids=str,
)
def test_a_run_that_is_killed_suggests_what_an_unbroken_one_does(project, tuner):
    source = """
        from talking import *
        def objective(trial):
            x = trial.suggest_float("x", 0, 1)
            if trial.number == 11:
                note("paused"), wait_for("go")
            return x + trial.suggest_float("y", 0, x) + trial.suggest_int("z", 0, 9)
    """
    tuner = tuner | {"classArgs": tuner.get("classArgs", {}) | {"seed": 3}}
    first = write(project, source, maxTrialNumber=15, tuner=tuner).start()
    project.await_notes("paused")
    first.send_signal(signal.SIGKILL)
    first.wait()
    project.signal("go")
    project.run("--resume")
    project.run(run_id="two")
    assert parameters_of(project) == parameters_of(project, "two")
    assert {trial["attempts"] for trial in project.trials()} == {1}


def test_a_question_wakes_a_deferred_dispatcher_and_a_rerun_keeps_its_values(project):
    source = """
        from talking import *
        def objective(trial):
            note("x", trial.suggest_float("x", 0, 1)), wait_for("ask")
            note("y", trial.suggest_float("y", 0, 1))
            return 1 / (len(open(os.environ["NOTES"] + "/y").readlines()) - 1)
    """
    run = write(project, source, maxTrialNumber=1, maxTrialRetries=1).plan()
    provision(run, Services(run)["local"], None)
    dispatcher = Dispatcher(run, None)
    while dispatcher.dispatch(defer_after=0.3) or not project.notes("x"):
        dispatcher = Dispatcher(run, None)
    watch = DecisionWatch(run, **dispatcher.watch_arguments())
    assert watch.poll() is None
    project.signal("ask")
    eventually(lambda: watch.poll() is not None)
    assert Dispatcher(run, None).dispatch()
    (trial,) = project.trials()
    assert (trial["state"], trial["attempts"]) == ("SUCCEEDED", 2)
    assert [project.notes(name) for name in "xy"] == [[str(trial["parameters"][name])] * 2 for name in "xy"]


def test_a_trial_is_added_and_the_tab_shows_the_space_that_was_declared(project):
    source = """
        from talking import *
        def objective(trial):
            x, kind = trial.suggest_int("x", 0, 9), trial.suggest_categorical("kind", ["a", "b"])
            if trial.number == 9:
                note("paused"), wait_for("go")
            return x
    """
    process = write(project, source, maxTrialNumber=10).start("--json")
    project.await_notes("paused")
    assert "none of its choices" in project.refusal("--add-trial", '{"kind": "c"}', command="update")
    assert "Did you mean 'kind'" in project.refusal("--add-trial", '{"kin": "a"}', command="update")
    space = project.add("space.yml", "x: [1]")
    assert "declares its own" in project.refusal("--search-space", str(space), command="update")
    project.cli("--add-trial", '{"x": -5}', command="update")
    view = RunView(project.open())
    assert view.news()["run"]["stages"][0]["space"] == {
        "x": {"_type": "randint", "_value": [0, 10]},
        "kind": {"_type": "choice", "_value": ["a", "b"]},
    }
    assert view.importance("search").keys() == {"x", "kind"}
    project.signal("go")
    assert process.wait() == 0
    assert (process.json()["best"]["value"], load_study(process.json()).best_params["x"]) == (-5, -5)


def test_a_warm_start_and_a_champion_follow_the_objectives_edits(project):
    source = """
        import collections
        def objective(trial):
            x = trial.suggest_int("x", 0, HIGH)
            trial.set_user_attr("model", collections.deque([x]))
            return -x + MORE
    """
    keys = {"warmStart": True, "champion": {"repeats": 2, "candidates": 1}, "maxTrialNumber": 4}
    first = write(project, source.replace("HIGH", "1000").replace("MORE", "0"), **keys).run()
    best = first["best"]["parameters"]
    assert project.run(run_id="two")["champion"]["value"] <= first["champion"]["value"] == -best["x"]
    assert parameters_of(project, "two")[0] == best

    standing = load_champion("test", project.root)["parameters"]["x"]
    edited = source.replace("HIGH", "3").replace("MORE", "trial.suggest_float('y', 1, 2)")
    third = write(project, edited, **keys).run(run_id="three")
    assert all(trial["parameters"]["x"] <= 3 for trial in project.trials("three") if trial["stage"] == "search")
    assert third["champion"]["parameters"] == {"x": standing, "y": third["best"]["parameters"]["y"]}
    assert list(load_output(third["champion"], "model")) == [standing]


def test_an_objective_can_be_a_stage_after_others(project):
    project.add("stages.py", "def first(size): return size\ndef last(x): return x")
    stages = {
        "first": {"trialFunction": "stages:first", "searchSpace": {"size": [10, 20]}, "maxTrialNumber": 2},
        "tune": {"inputs": {"size": "<% $stages.first.value %>"}, "reduce": 1, "maxTrialNumber": 8},
        "last": {"trialFunction": "stages:last", "inputs": {"x": "<% $stages.tune.parameters.x %>"}},
    }
    source = "def objective(trial, size):\n    return size + trial.suggest_float('x', 0, 1)"
    summary = write(project, source, stages=stages).run()
    assert summary["stages"]["tune"]["best"]["value"] == 10 + summary["best"]["value"]
    assert load_study(summary, "tune").best_params == {"x": summary["best"]["value"]}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("trial.suggest_float('x', 0, 1, log=True)", "'x' needs low above 0 for log=True"),
        ("trial.study.best_value", "does not see the others"),
        ("trial.set_constraint('size', 1)", "could break this one"),
        ("trial.suggest_categorical('key', ['hunter22'])", "hold a secret"),
        ("return 1, 2", "Give each value an entry in objective"),
    ],
)
def test_what_cannot_work_fails_with_its_cause(project, body, words):
    write(project, f"def objective(trial):\n    {body}", maxTrialNumber=1, env={"DB_PASSWORD": "hunter22"})
    assert words in project.run(code=1)["reason"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"tuner": {"name": "Hyperband"}}, "cannot search what an Optuna objective declares"),
        ({"searchSpace": {"x": [1]}}, "declares its own search space"),
        ({"assessor": {"className": "optuna.pruners.MedainPruner"}}, "Did you mean 'MedianPruner'?"),
        ({"assessor": {"className": "optuna.samplers.TPESampler"}}, "no subclass of Optuna's BasePruner"),
        ({"tuner": {"className": "optuna.samplers.TPESampler", "classArgs": {"sed": 1}}}, "It takes: "),
        ({"tuner": {"className": "optuna.samplers.TPESampler"}, "objective": None}, "objective.mode: is missing"),
    ],
)
def test_what_cannot_work_is_refused(project, keys, words):
    assert words in write(project, CURVES, **keys).refusal()


CALLBACKS = """
    import numpy as np, optuna, optuna_integration as integration
    X = np.random.default_rng(0).normal(size=(64, 2)).astype("float32")
    Y = X[:, :1] * 3

    def lightgbm(trial):
        import lightgbm as lgb
        data, callback = lgb.Dataset(X, Y[:, 0]), integration.LightGBMPruningCallback(trial, "l2")
        lgb.train({"verbose": -1}, data, 3, valid_sets=[lgb.Dataset(X, Y[:, 0])], callbacks=[callback])

    def xgboost(trial):
        import xgboost as xgb
        data, callback = xgb.DMatrix(X, Y), integration.XGBoostPruningCallback(trial, "valid-rmse")
        xgb.train({}, data, 3, evals=[(data, "valid")], callbacks=[callback])

    def keras(trial):
        import keras
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        callback = integration.KerasPruningCallback(trial, "val_loss")
        model.fit(X, Y, epochs=3, validation_data=(X, Y), callbacks=[callback])

    def lightning(trial):
        import lightning as L, torch
        class Net(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)
            def training_step(self, batch):
                return (self.layer(batch[0]) - batch[1]).square().mean()
            def validation_step(self, batch):
                self.log("val_loss", self.training_step(batch))
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.01)
        data = torch.utils.data.DataLoader(list(zip(X, Y)), 64)
        callback = integration.PyTorchLightningPruningCallback(trial, "val_loss")
        callback.check_pruned()
        L.Trainer(max_epochs=3, callbacks=[callback], logger=False, enable_checkpointing=False).fit(Net(), data, data)

    def objective(trial):
        assert isinstance(trial, optuna.Trial)
        trial.suggest_float("x", 0, 1)
        for train in [lightgbm, xgboost, keras, lightning][trial.number:][:1]:
            train(trial)
        return 0
"""


def test_the_callbacks_of_optuna_integration_prune(project):
    needs.server()
    pruner = {"className": "optuna.pruners.ThresholdPruner", "classArgs": {"upper": -1, "n_warmup_steps": 1}}
    write(project, CALLBACKS, maxTrialNumber=5, assessor=pruner, env={"KERAS_BACKEND": "torch"}).run()
    assert [(trial["reason"], len(trial["intermediates"])) for trial in project.trials()[:4]] == [
        (f"it was pruned: Trial was pruned at {unit} 1", 2) for unit in ("iteration", "iteration", "epoch", "epoch")
    ]
