"""A sweep takes the arguments of one task. Its tasks run in this process here, without a scheduler."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest

from nni_airflow import compat
from nni_airflow.engine.dispatch.watches import NumbersWatch, TrialWatch
from nni_airflow.engine.stored.allowance import Allowance
from nni_airflow.errors import InputError
from tests.support import operators

pytestmark = pytest.mark.matrix

FAILS_AT_FIRST = """
    note("began", number)
    assert number or os.path.exists(os.environ["NOTES"] + "/mended"), "the service is down"
    nni.report_final_result(1)
"""


def notify(context): ...


def build(project, default_args=None, **arguments):
    from airflow.sdk import DAG

    from nni_airflow import sweep

    with DAG("d", default_args=default_args or {}) as dag:
        sweep(project.file, group_id="tune", **arguments)
    return {task.task_id.removeprefix("tune."): task for task in dag.tasks}


def having(tasks, name):
    return {task_id for task_id, task in tasks.items() if getattr(task, name)}


def begin(project, script, keys=None, **arguments):
    project.write(script, experimentWorkingDirectory=str(project.root), **keys or {})
    tasks = build(project, **arguments)
    return tasks, operators.plan(tasks["plan"])


def dispatch(tasks, run):
    """One try, on its own copy of the task as in Airflow. Returns that copy, and what it has raised."""
    from airflow.exceptions import TaskDeferred

    task, context = tasks["dispatch"].prepare_for_execution(), operators.context_of(run)
    try:
        task.pre_execute(context)
        task.execute(context)
    except (Exception, TaskDeferred) as error:
        return task, error
    return task, None


@pytest.mark.parametrize("where", ["keywords", "default_args"])
def test_each_argument_reaches_the_task_that_stands_for_the_sweep_in_that(project, where):
    from airflow.sdk import Asset
    from airflow.serialization import serialized_objects

    given = {f"on_{kind}_callback": notify for kind in ("execute", "skipped", "retry", "success", "failure")} | {
        "email": "me@localhost",
        "trigger_rule": "none_failed",
        "inlets": [Asset("data")],
        "outlets": [Asset("model")],
        "executor_config": {"size": "large"},
        "priority_weight": 500,
        "retries": 2,
        "execution_timeout": timedelta(hours=1),
        "do_xcom_push": False,
    }
    project.write(champion=True)
    tasks = build(project, **given) if where == "keywords" else build(project, given | {"multiple_outputs": True})
    for name in ("on_execute_callback", "on_skipped_callback", "inlets", "execution_timeout"):
        assert having(tasks, name) == {"plan"}, name
    for name in ("on_success_callback", "on_failure_callback", "email"):
        assert having(tasks, name) == {"result"}, name
    assert having(tasks, "on_retry_callback") == set()
    assert [outlet.name for outlet in tasks["result"].outlets] == ["test.champion promotions", "model"]
    assert (having(tasks, "outlets"), len(tasks["plan"].outlets)) == ({"plan", "result"}, 1)
    assert {name for name, task in tasks.items() if task.trigger_rule == "none_failed"} == {"plan"}
    assert (tasks["plan"].do_xcom_push, tasks["plan"].multiple_outputs, tasks["result"].do_xcom_push) == (
        True,
        False,
        False,
    )
    assert all(task.executor_config == {"size": "large"} for task in tasks.values())
    assert tasks["dispatch"].priority_weight > tasks["search.trial"].priority_weight == 500
    assert {name: task.retries for name, task in tasks.items() if task.retries != 3} == {"dispatch": 5}
    serializer = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    assert len(serializer.from_dict(serializer.to_dict(tasks["plan"].dag)).tasks) == len(tasks)


def test_a_keyword_wins_over_the_file_and_that_over_a_groups_and_the_dags_defaults(project):
    from airflow.sdk import DAG, TaskGroup

    from nni_airflow import sweep

    project.write(airflow={"pool": "file", "queue": "file"})
    with (
        DAG("d", default_args={"retries": 1, "pool": "dag", "owner": "dag"}) as dag,
        TaskGroup("outer", default_args={"retries": 2, "on_failure_callback": notify}),
    ):
        sweep(project.file, queue="keyword")
    assert {(task.pool, task.queue, task.owner) for task in dag.tasks} == {("file", "keyword", "dag")}
    assert dag.get_task("outer.test.plan").limits.retries == 2
    assert having(dag.task_dict, "on_failure_callback") == {"outer.test.result"}


def test_depending_on_the_past_waits_for_the_last_result_and_not_for_the_last_trials(project):
    tasks = build(project.write(), {"depends_on_past": True})
    assert having(tasks, "depends_on_past") == having(tasks, "wait_for_downstream") == {"plan"}
    assert "tune.result" in tasks["plan"].downstream_task_ids


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"retrys": 1}, "unknown keyword 'retrys'. Did you mean 'retries'?"),
        ({"task_id": "t"}, "Did you mean 'group_id'?"),
        ({"retries": -1}, "retries: -1 is not a count"),
        ({"execution_timeout": 60}, "execution_timeout: 60 is no time limit"),
        ({"retry_delay": "5m"}, "retry_delay: '5m' is no duration"),
        ({"max_active_tis_per_dagrun": 2}, "trial_concurrency"),
    ],
)
def test_a_bad_argument_is_refused_with_its_file_and_its_fix(project, arguments, words):
    with pytest.raises(InputError) as refusal:
        build(project.write(), **arguments)
    assert words in str(refusal.value)
    assert str(project.file) in str(refusal.value)


def test_a_retry_reruns_only_the_failed_trials_whose_tasks_wait_for_that(project):
    keys = {"maxTrialNumber": 2, "stopOnFailure": True}
    tasks, run = begin(project, FAILS_AT_FIRST, keys, retries=3, retry_delay=0, on_retry_callback=notify)
    watches = [TrialWatch(run, "search", number) for number in (0, 1)]
    task, error = dispatch(tasks, run)
    assert (type(error), "the service is down" in str(error)) == (compat.AirflowException, True)
    assert (task.on_retry_callback, [watch.poll() for watch in watches]) == ([notify], [None, None])
    project.signal("mended")
    assert dispatch(tasks, run)[1] is None
    assert (project.notes("began"), project.states()) == (["0", "0", "1"], ["SUCCEEDED"] * 2)
    assert [watch.poll() for watch in watches] == [{"ended": True}] * 2


def test_the_last_retry_fails_for_good_and_only_then_are_the_trials_chosen_that_become_tasks(project):
    keys = {"maxTrialNumber": 2, "stopOnFailure": True, "airflow": {"trialTasks": 1}}
    tasks, run = begin(project, FAILS_AT_FIRST, keys, retries=1, retry_delay=0, on_retry_callback=notify)
    watch = NumbersWatch(run, "search")
    assert (type(dispatch(tasks, run)[1]), watch.poll()) == (compat.AirflowException, None)
    task, error = dispatch(tasks, run)
    assert (type(error), bool(task.on_retry_callback)) == (compat.AirflowFailException, False)
    assert (project.notes("began"), watch.poll()) == (["0", "0"], {"numbers": [0]})


def test_a_long_retry_delay_is_waited_out_without_a_worker_and_release_ends_the_wait(project):
    tasks, run = begin(project, FAILS_AT_FIRST, {"maxTrialNumber": 1}, retries=1, retry_delay=timedelta(days=2))
    dispatch(tasks, run)
    deferral, watch = dispatch(tasks, run)[1], TrialWatch(run, "search", 0)
    assert (deferral.method_name, project.notes("began"), watch.poll()) == ("after_retry_delay", ["0"], None)
    assert deferral.trigger.moment > datetime.now(UTC) + timedelta(days=1.5)
    tasks["release"].execute(operators.context_of(run))
    assert watch.poll() == {"ended": True}


def test_the_delay_grows_up_to_its_limit_and_no_retry_begins_after_the_deadline(project):
    growing = {"retry_delay": timedelta(hours=1), "retry_exponential_backoff": True, "max_retry_delay": 3 * 3600}
    limits = build(project.write(), retries=3, **growing)["plan"].limits
    moments = [limits.next_retry(Allowance(retries_left=left)) for left in (3, 2, 1, 0)]
    assert [moment and round((moment - time.time()) / 3600) for moment in moments] == [1, 2, 3, None]
    assert limits.next_retry(Allowance(deadline=time.time() + 1800, retries_left=3)) is None


def test_the_timeout_counts_from_plan_through_a_deferral_and_anew_after_a_clear(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW__NNI__DEFER_AFTER", "0.1")
    tasks, run = begin(project, "wait_for('never')", execution_timeout=timedelta(days=2), retries=1)
    tasks["provision"].unmap({"service": "local"}).execute(operators.context_of(run))
    granted = Allowance.read(run.storage)
    replace(granted, deadline=granted.deadline - 86400).write(run.storage)
    task, deferral = dispatch(tasks, run)
    assert timedelta(hours=23) < deferral.timeout <= task.execution_timeout < timedelta(days=1)
    assert timedelta() < tasks["ready"].unmap({"service": "local"}).patience(run) < timedelta(days=1)

    replace(granted, deadline=time.time()).write(run.storage)
    assert type(dispatch(tasks, run)[1]) is compat.AirflowFailException
    tasks["release"].execute(operators.context_of(run, {"tune.dispatch": "failed"}))
    state = run.read_state()
    assert (state.status, "execution_timeout of 2d" in state.reason, project.processes()) == ("FAILED", True, [])

    context = operators.context_of(run)
    assert tasks["plan"].limits.allowance(run, context).time_left > timedelta(days=1)
    replace(granted, deadline=time.time()).write(run.storage)  # as if dagrun_timeout had skipped release
    cleared = operators.context_of(run, started=datetime.now(UTC))
    assert tasks["plan"].limits.allowance(run, cleared).time_left > timedelta(days=1)


@pytest.mark.parametrize(("plan_state", "notifies"), [("failed", True), ("upstream_failed", False)])
def test_result_tells_why_plan_has_failed_but_notifies_nobody_of_an_upstream_failure(project, plan_state, notifies):
    tasks = build(project.write(), inputs="no mapping", on_failure_callback=notify, email="me@localhost")
    ti, result = mock.Mock(), tasks["result"]
    with pytest.raises(compat.AirflowFailException):
        tasks["plan"].execute({"ti": ti, "params": {}})
    pushed = dict(call.args for call in ti.xcom_push.call_args_list) if notifies else {}
    ti.xcom_pull.side_effect = lambda key, **_: [pushed[key]] if key in pushed else None
    ti.get_task_states.return_value = {"one": {"tune.plan": plan_state}}
    with pytest.raises(compat.AirflowFailException, match="should be a mapping" if notifies else "never began"):
        result.execute({"ti": ti, "run_id": "one"})
    assert (bool(result.on_failure_callback), bool(result.email)) == (notifies, notifies)
