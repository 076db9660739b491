"""Trials a second on two slots, from the first trial's start to the last one's end."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import workloads
from benchmarks.common import no_secrets, plan, report, run_with_peer, write_sweep
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.reading.results import describe_trials
from nni_airflow.engine.stored.run import Run

Spans = Sequence[Sequence[float]]

# For each mode: our trials, the peer, and how many times its rate is the target.
WORKLOADS: dict[str, dict[str, tuple[int, str, float]]] = {
    "empty": {"environment": (1000, "NNI", 50), "imports": (3000, "Ray Tune", 3), "process": (5000, "Ray Tune", 10)},
    "small_model": {"environment": (100, "NNI", 1.5), "imports": (500, "NNI", 40), "process": (1000, "Ray Tune", 2)},
}
_SHARES = {("small_model", "imports"): 0.8, ("small_model", "process"): 0.9}  # of the bare loop
_LIMITS = {"environment": "spawn", "imports": "fork", "process": "call"}


def rate(spans: Spans) -> float:
    return len(spans) / (max(end for _, end in spans) - min(start for start, _ in spans))


def spans_of(run: Run, services: Services | None = None) -> Spans:
    Dispatcher(run, no_secrets, services=services).dispatch()
    trials = describe_trials(run.read_state(), run)
    if run.sweep.max_experiment_duration:  # it withdraws the trials that were sent ahead and have not begun
        trials = [trial for trial in trials if trial["started"] or trial["state"] != "CANCELED"]
    assert {trial["state"] for trial in trials} == {"SUCCEEDED"}
    return [(trial["started"], trial["ended"]) for trial in trials]


def rate_of(run: Run) -> float:
    return rate(spans_of(run))


def compare(name: str, folder: Path) -> list[bool]:
    script, met = getattr(workloads, name.upper()), []
    peers = {
        "NNI": rate(run_with_peer("nni", "benchmarks.peers.nni_experiment", write_sweep(folder / "nni", 30, script))),
        "Ray Tune": rate(run_with_peer("ray", "benchmarks.peers.ray_tune", name, 1000, "Random")),
    }
    print(f"{name}: " + ", ".join(f"{peer} {theirs:.3g}" for peer, theirs in peers.items()))
    for mode, (trials, peer, target) in WORKLOADS[name].items():
        ours = rate_of(plan(write_sweep(folder / mode, trials, script, trialReuse=mode)))
        limit = run_with_peer("nni", "benchmarks.peers.bare_loop", name, _LIMITS[mode])
        text = f"  {mode:12}{ours:7.2f}, {ours / limit:.2%} of a bare {_LIMITS[mode]} loop's {limit:,.2f}"
        met.append(report(f"{text}; {ours / peers[peer]:.3g} times {peer}, for {target}", ours >= target * peers[peer]))
        if share := _SHARES.get((name, mode)):
            met.append(report(f"  {'':12}{ours / limit:.0%} of the bare loop, for {share:.0%}", ours >= share * limit))
    return met


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        met = [is_met for name in WORKLOADS for is_met in compare(name, Path(folder, name))]
        spans = spans_of(plan(write_sweep(Path(folder, "busy"), 60, workloads.ONE_SECOND)))
    busy = rate(spans) * sum(end - start for start, end in spans) / len(spans) / 2
    return report(f"With one-second trials, slots are busy {busy:.1%} of the time, for 98%", busy >= 0.98) and all(met)
