"""`task.sweep` on the code that users have: in the DAG file, in a package, with data, and in another Python."""

import importlib
import json
import os
import runpy
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nni_airflow import load_output
from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.planning.modules import with_imported_modules
from nni_airflow.engine.planning.planner import plan_run
from nni_airflow.engine.summary import summarize
from nni_airflow.errors import InputError
from tests.support import needs
from tests.support.needs import REPOSITORY

pytestmark = pytest.mark.slow

SPACE = 'space={"x": [1, 2]}, trials=2, mode="maximize", task_id="tune"'


@pytest.fixture
def sweep_of(project, monkeypatch):
    """Parses a DAG file, with its folder importable as in Airflow."""

    def sweep_of(text):
        monkeypatch.setattr(sys, "path", [*sys.path, str(project.folder)])
        (dag,) = {d for d in runpy.run_path(str(project.add("dag.py", text))).values() if hasattr(d, "task_dict")}
        return next(task for task in dag.tasks if task.task_id.endswith("plan")).file

    yield sweep_of
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(project.folder)):
            del sys.modules[name]


@pytest.fixture
def over_ssh(host, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_BOX", json.dumps(host.connection()))
    return {"trainingService": {"platform": "remote", "machineList": [{"connId": "box"}]}}


def run(project, file, run_id="one", **changes):
    project.name = file.name
    planned = plan_run(file.with_changes(changes, "the test"), str(project.root), run_id)
    Dispatcher(planned, None).dispatch()
    return summarize(planned.read_state(), planned)


def best(project, file, run_id="one", **changes):
    summary = run(project, file, run_id, **changes)
    assert summary["status"] == "SUCCEEDED", summary["reason"]
    return summary["best"]


def shipped(project):
    (code,) = (opened := project.open()).plan.code.values()
    with zipfile.ZipFile(opened.storage.address(code.archive)) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_a_function_uses_the_dag_files_imports_constants_helpers_and_decorators(project, sweep_of, over_ssh):
    project.add("offset.txt", "1000")
    project.add("unrelated.txt", "")
    file = sweep_of(
        """
        from __future__ import annotations
        import functools, math, os, pendulum
        from dataclasses import dataclass
        from pathlib import Path
        from airflow.sdk import dag, task

        os.environ["SCALE"] = "10"
        OWNER, START = "of-the-dag", pendulum.datetime(2026, 1, 1)
        OFFSET = Path(__file__).parent / "offset.txt"
        STEPS = {}
        STEPS["root"] = math.sqrt

        def register(function):
            STEPS[function.__name__] = function

        @register
        def double(x): return 2 * x

        def scaled(function):
            def wrapper(**keywords):
                return {**function(**keywords), "scale": int(os.environ["SCALE"])}
            return wrapper

        @dataclass
        class Model:
            weight: Unknown

        @dag(start_date=START, tags=[OWNER])
        def tuning():
            note = """
        + '"""a\n        b"""'
        + f"""
            @task
            def other(): ...

            @task.sweep({SPACE})
            @scaled
            def train(x):
                score = STEPS["double"](x) + STEPS["root"](4) + int(OFFSET.read_text()) + len(note)
                return {{"default": score, "model": Model(x), "check": 1 / (x - 1)}}

            other() >> train()

        made = tuning()
    """
    )
    found = best(project, file, **over_ssh)
    assert (found["value"], found["metrics"]["scale"], load_output(found, "model").weight) == (1009, 10, 2)
    line = (project.folder / "dag.py").read_text().split("1 / (x - 1)")[0].count("\n") + 1
    assert [f'dag.py", line {line}, in train' in trial["reason"] for trial in project.trials() if trial["reason"]] == [
        True
    ]
    assert shipped(project).keys() == {"_dag/dag.py", "offset.txt"}
    assert not [word for word in ("airflow", "pendulum", "of-the-dag") if word in shipped(project)["_dag/dag.py"]]


@pytest.mark.parametrize(
    "given",
    [
        "objective",
        "lambda trial: objective(trial, 5)",
        "functools.partial(objective, base=5)",
        "Objective(5)",
        "made",
        "cached",
    ],
)
def test_any_callable_that_optuna_takes_is_an_objective(project, sweep_of, given):
    file = sweep_of(f"""
        import functools
        from airflow.sdk import DAG, task
        def objective(trial, base=5):
            return base + trial.suggest_int("x", 1, 1)
        class Objective:
            def __init__(self, base): self.base = base
            def __call__(self, trial): return objective(trial, self.base)
        def make(base):
            def inner(trial): return objective(trial, base)
            return inner
        made, cached = make(5), functools.cache(objective)
        with DAG("d") as dag:
            summary = task.sweep({given}, trials=1, mode="maximize")()
    """)
    found = best(project, file)
    assert (found["value"], found["parameters"]) == (6, {"x": 1})


@pytest.mark.parametrize(
    ("set_up", "expression"),
    [
        ("K = 1\ndef configure():\n    global K\n    K = 5\nconfigure()", "K"),
        ("def configure():\n    global K\n    K = 5\nconfigure()", "K"),
        ("from random import seed\nimport random as r\nseed(7)", "r.randrange(10)"),
        ("COLUMNS = list('abcdef')\nTARGET = COLUMNS.pop()", "len(COLUMNS)"),
        ("from team import make_dag, unused\nmake_dag('other')", "5 + ('airflow' in __import__('sys').modules)"),
        ("ALL = {'model': {'k': 0}}\nmodel = ALL['model']\nmodel['k'] = 5", "ALL['model']['k']"),
        (
            "class Base:\n    known = []\n    def __init_subclass__(cls): cls.known.append(5)\nclass One(Base): ...",
            "sum(Base.known)",
        ),
        ("import left_over, settings", "int(__import__('os').environ['OF_THE_SETTINGS'])"),
        (
            "try:\n    from airflow.sdk import dag as new\n    import math\nexcept ImportError:\n    pass",
            "math.ceil(4.5)",
        ),
        ("import os, shutil\nOUT = 'abcde'\nif os.getenv('NNI_EXP_ID'): shutil.rmtree(OUT)", "len(OUT)"),
    ],
)
def test_a_function_finds_what_the_file_has_set_up(project, sweep_of, monkeypatch, set_up, expression):
    project.add("settings.py", "import os\nos.environ['OF_THE_SETTINGS'] = '5'")
    project.add("team.py", "from airflow.sdk import DAG\nunused = 0\ndef make_dag(name): DAG(name)")
    monkeypatch.setitem(sys.modules, "left_over", sys)
    head = f"from airflow.sdk import DAG, task\n{set_up}\ndef train(x): return {expression}\n"
    file = sweep_of(f"{head}with DAG('d') as dag: task.sweep(train, {SPACE})()")
    os.environ.pop("OF_THE_SETTINGS", None)
    assert best(project, file)["value"] == 5


def test_an_installed_package_knows_its_version_and_yields_to_the_requirements(project, sweep_of, monkeypatch):
    project.add(
        "../site-packages/priced/__init__.py",
        "from importlib.metadata import version\ndef fit(x): return int(version('Priced-Things'))",
    )
    project.add("../site-packages/priced_things-7.dist-info/METADATA", "Name: Priced-Things\nVersion: 7")
    project.add("../site-packages/priced_things-7.dist-info/top_level.txt", "priced")
    monkeypatch.syspath_prepend(project.folder.parent / "site-packages")
    file = sweep_of(f"from airflow.sdk import DAG, task\nwith DAG('d') as dag: task.sweep('priced:fit', {SPACE})()")
    assert best(project, file)["value"] == 7
    assert not with_imported_modules(file.with_changes({"requirements": ["priced.things==8"]}, ""), []).made_files


def test_a_model_is_an_instance_of_the_dag_files_own_class(project, sweep_of):
    file = sweep_of(f"""
        from airflow.sdk import DAG, task
        from nni_airflow import load_output
        class Model:
            size = 1
        def check(best): return isinstance(load_output(best, "model"), Model)
        with DAG("d") as dag: task.sweep(lambda x: {{"default": x, "model": Model()}}, {SPACE})()
    """)
    found = best(project, file)
    assert importlib.import_module("dag").check(found)


PACKAGE = {
    "sales/__init__.py": "",
    "sales/rate.json": "10",
    "sales/.env": "API_TOKEN=private",
    "sales/tools.py": """
        import functools, json, pathlib
        from common import Model
        RATE = json.loads((pathlib.Path(__file__).parent / "rate.json").read_text())
        def noted(function):
            return functools.wraps(function)(lambda **keywords: {**function(**keywords), "noted": True})
    """,
    "sales/fit.py": """
        from .tools import RATE, Model, noted
        @noted
        def fit(x):
            return {"default": RATE * x, "model": Model(x), "weights": {"x": [x]}, "shape": (x, 1)}
    """,
    "common.py": "class Model:\n    def __init__(self, x): self.x = x",
}


@pytest.mark.parametrize(
    ("folder", "given"), [("", "sales.fit.fit"), ("", "'sales.fit:fit'"), ("../site-packages/", "sales.fit.fit")]
)
def test_a_function_in_a_package_runs_where_that_is_not_installed(
    project, sweep_of, over_ssh, monkeypatch, folder, given
):
    for name, text in PACKAGE.items():
        project.add(folder * name.startswith("sales") + name, text)
    monkeypatch.setattr(sys, "path", [*sys.path, str((project.folder / folder).resolve())])
    head = "import sales.fit" * ("'" not in given)
    try:
        file = sweep_of(
            f"from airflow.sdk import DAG, task\n{head}\nwith DAG('d') as dag: task.sweep({given}, {SPACE})()"
        )
        found = best(project, file, **over_ssh)
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "sales"]:
            del sys.modules[name]
    assert (found["metrics"], load_output(found, "model").x) == (
        {"default": 20, "weights": {"x": [2]}, "shape": [2, 1], "noted": True},
        2,
    )
    assert (load_output(found, "weights"), load_output(found, "shape")) == ({"x": [2]}, (2, 1))
    assert shipped(project).keys() == PACKAGE.keys() - {"sales/.env"}
    with pytest.raises(InputError, match="Did you mean 'model'"):
        load_output(found, "modl")


