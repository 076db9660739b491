"""What `@task.sweep` builds and ships, without a scheduler."""

import json
import runpy
import textwrap
import zipfile

import pytest

from nni_airflow.config.distributions import in_nni_format
from nni_airflow.config.space import parse_space
from nni_airflow.errors import InputError

HEAD = """\
import functools, math
from datetime import timedelta
from pathlib import Path
from airflow.sdk import DAG, task
from statistics import mean
LIMIT = max = 3
def helper(): ...
tune = functools.partial(task.sweep, space={"x": [1, 2]}, mode="minimize")
with DAG("d") as dag:
"""


@pytest.fixture
def parse(project):
    def parse(body):
        path = project.add("my-dag.py", HEAD + textwrap.indent(textwrap.dedent(body).strip("\n"), "    "))
        return runpy.run_path(str(path))["dag"]

    return parse


def run(project, dag, **inputs):
    from nni_airflow.engine.dispatch.dispatcher import Dispatcher
    from nni_airflow.engine.planning.planner import plan_run

    file = dag.get_task("train.plan").file
    project.name = file.name
    planned = plan_run(file.with_changes({"inputs": inputs}, "the test"), str(project.root), "one")
    Dispatcher(planned, None).dispatch()
    return planned


@pytest.mark.slow
def test_every_key_of_a_sweep_file_is_a_keyword(parse):
    dag = parse("""
        @tune(trials=5, metric="loss", trial_concurrency=3, maxTrialDuration=timedelta(minutes=2),
              tuner="Random", resources={"data": Path("data")}, airflow={"trial_tasks": 0}, pool="gpus",
              training_service={"platform": "kubernetes", "conn_id": "c", "docker_image": "python"})
        def train(x, data, **more): ...
        @task
        def partition(): ...
        train(partition()), train(data="{{ ds }}", other=1)
    """)
    first, second = dag.get_task("train.plan"), dag.get_task("train__1.plan")
    sweep = first.file.sweep
    assert (sweep.max_trial_number, sweep.trial_concurrency, sweep.max_trial_duration) == (5, 3, 120)
    assert (sweep.objective[0].metric, sweep.services[0].platform, first.pool) == ("loss", "kubernetes", "gpus")
    assert (first.upstream_task_ids, second.inputs) == ({"partition"}, {"data": "{{ ds }}", "other": 1})
    assert (first.file.name, second.file.name) == ("d.train", "d.train__1")


def test_only_the_functions_source_is_shipped_and_a_traceback_has_its_lines(project, parse):
    dag = parse('''
        @tune(tuner={"name": "GridSearch"})
        def train(x: Path, text: dict[
          str, Path]) -> math.inf:
            import sys
            assert "airflow" not in sys.modules and text == """a
            b"""
            return [1 / (x - 1) for _ in range(x)][0] if x < 2 else train(x - 1.5, text) if x > 9 else len(text)
        train(text="")
    ''')
    planned = run(project, dag, text="a\n        b")
    failed, succeeded = project.trials()
    assert 'my_dag.py", line 16, in train\n    return [1 / (x - 1)' in failed["reason"]
    assert succeeded["value"] == 11
    (code,) = planned.plan.code.values()
    assert b"LIMIT" not in planned.storage.read(code.archive)


def test_only_the_modules_that_it_imports_from_beside_the_dag_file_come_along(project, parse):
    project.add("helpers.py", "from maths.times import times\ndef double(x): return times(2, x)")
    project.add("maths/times.py", "from operator import mul as times")
    project.add("yaml.py", "raise ImportError('a DAG that is named like a library')")
    project.add(".env", "private")
    dag = parse("""
        @tune(trials=2)
        def train(x):
            import typing, yaml
            from helpers import double
            class Local:
                size: typing.Optional[int]
            return double(x) if Local.__annotations__["size"] == typing.Optional[int] else 0
        train()
    """)
    planned = run(project, dag)
    assert sorted(trial["value"] for trial in project.trials()) == [2, 4]
    (code,) = planned.plan.code.values()
    names = zipfile.ZipFile(planned.storage.address(code.archive)).namelist()
    assert sorted(names) == ["_dag/my_dag.py", "helpers.py", "maths/times.py"]


def test_an_edit_elsewhere_in_the_dag_file_keeps_the_results(project, parse):
    body = "@tune()\ndef train(x): return x\ntrain()"
    run(project, parse(body))
    assert run(project, parse(f"# a remark\n{body}")).read_state().searches["search"].generation == 0
    assert run(project, parse(body.replace("return x", "return -x"))).read_state().searches["search"].generation == 1


def test_a_missing_library_is_found_before_any_trial(project, parse):
    state = run(project, parse("@tune()\ndef train(x):\n    import not_installed.linear\ntrain()")).read_state()
    assert "It imports not_installed" in state.reason
    assert not state.has_trials


