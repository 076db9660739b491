"""The settings under which the tests' schedulers answer sooner, and with less work."""

from tests.support.needs import REPOSITORY

QUICKER = {
    "AIRFLOW__CORE__PLUGINS_FOLDER": str(REPOSITORY / "tests" / "support" / "plugins"),
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "AIRFLOW__NNI__POLL_INTERVAL": "0.5",
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
}
