from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from nni_airflow.errors import SweepError

if TYPE_CHECKING:
    from nni_airflow.engine.stored.run import Run

RUN_KEY = "nni_run"
"""The XCom in which plan leaves the run's address."""


class RunOperator(BaseOperator):
    """A task of the run that the task `plan_task_id` made.

    The address is pulled by hand: an XCom argument would make plan an upstream task, and its success would
    satisfy a `one_success` rule.
    """

    def __init__(self, *, plan_task_id: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan_task_id = plan_task_id

    def open_run(self, context: Context) -> "Run":
        from nni_airflow.engine.stored.run import Run

        address = context["ti"].xcom_pull(task_ids=self.plan_task_id, key=RUN_KEY)
        if not address:
            raise SweepError(f"The sweep never began. See the task {self.plan_task_id}, or those before it.")
        return Run.open(address)


@contextmanager
def failing_for_good(operator: BaseOperator) -> Iterator[None]:
    """Spares a task its retries when they cannot help, and puts the reason where it is seen first."""
    try:
        yield
    except SweepError as error:
        for line in str(error).splitlines():
            operator.log.error("%s", line)
        raise AirflowFailException(str(error)) from None
