"""From 1,000 to 10,000 empty trials with `trialReuse: process`. Each sweep has a fresh dispatcher process."""

import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.common import no_secrets, plan, report, write_sweep
from benchmarks.throughput import rate, spans_of
from benchmarks.workloads import EMPTY
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.stored.run import Run
from nni_airflow.search.base import Outcome
from nni_airflow.search.catalogue import make_tuner
from nni_airflow.spec.sweep import Sweep

TRIALS = 10_000
_SPACE = {name: {"_type": "uniform", "_value": [0, 1]} for name in "abcx"}
_NEIGHBOUR = """\
import sys, time, nni

if nni.get_sequence_id() == 0:
    began = time.monotonic()
    for step in range(100_000):
        {}
        time.sleep(max(began + step * 1e-4 - time.monotonic(), 0))
nni.report_final_result(1)
"""
_NOISES = {
    "is quiet": "pass",
    "reports 100,000 intermediates": "nni.report_intermediate_result(step)",
    "prints a gigabyte": "sys.stdout.buffer.write(b'x' * 10_700 + b'\\n')",
}


def sweep(folder: Path, tuner: str) -> tuple[str, float, float]:
    """The run, the time of its last thousand trials over that of its second, and this process's megabytes."""
    keys = {"tuner": {"name": tuner}, "searchSpace": _SPACE, "trialReuse": "process"}
    spans = spans_of(run := plan(write_sweep(folder, TRIALS, EMPTY, **keys)))
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return run.address, rate(spans[1000:2000]) / rate(spans[-1000:]), int(peak.split()[1]) / 1024


def resume(address: str) -> float:
    began = time.perf_counter()
    Dispatcher(Run.open(address), no_secrets).dispatch()
    return time.perf_counter() - began


def suggestion_seconds() -> float:
    """The mean, over the last thousand of 10,000."""
    tuner, times = make_tuner(Sweep.model_validate({"searchSpace": _SPACE, "tuner": {"name": "TPE"}}), 0, None, ""), []
    for number in range(TRIALS):
        began = time.perf_counter()
        suggestion = tuner.ask(number)
        assert suggestion
        tuner.tell(number, Outcome((sum((value - 0.3) ** 2 for value in suggestion.parameters.values()),)))
        times.append(time.perf_counter() - began)
    return statistics.fmean(times[-1000:])


def rate_beside(folder: Path, noise: str) -> float:
    """Of the trials on one slot, during the ten seconds that trial 0 takes on the other."""
    (began, ended), *others = spans_of(plan(write_sweep(folder, 500, _NEIGHBOUR.format(noise))))
    return rate([span for span in others if began <= span[0] and span[1] <= ended])


def afresh(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> bool:
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for tuner in ("Random", "TPE"):
            address, growth, megabytes = afresh(sweep, Path(folder, tuner), tuner)
            met.append(report(f"{tuner}: a late trial takes {growth:.2f} of an early one, for 1.2", growth <= 1.2))
            met.append(report(f"{tuner}: the dispatcher peaks at {megabytes:.0f} MB, for 300", megabytes < 300))
            met.append(report(f"{tuner}: resuming takes {(took := afresh(resume, address)):.1f} s, for 5", took < 5))
        met.append(
            report(f"A TPE suggestion takes {(took := suggestion_seconds()) * 1000:.1f} ms, for 20", took < 0.02)
        )
        quiet, *noisy = (rate_beside(Path(folder, name), noise) for name, noise in _NOISES.items())
    for name, beside in zip(list(_NOISES)[1:], noisy, strict=True):
        met.append(
            report(f"Beside one that {name}, trials keep {beside / quiet:.0%} of their rate", beside >= 0.9 * quiet)
        )
    return all(met)
