"""Empty trials a second on two slots, from the first trial's start to the last one's end."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import no_secrets, plan, report, run_with_nni, write_empty_sweep
from nni_airflow.engine.dispatcher import Dispatcher
from nni_airflow.engine.results import describe_trials
from nni_airflow.engine.run import Run


def rate(spans: Sequence[Sequence[float]]) -> float:
    return len(spans) / (max(end for _, end in spans) - min(start for start, _ in spans))


def rate_of(run: Run) -> float:
    Dispatcher(run, no_secrets).dispatch()
    trials = describe_trials(run.read_state(), run)
    assert {trial["state"] for trial in trials} == {"SUCCEEDED"}
    return rate([(trial["started"], trial["ended"]) for trial in trials])


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        theirs = rate(run_with_nni("benchmarks.peers.nni_experiment", write_empty_sweep(Path(folder, "nni"), 40)))
        ours = rate_of(plan(write_empty_sweep(Path(folder, "ours"), 1000)))
    print(f"NNI 3.0, local   {theirs:6.2f}\nnni-airflow      {ours:6.2f}")
    return report(f"{ours / theirs:.0f} times NNI; the target is 30", ours >= 30 * theirs)
