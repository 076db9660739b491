"""The tasks of a sweep that act. `nni_airflow.sweep` wires them together.

They import the engine only when they run: parsing a DAG should not pay for it.
"""
