"""Puts sweeps into DAGs. Parsing reads the sweep's files and nothing else."""

import inspect
import os
import textwrap
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, BaseOperator, TaskGroup, XComArg
from airflow.sdk.definitions.xcom_arg import PlainXComArg

from nni_airflow.compat import AirflowTimetableInvalid, dag_in_context, is_supervised, let_xcoms_carry_arrays
from nni_airflow.config.discovery import find_sweep_files
from nni_airflow.config.distributions import in_nni_format
from nni_airflow.config.loading import SweepFile, as_dag_id, full_path, load_sweep
from nni_airflow.config.pipeline import last_of
from nni_airflow.config.safety import exposed_inputs
from nni_airflow.errors import InputError, brief
from nni_airflow.expansion import Expansion
from nni_airflow.form import form_fields
from nni_airflow.operators.dispatch import DispatchOperator
from nni_airflow.operators.environments import ProvisionOperator, ReleaseOperator
from nni_airflow.operators.plan import PlanOperator
from nni_airflow.operators.result import ResultOperator
from nni_airflow.operators.watcher import WatcherOperator
from nni_airflow.sensors.ready import ReadySensor
from nni_airflow.sensors.trials import BeginSensor, TrialSensor
from nni_airflow.task_arguments import TaskArguments, check_task_arguments

_BROKEN = "broken sweep file"


class Summary(PlainXComArg):
    """A sweep's result. In `before >> summary >> after` it stands for the whole sweep."""

    def __init__(self, first: BaseOperator, last: BaseOperator) -> None:
        super().__init__(last)
        self._first = first

    @property
    def roots(self) -> list[Any]:
        return [self._first]

    def set_upstream(self, task_or_task_list: Any, edge_modifier: Any = None) -> None:
        self._first.set_upstream(task_or_task_list, edge_modifier)


def sweep(
    file: str | os.PathLike[str],
    *,
    inputs: dict[str, Any] | XComArg | None = None,
    search_space: dict[str, Any] | XComArg | None = None,
    group_id: str | None = None,
    experiment_name: str | None = None,
    read_only_history: bool | None = None,
    for_each: dict[str, Any] | list[Any] | XComArg | None = None,
    **task_arguments: Any,
) -> XComArg:
    """Adds the sweep in `file` to the current DAG, as a task group, and returns its summary.

    :param inputs: Values for every trial, added to the file's `inputs`. XComs and Jinja templates work.
    :param search_space: Replaces the file's search space. An XCom works.
    :param group_id: Tells two sweeps of one DAG apart. The default is the experiment's name.
    :param experiment_name: Replaces the file's `experimentName`, so that this sweep has a history of its own.
    :param read_only_history: Replaces the file's `readOnlyHistory`.
    :param for_each: Replaces the file's `forEach`. It may be an XCom, and so may each of its lists.
    :param task_arguments: Those of any Airflow task, such as `retries`. They hold for the sweep as a whole.
    """
    loaded = _load(file, complete=inputs is None and search_space is None and for_each is None)
    expansion = None if for_each is None else Expansion("for_each", for_each)
    try:
        check_task_arguments(task_arguments, list(inspect.signature(sweep).parameters)[:-1])
        for problem in exposed_inputs(inputs):  # now, since Airflow stores a task's arguments
            raise InputError(problem)
        if expansion:
            expansion.check()
    except InputError as error:
        raise InputError(f"{loaded.path}: sweep(): {error}") from None
    loaded = _with_history(loaded, experiment_name, read_only_history, "sweep()")
    dag, group = current_dag("sweep()"), new_group(group_id or loaded.dag_id.replace(".", "_"))
    space = in_nni_format(search_space)
    return add_sweep(
        dag, group, loaded, inputs=inputs, search_space=space, expansion=expansion, task_arguments=task_arguments
    )


def _load(file: str | os.PathLike[str], *, complete: bool = True) -> SweepFile:
    try:
        return load_sweep(file, complete=complete)
    except InputError as error:
        if not is_supervised():
            raise
        return _broken(full_path(file), error)


