from typing import Any

from airflow.sdk import BaseOperator
from airflow.sdk.definitions.xcom_arg import PlainXComArg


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