DATA = f"""
    from airflow.sdk import DAG, task
    with DAG("d") as dag:
        @task.sweep({SPACE})
        def train(x, table, column, array):
            table["day"], was_changed = None, table["day"].isna().any()
            return {{"default": x + was_changed, "seen": (table, column, array)}}
        train(None, None, None)
"""


@pytest.mark.parametrize("is_remote", [False, True])
def test_tables_and_arrays_are_stored_once_and_arrive_as_they_were(project, sweep_of, request, is_remote):
    import pandas as pd  # here, since the other Airflows are installed without it

    table = pd.DataFrame({"day": pd.date_range("2026", periods=2), "née": ["in-the-table", "b"]}, index=[7, 9])
    inputs = {"table": table, "column": pd.Series([0.5, None], name="y"), "array": np.eye(2, dtype="float32")}
    keys = request.getfixturevalue("over_ssh") | {"python": sys.executable} if is_remote else {}
    found = best(project, file := sweep_of(DATA), inputs=inputs, **keys)
    seen_table, column, array = load_output(found, "seen")
    pd.testing.assert_frame_equal(seen_table, table.assign(day=None))
    pd.testing.assert_series_equal(column, inputs["column"])
    assert (found["value"], array.dtype, array.tolist()) == (2, "float32", [[1, 0], [0, 1]])
    holders = [path for path in project.root.rglob("*") if path.is_file() and b"in-the-table" in path.read_bytes()]
    assert [str(path) for path in holders if path.suffix != ".pkl"] == [found["parameters"]["table"]]

    for changes, generation in (({}, 0), ({"array": np.eye(3)}, 1)) if not is_remote else ():
        best(project, file, inputs=inputs | changes)
        assert project.open().read_state().searches["search"].generation == generation


