"""Trials and summaries as users get them: strict JSON, with the keys that the docs promise."""

import typing
from collections import Counter
from collections.abc import Iterable
from typing import Any

from nni_airflow.engine.orders import parameters_of
from nni_airflow.engine.records import TrialState
from nni_airflow.engine.run import Run
from nni_airflow.engine.scoring import as_losses, as_metrics, curve
from nni_airflow.engine.state import State, Trial
from nni_airflow.runner.messages import TRIAL_OUTPUT
from nni_airflow.spec.references import as_text
from nni_airflow.spec.sweep import STAGE, Sweep

Json = dict[str, Any]


def shown_state(trial: Trial, state: State) -> TrialState:
    return trial.state if trial.result or state.status == "RUNNING" else "CANCELED"


def describe_trial(trial: Trial, state: State, run: Run, *, with_intermediates: bool = True) -> Json:
    attempt, result, objectives = trial.attempt, trial.result, run.sweep.objective
    description = {
        "stage": trial.stage,
        "number": trial.number,
        "state": shown_state(trial, state),
        "parameters": parameters_of(trial, run.sweep),
        "value": trial.values[0] if trial.values else None,
        "metrics": as_metrics(result.reported, objectives) if result and result.reported is not None else {},
        "intermediates": curve(attempt.intermediates, objectives[0]) if attempt and with_intermediates else [],
        "environment": attempt.environment if attempt else None,
        "attempts": trial.attempts - trial.reruns["declined"],
        "started": attempt.started if attempt else None,
        "ended": result.at if result else None,
        "reason": trial.reason,
        "output": _output(trial, run),
    }
    if not with_intermediates:
        del description["intermediates"]
    return description


def _output(trial: Trial, run: Run) -> str | None:
    attempt = trial.attempt
    if attempt and (run.is_in_place(attempt.service) or (trial.collected and trial.collected.with_output)):
        return run.storage.address(f"{attempt.folder}/{TRIAL_OUTPUT}")
    return None


def describe_trials(state: State, run: Run) -> list[Json]:
    return [describe_trial(trial, state, run) for stage in state.stages.values() for trial in stage.trials]


def ranked(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    """Those with a result, best first: by the first objective, then the others, then the earliest."""
    scored = [(as_losses(trial.values, sweep.objective), trial.number, trial) for trial in trials if trial.values]
    return [trial for *_, trial in sorted(scored, key=lambda entry: entry[:2])]


def pareto_front(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    front: list[tuple[tuple[float, ...], Trial]] = []
    for trial in ranked(trials, sweep):  # in this order, only an earlier trial can dominate a later one
        losses = as_losses(trial.values or (), sweep.objective)
        if not any(other != losses and all(map(float.__le__, other, losses)) for other, _ in reversed(front)):
            front.append((losses, trial))
    return [trial for _, trial in front]


def winners(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    """The trials that a summary names, best first."""
    return pareto_front(trials, sweep) if len(sweep.objective) > 1 else ranked(trials, sweep)[:1]


def summarize(state: State, run: Run) -> Json:
    trials = state.stages[STAGE].trials
    found = Counter(shown_state(trial, state) for trial in trials)
    counts = {name: found[name] for name in typing.get_args(TrialState)}
    front = [describe_trial(trial, state, run, with_intermediates=False) for trial in winners(trials, run.sweep)]
    best = front[0] if front else None
    summary: Json = {
        "status": state.status,
        "reason": state.reason,
        "best": best,
        "trials": counts,
        "stages": {STAGE: {"best": best, "trials": counts}},
        "champion": None,
        "run": run.address,
    }
    if len(run.sweep.objective) > 1:
        summary["pareto"] = front
    return summary


def summary_lines(summary: Json) -> list[str]:
    counts = ", ".join(f"{count} {in_words(state)}" for state, count in summary["trials"].items() if count)
    lines = [f"Trials: {counts or 'none'}."]
    if best := summary["best"]:
        lines += [
            f"Best: trial {best['number']}, with {best['value']:.6g}",
            f"Its parameters: {format_parameters(best['parameters'], width=2000)}",
            f"Its output: {best['output']}",
        ]
    if front := summary.get("pareto"):
        lines.append(f"Pareto front: trials {', '.join(str(trial['number']) for trial in front)}")
    return lines


def in_words(state: str) -> str:
    return state.lower().replace("_", " ")


def headline(trial: Trial) -> str:
    outcome = f"Trial {trial.number} {in_words(trial.state)}"
    if trial.values:
        outcome += f" with {', '.join(f'{value:.6g}' for value in trial.values)}"
    if trial.result and trial.current.started:
        outcome += f" in {trial.result.at - trial.current.started:.1f}s"
    return f"{outcome} ({format_parameters(trial.parameters)})" + (f": {trial.reason}" if trial.reason else "")


def label(number: int, trial: Trial | None) -> str:
    """For the grid, where Airflow allows 250 characters and sorts as text."""
    if not trial:
        return f"#{number:02}"
    outcome = f"score {trial.values[0]:.5g}" if trial.values else in_words(trial.state) if trial.result else "running"
    return f"#{number:02} {outcome}: {format_parameters(trial.parameters)}"


def format_parameters(parameters: Any, width: int = 200) -> str:
    """On one line, like `lr=0.00123 optimizer=adam(beta=0.9)`."""
    text = "".join(char if char.isprintable() else " " for char in _format(parameters)[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"


def _format(value: Any, nested: bool = False) -> str:
    if not isinstance(value, dict):
        return f"{value:.4g}" if isinstance(value, float) else as_text(value)
    items = " ".join(f"{name}={_format(item, True)}" for name, item in value.items() if name != "_name")
    name = str(value.get("_name", ""))
    return f"{name}({items})" if (nested or name) and items else name or items