def _broken(path: Path, error: InputError) -> SweepFile:
    """It gives the tasks that the file gave, so a run that has its plan goes on. An import error would halt that."""
    from nni_airflow.config.salvaging import salvage

    return replace(salvage(path), problem=str(error))


def _with_history(file: SweepFile, name: str | None, is_read_only: bool | None, asker: str) -> SweepFile:
    if file.problem:
        return file.named(name) if name else file
    given = {"experimentName": name, "readOnlyHistory": is_read_only}
    changes = {key: value for key, value in given.items() if value is not None}
    return file.with_changes(changes, asker) if changes else file


def current_dag(asker: str) -> DAG:
    if (dag := dag_in_context()) is None:
        raise InputError(f"{asker} needs a DAG: call it under `with DAG(...)` or `@dag`.")
    return dag


def new_group(group_id: str) -> TaskGroup:
    return TaskGroup(group_id, add_suffix_on_collision=True)


def build_dag(
    file: str | os.PathLike[str],
    *,
    experiment_name: str | None = None,
    read_only_history: bool | None = None,
    **dag_arguments: Any,
) -> DAG:
    """A DAG that runs the sweep in `file`. Keywords win over the file, and those that `sweep` lacks go to the DAG."""
    loaded = _with_history(_load(file), experiment_name, read_only_history, "build_dag()")
    try:
        return _build(loaded, dag_arguments)
    except InputError as error:
        if not is_supervised():
            raise
        return _build(replace(loaded, problem=str(error)), dag_arguments)


def build_dags(folder: str | os.PathLike[str], **dag_arguments: Any) -> list[DAG]:
    """A DAG for each sweep file under `folder`. A broken file gets a DAG that shows what is wrong with it."""
    owners: dict[str, Path] = {}
    dags = []
    for path in find_sweep_files(Path(folder)):
        try:
            loaded = load_sweep(path)
            if loaded.dag_id in owners:
                raise InputError(
                    f"{path}: the DAG id {loaded.dag_id!r} is taken by {owners[loaded.dag_id]}. Set airflow.dagId."
                )
            dags.append(_build(loaded, dag_arguments))
        except InputError as error:
            broken = _broken(path, error)
            dag_id = as_dag_id(str(path.relative_to(folder))) if broken.dag_id in owners else broken.dag_id
            dags.append(_build(broken, dag_arguments | {"dag_id": dag_id}))
        owners[dags[-1].dag_id] = path
    return dags


def _build(file: SweepFile, arguments: dict[str, Any]) -> DAG:
    config, last = file.sweep, last_of(file.pipeline).sweep
    schedule = config.airflow.schedule
    goals = " and ".join(f"{goal.mode} {goal.metric}".removesuffix(" default") for goal in last.objective)
    defaults: dict[str, Any] = {
        "dag_id": file.dag_id,
        "schedule": [Asset(name) for name in schedule["assets"]] if isinstance(schedule, dict) else schedule,
        "tags": config.airflow.tags,
        "catchup": False,
        "description": f"Pipeline: {', '.join(file.pipeline)}"
        if config.stages
        else f"Hyperparameter sweep: {last.algorithm.label}, to {goals}",
    }
    try:
        dag = DAG(**defaults | arguments)
        dag.timetable.validate()
    except (AirflowTimetableInvalid, ValueError) as error:
        if not file.problem:
            given = brief((defaults | arguments)["schedule"])
            raise InputError(
                f"{file.path}: airflow: the DAG with schedule {given} is refused: {error} "
                "A schedule is a cron expression such as '0 3 * * *', or a preset such as @daily."
            ) from None
        unscheduled: dict[str, Any] = {**defaults, **arguments, "schedule": None}
        dag = DAG(**unscheduled)
    with dag:
        add_sweep(dag, None, file)
    return dag


def _show_problem(dag: DAG, problem: str, *, is_all_of_the_dag: bool) -> None:
    dag.tags.add(_BROKEN)
    notice = f"This sweep cannot begin a run until its file is fixed:\n\n{textwrap.indent(problem, '    ')}"
    dag.doc_md = "\n\n".join(filter(None, [dag.doc_md, notice]))
    if is_all_of_the_dag:
        dag.dag_display_name, dag.description = f"{dag.dag_id} ({_BROKEN})", problem[:2000]


