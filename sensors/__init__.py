"""The tasks of a sweep that wait. They only read: clearing one reruns no trial."""

from nni_airflow.sensors.ready import ReadySensor
from nni_airflow.sensors.trials import BeginSensor, TrialSensor

__all__ = ["BeginSensor", "ReadySensor", "TrialSensor"]
