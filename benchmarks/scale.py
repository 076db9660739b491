"""From 1,000 to 10,000 empty trials with `trialReuse: process`. Each sweep has a fresh dispatcher process."""

import itertools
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
from nni_airflow.algorithms.base import Outcome
from nni_airflow.algorithms.catalogue import make_tuner
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.reading.results import describe_trials
from nni_airflow.engine.stored.run import Run

TRIALS = 10_000
_SPACE = {name: {"_type": "uniform", "_value": [0, 1]} for name in "abcx"}
_NEIGHBOUR = """\
import sys, time, nni

marks = [time.time()]
for burst in range(5 if nni.get_sequence_id() == 0 else 0):
    for step in range(20_000):
        {}
        time.sleep(max(marks[-1] + step * 1e-4 - time.time(), 0))
    marks.append(time.time())
    time.sleep(2)
    marks.append(time.time())
nni.report_final_result(dict(default=1, marks=marks))
"""
_NOISES = {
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


def suggestion_seconds(name: str) -> list[float]:
    """For each of 10,000."""
    tuner, times = make_tuner(Sweep.model_validate({"searchSpace": _SPACE, "tuner": {"name": name}}), 0, None, ""), []
    for number in range(TRIALS):
        began = time.perf_counter()
        suggestion = tuner.ask(number)
        assert suggestion
        tuner.tell(number, Outcome((sum((value - 0.3) ** 2 for value in suggestion.parameters.values()),)))
        times.append(time.perf_counter() - began)
    return times


def share_kept(folder: Path, noise: str) -> float:
    """One slot's rate while trial 0 makes its noise on the other, over that in its pauses.

    The two alternate every two seconds, since a shared machine's speed drifts by more than is being measured.
    """
    run = plan(write_sweep(folder, 100_000, _NEIGHBOUR.format(noise), maxExperimentDuration="22s"))
    ends = [end for _, end in spans_of(run)]
    stretches = list(itertools.pairwise(describe_trials(run.read_state(), run)[0]["metrics"]["marks"]))
    noisy, quiet = (
        sum(start <= end < stop for start, stop in half for end in ends) / sum(stop - start for start, stop in half)
        for half in (stretches[::2], stretches[1::2])
    )
    return noisy / quiet


def afresh(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report_suggestions() -> list[bool]:
    means = {
        name: [statistics.fmean(part) * 1000 for part in (times[90:110], times[-1000:])]
        for name, times in ((name, suggestion_seconds(name)) for name in ("TPE", "Auto"))
    }
    (tpe_early, tpe_late), (early, late) = means.values()
    return [
        report(
            f"A TPE suggestion takes {tpe_early:.1f} ms at 100 trials, and {tpe_late:.1f} at last, for 20",
            tpe_late < 20,
        ),
        report(f"Auto's takes {early:.1f} ms at 100 trials, and {late:.1f} at last, for 50", max(early, late) < 50),
    ]


def main() -> bool:
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for tuner in ("Random", "TPE"):
            address, growth, megabytes = afresh(sweep, Path(folder, tuner), tuner)
            met.append(report(f"{tuner}: a late trial takes {growth:.2f} of an early one, for 1.2", growth <= 1.2))
            met.append(report(f"{tuner}: the dispatcher peaks at {megabytes:.0f} MB, for 300", megabytes < 300))
            met.append(report(f"{tuner}: resuming takes {(took := afresh(resume, address)):.1f} s, for 5", took < 5))
        met += report_suggestions()
        for name, noise in _NOISES.items():
            share = statistics.median(share_kept(Path(folder, f"{name} {turn}"), noise) for turn in range(3))
            met.append(report(f"Beside one that {name}, trials keep {share:.0%} of their rate", share >= 0.9))
    return all(met)