def add_sweep(
    dag: DAG,
    group: TaskGroup | None,
    file: SweepFile,
    *,
    inputs: Any = None,
    search_space: Any = None,
    expansion: Expansion | None = None,
    task_arguments: dict[str, Any] | None = None,
) -> XComArg:
    settings = file.sweep.airflow
    prefix = f"{group.group_id}_" if group else ""
    if inputs is not None:
        let_xcoms_carry_arrays()  # each task parses this file, and so does the one that returns an input
    if file.problem:
        _show_problem(dag, file.problem, is_all_of_the_dag=group is None)
    for name, field in form_fields(file.sweep, prefix, with_space=search_space is None).items():
        if name not in dag.params:
            dag.params[name] = field
    from_file = {key: value for key, value in (("pool", settings.pool), ("queue", settings.queue)) if value}
    try:
        arguments = TaskArguments(
            task_arguments or {}, {**dag.default_args, **(group.default_args if group else {})} | from_file
        )
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None
    if group and arguments.display_name:
        group.group_display_name = arguments.display_name
    with group or nullcontext():
        plan = PlanOperator(
            task_id="plan",
            file=file,
            limits=arguments.limits,
            inputs=inputs,
            search_space=search_space,
            expansion=expansion,
            form_prefix=prefix,
            is_scheduled=dag.schedule is not None,
            **arguments.of_plan(),
        )
        of_run: dict[str, Any] = {"plan_task_id": plan.task_id}
        waiting = {**of_run, "deferrable": settings.deferrable}
        per_service = arguments.of_an_urgent_task(map_index_template="{{ task.service }}")
        provision = ProvisionOperator.partial(task_id="provision", **of_run, **per_service).expand(service=plan.output)
        ready = ReadySensor.partial(
            task_id="ready", timeout=file.sweep.queue_timeout + file.sweep.start_timeout + 60, **waiting, **per_service
        ).expand(service=plan.output)
        dispatch = DispatchOperator(task_id="dispatch", **waiting, **arguments.of_dispatch())
        release = ReleaseOperator(task_id="release", **of_run, **arguments.of_an_urgent_task())
        gives_a_list = bool(expansion and expansion.gives_a_list)
        result = ResultOperator(
            task_id="result", asset=file.asset, gives_a_list=gives_a_list, **of_run, **arguments.of_result()
        )
        # No stage can have that name.
        watcher = WatcherOperator(task_id="release.watcher", **of_run, **arguments.of_any_task())
        provision.as_setup() >> release.as_teardown()
        provision >> ready >> dispatch >> release >> result
        dispatch >> result
        release >> watcher.as_teardown(on_failure_fail_dagrun=True)
        if arguments.depends_on_past:
            plan >> result
        if settings.trial_tasks and not (expansion or file.sweep.for_each):
            # `airflow dags test` runs a round's tasks one by one, so these must be a hop behind dispatch.
            started = EmptyOperator(task_id="started", **arguments.of_any_task(trigger_rule="one_success"))
            # Ready is enough for it. The edge from dispatch has the trial tasks cleared with that.
            started.set_upstream([ready, dispatch])
            # A cleared run counts as over until provision has run again.
            _add_trial_tasks(
                file, [started, provision], result, waiting | arguments.of_any_task(weight_rule="absolute")
            )
    return Summary(plan, result)


def _add_trial_tasks(file: SweepFile, upstream: list[Any], result: BaseOperator, arguments: dict[str, Any]) -> None:
    begins: dict[str, BeginSensor] = {}
    labelled = arguments | {"map_index_template": "{{ task.grid_label(ti) }}"}
    for name, stage in file.pipeline.items():
        with TaskGroup(name):
            begins[name] = BeginSensor(task_id="begin", stage=name, **arguments)
            trials = TrialSensor.partial(task_id="trial", stage=name, **labelled).expand(number=begins[name].output)
        begins[name].set_upstream([begins[parent] for parent in stage.parents] or upstream)
        trials >> result
