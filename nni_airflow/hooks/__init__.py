"""Airflow hooks, for the one platform that no other provider covers."""
