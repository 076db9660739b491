"""Runs a config on NNI's local service. Prints each trial's start and end, in seconds."""

import json
import sys

from nni.experiment import Experiment, ExperimentConfig

experiment = Experiment(ExperimentConfig.load(sys.argv[1]))
try:
    experiment.run(port=18080)
    jobs = experiment.list_trial_jobs()
finally:
    experiment.stop()
assert all(job.status == "SUCCEEDED" for job in jobs)
print(json.dumps([(job.startTime / 1000, job.endTime / 1000) for job in jobs]))
