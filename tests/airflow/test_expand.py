"""A sweep for each item that a DAG gives, without a scheduler."""

import runpy
import textwrap
from unittest import mock

import pytest

from nni_airflow import compat
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.errors import InputError
from tests.support import operators

pytestmark = pytest.mark.matrix

HEAD = """\
from airflow.sdk import DAG, task
from nni_airflow import sweep
with DAG("d") as dag:
    @task
    def names(): ...
    @task.sweep(space={"x": [1, 2]}, mode="maximize", experiment_working_directory=%r)
    def tune(x, size, name="", offset=0):
        return x / size + offset
"""


@pytest.fixture
def parse(project):
    def parse(line):
        project.name = "d.tune"
        path = project.add("my_dag.py", HEAD % str(project.root) + textwrap.indent(line, "    "))
        return runpy.run_path(str(path))["dag"]

    return parse


def plan(dag, xcom=None):
    """`xcom` is what the task `names` has returned."""
    operator = dag.get_task("tune.plan").prepare_for_execution()
    operator.render_template_fields({"ti": mock.Mock(**{"xcom_pull.return_value": xcom}), "ds": "today"})
    return operators.plan(operator)


def outcome(dag, xcom=None):
    run = plan(dag, xcom)
    Dispatcher(run, None).dispatch()
    return operators.result(dag.get_task("tune.result"), run)


def test_expand_gives_the_product_in_airflows_order_from_one_sweep_without_trial_tasks(parse):
    dag = parse("tune.partial(offset=5).expand(size=names(), name=['{{ ds }}', 'b'])")
    assert (dag.get_task("tune.plan").upstream_task_ids, len(dag.tasks)) == ({"names"}, 1 + 7)
    found = [(one["inputs"]["size"], one["inputs"]["name"], one["best"]["value"]) for one in outcome(dag, [2, 1])]
    assert found == [(2, "today", 6), (2, "b", 6), (1, "today", 7), (1, "b", 7)]


def test_a_repeated_and_a_tolerated_failed_item_keep_their_places(parse):
    dag = parse("tune.override(tolerated_item_failures=1).expand_kwargs(names())")
    summaries = outcome(dag, [{"size": 1}, {"size": 0}, {"size": 1}])
    assert [(one["status"], one["best"] and one["best"]["value"]) for one in summaries] == [
        ("SUCCEEDED", 2),
        ("FAILED", None),
        ("SUCCEEDED", 2),
    ]


def test_for_each_gives_one_summary_with_items(parse):
    summary = outcome(parse("tune.override(for_each={'size': names()})('a')"), [1, 2])
    assert [one["best"]["parameters"] for one in summary["items"]] == [{"x": 2, "size": n, "name": "a"} for n in (1, 2)]


@pytest.mark.parametrize(
    ("line", "xcom", "items"),
    [
        ("tune.expand(size=names().map(abs))", [-1, 2], [{"size": 1}, {"size": 2}]),
        ("tune.expand(size=range(1, 3))", None, [{"size": 1}, {"size": 2}]),
        ("tune.expand(size=names())", {"a": 1}, [{"size": ["a", 1]}]),
        ("tune.expand(size=names())", ["{{ ds }}"], [{"size": "{{ ds }}"}]),
        ("tune.expand_kwargs([{'size': 1}, names()])", {"size": 2}, [{"size": 1}, {"size": 2}]),
        ("tune.override(for_each=names())()", {"size": [1]}, [{"size": 1}]),
    ],
)
def test_what_airflow_can_map_over_gives_items(parse, line, xcom, items):
    assert list(plan(parse(line), xcom).items.values()) == items


def test_sweep_replaces_the_files_items_with_an_xcom(project, parse):
    project.write(forEach={"size": [1]}, experimentWorkingDirectory=str(project.root))
    dag = parse(f"sweep({str(project.file)!r}, group_id='tune', for_each={{'size': names()}})")
    assert list(plan(dag, [3, 4]).items.values()) == [{"size": 3}, {"size": 4}]


def test_a_file_with_items_has_no_trial_tasks_even_while_it_is_broken(project):
    from nni_airflow import build_dags

    for keys in ({}, {"tunr": {}}):
        (dag,) = build_dags(project.write(forEach={"size": [1]}, **keys).folder)
        assert len(dag.tasks) == 7


@pytest.mark.parametrize(
    "line", ["tune.expand(size=[])", "tune.expand(size=[1], name=names())", "tune.expand_kwargs(names())"]
)
def test_an_empty_list_skips(parse, line):
    with pytest.raises(compat.AirflowSkipException):
        plan(parse(line), [])


@pytest.mark.parametrize(
    ("line", "xcom", "words"),
    [
        ("tune.expand(size=names())", None, r"my_dag.py: expand\(\): size is None. Give a list"),
        ("tune.override(for_each=names())()", None, "for_each: None names no inputs"),
        ("tune.expand_kwargs(names())", {"size": [1]}, "Write it like expand_kwargs"),
        ("tune.expand_kwargs(names())", [{"colour": 1}], "needs 'size'"),
    ],
)
def test_an_xcom_that_holds_no_items_fails_the_plan(parse, line, xcom, words):
    with pytest.raises(compat.AirflowFailException, match=words):
        plan(parse(line), xcom)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tune.expand()", "Write it like expand(customer="),
        ("tune.expand(size='abc')", "size is 'abc'. Give a list"),
        ("tune.expand(name=names())", "needs 'size'"),
        ("tune.expand(size=[1], colour=names())", "takes no parameter 'colour'"),
        ("tune.expand(size=[1], x=[1])", "is also a parameter that the tuner sets"),
        ("tune.partial(size=1).expand(size=[1])", "size: is also in forEach"),
        ("tune.override(for_each={'size': [1]}).expand(name=['a'])", "gives the items too"),
        ("tune.expand(api_key=names())", "stored with every trial"),
        ("tune.expand_kwargs([{'api_key': 'abcd'}])", "stored with every trial"),
        ("tune.override(retries='many')(1)", "retries: 'many' is not a count"),
    ],
)
def test_what_cannot_work_is_refused_as_the_dag_is_parsed(parse, line, words):
    with pytest.raises(InputError) as refusal:
        parse(line)
    assert words in str(refusal.value)
    assert "my_dag.py" in str(refusal.value)
