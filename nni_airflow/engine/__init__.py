"""Runs a sweep: the plan, the journal, the dispatcher and what can be read of them. No Airflow here."""
