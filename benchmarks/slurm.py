"""100 one-second trials on two slots of a real Slurm, beside submitit with a job for each. It needs root."""

import os
import tempfile
import time
from pathlib import Path

import submitit

from benchmarks import workloads
from benchmarks.common import plan, report, write_sweep
from benchmarks.throughput import spans_of
from tools.local_slurm import LocalSlurm

_TRIALS = 100


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder, LocalSlurm(cpus=1) as slurm:
        os.environ["PATH"] = f"{slurm.bin}:{os.environ['PATH']}"
        began = time.monotonic()
        spans_of(plan(write_sweep(Path(folder), _TRIALS, workloads.ONE_SECOND, trainingService={"platform": "slurm"})))
        ours, began = time.monotonic() - began, time.monotonic()
        executor = submitit.SlurmExecutor(f"{folder}/submitit")
        executor.update_parameters(time=5)
        jobs = executor.map_array(time.sleep, [1] * _TRIALS)
        while not all(job.paths.result_pickle.exists() for job in jobs):  # its own wait would ask sacct
            time.sleep(0.1)
        theirs = time.monotonic() - began
        assert [job.result() for job in jobs] == [None] * _TRIALS
    return report(
        f"{ours:.1f} s against {theirs:.1f} s, so {theirs / ours:.2f} times as fast, for 2", theirs >= 2 * ours
    )