def test_the_whole_sweep_waits_for_what_comes_before_it(parse):
    dag = parse("""
        @tune()
        def train(x): ...
        @task
        def other(best=None): ...
        other() >> train() >> other()
        other(train.override(task_id="second")()["best"])
        train() << other()
    """)
    upstreams = {task.task_id: task.upstream_task_ids for task in dag.tasks}
    assert (upstreams["train.plan"], upstreams["other__1"]) == ({"other"}, {"train.result"})
    assert (upstreams["other__2"], upstreams["train__1.plan"]) == ({"second.result"}, {"other__3"})


def test_the_form_cannot_set_another_argument(parse):
    from nni_airflow.form import form_changes

    sweep = parse("@tune()\ndef train(x, folder='safe'): ...\ntrain()").get_task("train.plan").file.sweep
    with pytest.raises(InputError, match="'folder' is refused"):
        form_changes(sweep, "", {"searchSpace": {"x": [1], "folder": ["elsewhere"]}})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("@tune()\ndef train(x): return dag.dag_id", "line 11: train uses dag, which belongs to Airflow"),
        (
            "size = task(helper)()\ndef more(): return size\n@tune()\ndef train(x): return more()",
            "uses more, which uses size, which uses task, which needs Airflow",
        ),
        ("sizes = {}\nsizes['a'] = dag.dag_id\n@tune()\ndef train(x): return sizes", "uses sizes, which uses dag"),
        ("@tune()\ndef train(x): return never_defined", "uses never_defined, which is not defined"),
        ("def outer(size):\n    @tune()\n    def train(x): return size\nouter(1)", "uses size, which has a value only"),
        ("for size in (1, 2):\n    @tune()\n    def train(x): return size", "pass the value as an argument"),
        ("def outer():\n    LIMIT = 2\n    @tune()\n    def train(x): return LIMIT\nouter()", "is defined both"),
        ("tune()(task(helper))", "an Airflow task already"),
        ("tune(python=3.10)(helper)()", "Put it in quotes"),
        ("tune(n_trials=3)(helper)()", "Did you mean 'trials'?"),
        ("tune(trials=dag.param('n', 3))(helper)()", "trials: must be known as the DAG is parsed"),
        ("@tune()\nasync def train(x): ...", "is async"),
        ("tune()(3)", "3 is no function"),
        (
            "import optuna\ntune(tuner=optuna.samplers.TPESampler())(helper)()",
            "'class_name': 'optuna.samplers.TPESampler'",
        ),
        ("@tune()\ndef train(y=1): ...\ntrain()", "takes no parameter 'x'"),
        ("@tune()\ndef train(x, data): ...\ntrain()", "needs 'data'"),
        ("@tune()\ndef train(x): ...\ntrain(x=1)", "is also a parameter that the tuner sets"),
        ("@tune()\ndef train(x): ...\ntrain(1)", "too many arguments"),
        ("@tune()\ndef train(x, password): ...\ntrain('abcd')", "stored with every trial"),
        ("@tune(space={'x': [{0: 1}]})\ndef train(x): ...\ntrain()", "text as keys"),
        ("@tune(space={'x': {'_type': 'uniform', '_value': [0, 1]}})\ndef train(x): ...\ntrain()", "Give trials"),
        ("@tune(trails=3)\ndef train(x): ...\ntrain()", "unknown key 'trails'. Did you mean 'trials'?"),
        ("@tune(space={'x': (0, 1)})\ndef train(x): ...\ntrain()", "could be a range or a choice"),
        ("@task.sweep(space={'x': [1]})\ndef train(x): ...\ntrain()", 'mode="minimize"'),
        ("@tune(env={'API_TOKEN': 'abcd'})\ndef train(x): ...\ntrain()", "is written out"),
    ],
)
def test_what_cannot_work_is_refused_with_its_name_and_its_fix(parse, body, words):
    with pytest.raises(InputError) as refusal:
        parse(body)
    assert words in str(refusal.value)


def test_optunas_distributions_give_the_values_that_they_hold():
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def values(distribution):
        (dimension,) = parse_space(json.loads(json.dumps(in_nni_format({"x": distribution})))).dimensions
        if hasattr(dimension, "options"):
            return [option.value for option in dimension.options]
        found = [dimension.at(index / 1000) for index in range(1001)]
        assert [dimension.at(dimension.quantile_of(value)) for value in found] == pytest.approx(found)
        return found

    assert repr(values(CategoricalDistribution([None, "a", 1.0]))) == "[None, 'a', 1.0]"
    assert repr(sorted(set(values(IntDistribution(1, 3))))) == "[1, 2, 3]"
    assert repr(sorted(set(values(IntDistribution(3, 11, step=4))))) == repr(sorted(set(values(range(3, 12, 4)))))
    assert sorted(set(values(range(3, 12, 4)))) == [3, 7, 11]
    assert repr(values(IntDistribution(1, 1024, log=True))[::500]) == "[1, 32, 1024]"
    assert values(FloatDistribution(1e-4, 1, log=True))[::500] == pytest.approx([1e-4, 1e-2, 1])
    assert sorted(set(values(FloatDistribution(0, 1, step=0.5)))) == [0, 0.5, 1]
    assert values(FloatDistribution(0.1, 0.5, step=0.2)) == [0.1, 0.3, 0.5]
