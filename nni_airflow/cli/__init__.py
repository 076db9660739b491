"""The `nni-airflow` command: the same engine, without a scheduler."""
