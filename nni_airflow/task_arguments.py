"""Shares the arguments of an Airflow task among a sweep's tasks, so that together they behave as that one task."""

import inspect
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator

from nni_airflow.errors import InputError, brief, suggest
from nni_airflow.operators.limits import LONGEST_RETRY_DELAY, Limits

_DEFAULTS: dict[str, Any] = {
    name: parameter.default
    for name, parameter in inspect.signature(BaseOperator.__init__).parameters.items()
    if parameter.default is not parameter.empty
} | {"inlets": [], "outlets": []}

_OF_THE_START = (
    *("trigger_rule", "depends_on_past", "ignore_first_depends_on_past", "wait_for_past_depends_before_skipping"),
    *("inlets", "pre_execute", "on_execute_callback", "on_skipped_callback", "render_template_as_native_obj"),
    *("doc", "doc_md", "doc_json", "doc_yaml", "doc_rst"),
)
_OF_THE_END = (
    *("outlets", "post_execute", "on_success_callback", "on_failure_callback", "email", "email_on_failure"),
    *("do_xcom_push", "wait_for_downstream"),
)
_OF_THE_WHOLE = (
    *("retries", "retry_delay", "retry_exponential_backoff", "max_retry_delay", "on_retry_callback", "email_on_retry"),
    *("execution_timeout", "max_active_tis_per_dag", "task_display_name"),
)
_MEANINGLESS = {
    "multiple_outputs": "Remove it: each key of a summary is an XCom already.",
    "map_index_template": "Remove it: the items are not tasks.",
    "max_active_tis_per_dagrun": "All items share one trial_concurrency, so set that.",
    "retry_policy": "Use retries for the sweep, and retry_on for its trials.",
    "dag": "Call it under `with DAG(...)` or `@dag`.",
    "task_group": "Call it under `with TaskGroup(...)` or `@task_group`.",
}
_NOT_FOR_EVERY_TASK = {*_OF_THE_START, *_OF_THE_END, *_OF_THE_WHOLE, *_MEANINGLESS} - {"dag", "task_group"}

# A busy scheduler now and then fails a healthy task. Real failures are raised so that they are not retried.
_OWN_RETRIES = 3
_OWN_RETRY_DELAY = timedelta(seconds=5)
# With few worker slots, dozens of trial sensors must not come before the tasks that they wait for.
_HEAD_START = 99

NAMES = tuple(_DEFAULTS)


def check_task_arguments(given: Mapping[str, Any], other_keywords: Collection[str] = ()) -> None:
    for name in given:
        if name in _MEANINGLESS:
            raise InputError(f"{name}: does not apply to a sweep. {_MEANINGLESS[name]}")
        if name not in NAMES:
            meant = "group_id" if name == "task_id" else name
            raise InputError(f"unknown keyword {name!r}. {suggest(meant, [*other_keywords, *NAMES])}")


class TaskArguments:
    """Each method gives the keywords for some of the tasks. They override `default_args`, which reach all tasks."""

    def __init__(self, given: Mapping[str, Any], default_args: Mapping[str, Any]) -> None:
        inherited = {**default_args, **(given.get("default_args") or {})}
        # Airflow merges the params of `default_args` by itself, and would take a queue of None for a name.
        self._given = {name: value for name, value in inherited.items() if name in NAMES and name != "params"} | {
            name: value for name, value in given.items() if value is not None or name != "queue"
        }
        self._all = _DEFAULTS | self._given
        self.limits = self._limits()
        self.display_name: str | None = self._all["task_display_name"]
        self.depends_on_past = bool(self._all["depends_on_past"] or self._all["wait_for_downstream"])

    def of_any_task(self, **own: Any) -> dict[str, Any]:
        shared = {name: _DEFAULTS[name] if name in _NOT_FOR_EVERY_TASK else v for name, v in self._given.items()}
        return shared | {"retries": _OWN_RETRIES, "retry_delay": _OWN_RETRY_DELAY, "execution_timeout": None} | own

    def of_an_urgent_task(self, **own: Any) -> dict[str, Any]:
        weight = self._all["priority_weight"] + _HEAD_START
        return self.of_any_task(priority_weight=weight, weight_rule="absolute", **own)

    def of_plan(self) -> dict[str, Any]:
        return self.of_any_task(
            **self._pick(*_OF_THE_START),
            execution_timeout=self._all["execution_timeout"],
            # The last run's plan may have succeeded though its sweep has not. So result is made its downstream.
            wait_for_downstream=self.depends_on_past,
        )

    def of_dispatch(self) -> dict[str, Any]:
        callbacks = self._all["on_retry_callback"] or []
        callbacks = list(callbacks) if isinstance(callbacks, Collection) else [callbacks]
        return self.of_an_urgent_task(
            **self._pick("max_active_tis_per_dag"),
            retries=_OWN_RETRIES + self.limits.retries,
            on_retry=self._pick("email", "email_on_retry") | {"on_retry_callback": callbacks},
            # Only dispatch can retry a sweep, so with retries it runs even if no environment has become ready.
            trigger_rule="one_done" if self.limits.retries else "one_success",
        )

    def of_result(self) -> dict[str, Any]:
        own = self._pick(*_OF_THE_END, "ignore_first_depends_on_past")
        return self.of_any_task(**own, trigger_rule="all_done", email_on_retry=False)

    def _pick(self, *names: str) -> dict[str, Any]:
        return {name: self._given[name] for name in names if name in self._given}

    def _limits(self) -> Limits:
        timeout, retries = self._all["execution_timeout"], self._all["retries"] or 0
        if timeout is not None and not (isinstance(timeout, timedelta) and timeout > timedelta()):
            raise InputError(f"execution_timeout: {brief(timeout)} is no time limit. Write it like timedelta(hours=2).")
        if not str(retries).isdecimal():
            raise InputError(f"retries: {brief(retries)} is not a count. Write it like retries=2.")
        backoff = self._all["retry_exponential_backoff"]
        return Limits(
            timeout=None if timeout is None else timeout.total_seconds(),
            retries=int(retries),
            retry_delay=self._seconds("retry_delay"),
            backoff=2.0 if backoff is True else float(backoff or 1),
            max_retry_delay=self._seconds("max_retry_delay") or LONGEST_RETRY_DELAY,
        )

    def _seconds(self, name: str) -> float:
        value = self._all[name] or 0
        if not isinstance(value, timedelta | int | float):
            raise InputError(f"{name}: {brief(value)} is no duration. Write it like timedelta(minutes=5).")
        return value.total_seconds() if isinstance(value, timedelta) else float(value)
