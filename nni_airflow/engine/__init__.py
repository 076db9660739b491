"""Runs a sweep: the plan, the journal, the dispatcher and what can be read of them. No Airflow here.

Each package imports only those before it:
stored, reading, searches, champion, environments, steering, dispatch, planning.
"""
