"""Tuners and assessors behind ask and tell. They know nothing of machines, storage or Airflow."""
