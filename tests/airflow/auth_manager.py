"""Airflow's simple auth manager, with one user who has a right to one DAG only."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class AuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **question):
        is_allowed = user.username != "outsider" or (details and details.id == "quickstart")
        return bool(is_allowed) and super().is_authorized_dag(user=user, details=details, **question)
