"""Runs a workload as Optuna's docs do on several processes: two share one journal file. Prints each trial's times."""

import json
import multiprocessing
import sys
import tempfile

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from benchmarks import workloads

name, count = sys.argv[1], int(sys.argv[2])
work = getattr(workloads, name)


def study_in(folder: str) -> optuna.Study:
    storage = JournalStorage(JournalFileBackend(f"{folder}/journal.log"))
    return optuna.create_study(study_name="peer", storage=storage, direction="maximize", load_if_exists=True)


def optimize(folder: str) -> None:
    study_in(folder).optimize(lambda trial: work(trial.suggest_float("x", 0, 1)), n_trials=count // 2)


optuna.logging.set_verbosity(optuna.logging.WARNING)
work(0.5)  # so that its imports are not counted
with tempfile.TemporaryDirectory() as shared, multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(optimize, [shared] * 2)
    times = ((trial.datetime_start, trial.datetime_complete) for trial in study_in(shared).trials)
    print(json.dumps([(start.timestamp(), end.timestamp()) for start, end in times if start and end]))
