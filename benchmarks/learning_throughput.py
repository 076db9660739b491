"""Trials a second with a tuner that learns, on two slots under `process`, beside Optuna and Ray Tune with TPE."""

import statistics
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.common import plan, report, run_with_peer, tuner_named, write_sweep
from benchmarks.throughput import rate, rate_of

_TRIALS, _ROUNDS = 1000, 3
# How many times each peer's rate is the target for TPE.
TARGETS = {"empty": {"Ray Tune": 10.0}, "small_model": {"Ray Tune": 3.0, "Optuna": 1.25}}


def one_round(name: str) -> dict[str, float]:
    rates = {"Optuna": rate(run_with_peer("ray", "benchmarks.peers.optuna_processes", name, _TRIALS))}
    for tuner in ("Auto", "TPE"):
        with tempfile.TemporaryDirectory() as folder:
            keys = {"trialReuse": "process", "tuner": tuner_named(tuner)}
            rates[tuner] = rate_of(plan(write_sweep(Path(folder), _TRIALS, getattr(workloads, name.upper()), **keys)))
    return rates | {"Ray Tune": rate(run_with_peer("ray", "benchmarks.peers.ray_tune", name, _TRIALS, "TPE"))}


def main() -> bool:
    met = []
    for name, targets in TARGETS.items():
        rounds = [one_round(name) for _ in range(_ROUNDS)]
        print(f"{name}:", *(f"{who} {statistics.median(one[who] for one in rounds):.3g};" for who in rounds[0]))
        for tuner in ("TPE", "Auto"):
            for peer in ("Ray Tune", "Optuna"):
                ratios = sorted(one[tuner] / one[peer] for one in rounds)
                text = f"  {tuner}: {statistics.median(ratios):.3g} times {peer} ({ratios[0]:.3g} to {ratios[-1]:.3g})"
                if tuner == "TPE" and peer in targets:
                    met.append(report(f"{text}, for {targets[peer]}", statistics.median(ratios) >= targets[peer]))
                else:
                    print(text)
    return all(met)