def test_data_that_cannot_be_stored_and_a_model_that_cannot_be_pickled_say_so(project, sweep_of):
    with pytest.raises(InputError, match=r"inputs\.array: the ndarray cannot be stored"):
        sweep_of(DATA).with_changes({"inputs": {"array": np.array([{}])}}, "the test")
    file = sweep_of(f"""
        import threading
        from airflow.sdk import DAG, task
        with DAG("d") as dag:
            task.sweep(lambda x: {{"default": x, "model": threading.Lock()}}, {SPACE})()
    """)
    assert "'model' is no metric, and cannot be pickled" in run(project, file)["reason"].splitlines()[0]


def wheel(folder, version):
    path = folder / "only_for_trials-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("only_for_trials.py", f"VERSION = {version}")
        archive.writestr(
            "only_for_trials-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: only-for-trials\nVersion: 1"
        )
        archive.writestr(
            "only_for_trials-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        archive.writestr("only_for_trials-1.dist-info/RECORD", "")
    return path


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_requirements_are_installed_once_for_each_content(project, sweep_of, tmp_path, request, installer):
    project.add("needs.txt", f"\ufeff# for the trials\r\n--no-index\r\n{wheel(tmp_path, 10)}\r\n")
    file = sweep_of(f"""
        from airflow.sdk import DAG, task
        with DAG("d") as dag:
            @task.sweep({SPACE}, requirements="needs.txt", env={{"XDG_CACHE_HOME": "{tmp_path}/cache"}})
            def train(x):
                import importlib.util, only_for_trials, sys
                assert not importlib.util.find_spec("airflow")
                return {{"default": x * only_for_trials.VERSION, "home": sys.prefix}}
            train()
    """)
    keys = request.getfixturevalue("over_ssh") if installer == "pip" else {}  # that machine has no uv
    first = best(project, file, **keys)
    settings = Path(first["metrics"]["home"], "pyvenv.cfg")
    built = settings.stat().st_mtime_ns
    assert (first["value"], "uv =" in settings.read_text()) == (20, installer == "uv")
    assert (best(project, file, "two", **keys)["metrics"], settings.stat().st_mtime_ns) == (first["metrics"], built)
    if installer == "uv":
        wheel(tmp_path, 11)
        assert best(project, file, "three")["value"] == 22
        assert "no-such-thing" in run(project, file, "four", requirements=["--no-index", "no-such-thing"])["reason"]


def test_python_names_another_interpreter_for_a_command_too(project):
    project.write("nni.report_final_result(sys.version_info.minor)", python=needs.python38(), maxTrialNumber=1)
    assert project.run()["best"]["value"] == 8
    assert "python: there is no program python3.1." in project.write(python="3.1").run(run_id="two", code=1)["reason"]
    project.file.write_text(project.file.read_text().replace("'3.1'", "3.10"))
    assert load_sweep(project.file).sweep.python == "3.10"
    with pytest.raises(InputError, match="requirements: holds a secret"):
        load_sweep(project.write(requirements=["--index-url https://me:hunter22@index.example/simple"]).file)


@pytest.mark.parametrize("example", ["optuna_objective", "package_function", "plain_script"])
def test_an_example_runs_over_ssh(project, sweep_of, over_ssh, example):
    shutil.copytree(REPOSITORY / "dags", project.folder, dirs_exist_ok=True)
    file, random = sweep_of((project.folder / f"{example}.py").read_text()), np.random.default_rng(0)
    inputs = {"features": random.random((30, 2)), "target": random.random(30)} if example == "package_function" else {}
    found = best(
        project, file, inputs=inputs, maxTrialNumber=3, python=sys.executable, env={"OMP_NUM_THREADS": 1}, **over_ssh
    )
    assert 0 < found["value"] <= 1
    if example == "package_function":
        assert load_output(found, "model").predict(inputs["features"]).shape == (30,)
