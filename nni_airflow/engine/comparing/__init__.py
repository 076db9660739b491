"""What differs between two runs, for `nni-airflow compare` and the History tab."""
