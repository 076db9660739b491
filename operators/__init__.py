"""The tasks of a sweep that act. `nni_airflow.sweep` wires them together.

They import the engine only when they run: parsing a DAG should not pay for it.
"""

from nni_airflow.operators.dispatch import DispatchOperator
from nni_airflow.operators.environments import ProvisionOperator, ReleaseOperator
from nni_airflow.operators.plan import BrokenFileOperator, PlanOperator
from nni_airflow.operators.result import ResultOperator

__all__ = [
    "BrokenFileOperator",
    "DispatchOperator",
    "PlanOperator",
    "ProvisionOperator",
    "ReleaseOperator",
    "ResultOperator",
]
