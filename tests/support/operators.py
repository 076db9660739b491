"""A sweep's first and last tasks, run in this process without a scheduler. `events` collects their Asset events."""

from collections import defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock

from nni_airflow.engine.stored.run import Run

STARTED = datetime(2020, 1, 1, tzinfo=UTC)


def tasks(dag_id, file, x=None, group_id="tune", **arguments):
    from airflow.sdk import DAG

    from nni_airflow import sweep

    with DAG(dag_id) as dag:
        sweep(file, search_space=x and {"x": [x]}, group_id=group_id, **arguments)
    return dag.get_task(f"{group_id}.plan"), dag.get_task(f"{group_id}.result")


def plan(operator, run_id="one", date=None, events=None):
    dates = {"logical_date": date, "data_interval_start": None, "data_interval_end": None}
    dag_run, ti = SimpleNamespace(run_after=STARTED, start_date=STARTED, **dates), mock.Mock(bundle_instance=None)
    _execute(operator, {"dag_run": dag_run, "run_id": run_id, "params": {}, "ti": ti}, events)
    return Run.open(ti.xcom_push.call_args.args[1])


def result(operator, run, events=None):
    """The summary, with the names of the Assets that got an event. Of `expand`, the list of summaries."""
    summary, assets = _execute(operator, context_of(run), events)
    return summary if operator.gives_a_list else summary | {"assets": assets}


def context_of(run, states=None, started=STARTED):
    """For a task after plan, on its first try of four. `states` are those of the other tasks, by id."""
    ti = mock.Mock(try_number=1, max_tries=3)
    ti.xcom_pull.side_effect = lambda key, **_: run.address if key == "nni_run" else None
    ti.get_task_states.return_value = {run.plan.run_id: states or {}}
    return {"ti": ti, "run_id": run.plan.run_id, "dag_run": SimpleNamespace(start_date=started)}


def _execute(operator, context, events):
    outlets = defaultdict(mock.Mock)
    returned = operator.execute(context | {"outlet_events": outlets})
    calls = [call for outlet in outlets.values() for call in outlet.add.call_args_list]
    if events is not None:
        events += [call.kwargs["extra"] for call in calls]
    return returned, [call.args[0].name for call in calls]
