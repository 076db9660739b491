"""The Sweep and History tabs in Airflow, and the same view as an offline page."""
