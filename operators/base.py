from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context

from nni_airflow.compat import AirflowFailException, ask_airflow, redact
from nni_airflow.errors import SweepError
from nni_airflow.operators.limits import Limits

if TYPE_CHECKING:
    from nni_airflow.engine.stored.run import Run

RUN_KEY = "nni_run"
"""The XCom in which plan leaves the run's address."""
PROBLEM_KEY = "problem"
"""The XCom in which a task that fails before dispatch leaves its reason."""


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
        return Run.open(address, str(self._plan.file.path))

    @property
    def limits(self) -> Limits:
        limits: Limits = self._plan.limits
        return limits

    @property
    def _plan(self) -> Any:
        return self.dag.get_task(self.plan_task_id)

    def sibling(self, name: str) -> str:
        """The id of another task of this sweep."""
        return self.plan_task_id.removesuffix("plan") + name

    def task_states(self, context: Context, *task_ids: str) -> dict[str, str | None]:
        """In this DAG run, by task id."""
        run_id = context["run_id"]
        states = context["ti"].get_task_states(dag_id=self.dag_id, task_ids=list(task_ids), run_ids=[run_id])
        return dict(states.get(run_id, {}))


@contextmanager
def failing_for_good(operator: BaseOperator) -> Iterator[None]:
    """Spares a task its retries when they cannot help, and puts the reason where it is seen first."""
    try:
        yield
    except SweepError as error:
        for line in str(error).splitlines():
            operator.log.error("%s", line)
        raise AirflowFailException(str(error)) from None


@contextmanager
def noting_the_problem(context: Context) -> Iterator[None]:
    """For release and result, which tell why the sweep has failed."""
    try:
        yield
    except SweepError as error:
        problem = redact(str(error))  # Airflow masks no XCom
        ask_airflow(lambda: context["ti"].xcom_push(PROBLEM_KEY, problem))
        raise
