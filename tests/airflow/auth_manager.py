"""Airflow's simple auth manager, with a user who has a right to one DAG only, and one who may read no logs or code."""

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class AuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **question):
        is_allowed = user.username != "outsider" or (details and details.id == "quickstart")
        if user.username == "logless" and question.get("access_entity") in (
            DagAccessEntity.TASK_LOGS,
            DagAccessEntity.CODE,
        ):
            return False
        return bool(is_allowed) and super().is_authorized_dag(user=user, details=details, **question)
