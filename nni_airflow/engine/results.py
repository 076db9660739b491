"""Trials and summaries as users get them: strict JSON, with the keys that the docs promise."""

import typing
from collections import Counter
from collections.abc import Iterable
from typing import Any

from nni_airflow.engine.joining import lineage_of
from nni_airflow.engine.linking import Linker, output_folder
from nni_airflow.engine.records import RunStatus, TrialState
from nni_airflow.engine.run import Run
from nni_airflow.engine.scoring import as_losses, as_metrics, curve
from nni_airflow.engine.state import StageState, State, Trial
from nni_airflow.spec.pipeline import Stage
from nni_airflow.spec.references import as_text
from nni_airflow.spec.sweep import STAGE, Sweep

Json = dict[str, Any]


def shown_state(trial: Trial, state: State) -> TrialState:
    return trial.state if trial.result or state.status == "RUNNING" else "CANCELED"


def stage_status(progress: StageState, state: State) -> RunStatus:
    return "CANCELED" if progress.status == "RUNNING" and state.status != "RUNNING" else progress.status


def describe_trial(trial: Trial, state: State, run: Run, *, with_intermediates: bool = True) -> Json:
    attempt, result, objectives = trial.attempt, trial.result, run.stages[trial.stage].sweep.objective
    description = {
        "stage": trial.stage,
        "number": trial.number,
        "state": shown_state(trial, state),
        "parameters": Linker(run, run.storage.address, is_local=True).parameters(trial),
        "value": trial.value,
        "metrics": as_metrics(result.reported, objectives) if result and result.reported is not None else {},
        "intermediates": curve(attempt.intermediates, objectives[0]) if attempt and with_intermediates else [],
        "environment": attempt.environment if attempt else None,
        "attempts": trial.attempts - trial.reruns["declined"],
        "started": attempt.started if attempt else None,
        "ended": result.at if result else None,
        "reason": trial.reason,
        "output": run.storage.address(output_folder(trial)) if run.holds_output_of(trial) else None,
        "upstream": lineage_of(trial),
        "code": attempt.code if attempt else None,
    }
    if not with_intermediates:
        del description["intermediates"]
    return description


def describe_trials(state: State, run: Run) -> list[Json]:
    return [describe_trial(trial, state, run) for name in run.stages for trial in state.stages[name].trials]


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
    stages = {name: _summarize_stage(stage, state, run) for name, stage in run.pipeline.items()}
    last = stages[run.last.name]
    summary: Json = {
        "status": state.status,
        "reason": state.reason,
        "best": last["best"],
        "trials": {name: sum(stage["trials"][name] for stage in stages.values()) for name in last["trials"]},
        "stages": {name: {key: stage[key] for key in ("best", "trials", "status")} for name, stage in stages.items()},
        "champion": state.decision,
        "run": run.address,
    }
    if len(run.last.sweep.objective) > 1:
        summary["pareto"] = last["pareto"]
    return summary


def _summarize_stage(stage: Stage, state: State, run: Run) -> Json:
    progress = state.stages[stage.name]
    found = Counter(shown_state(trial, state) for trial in progress.trials)
    front = [describe_trial(t, state, run, with_intermediates=False) for t in winners(progress.trials, stage.sweep)]
    return {
        "best": front[0] if front else None,
        "trials": {name: found[name] for name in typing.get_args(TrialState)},
        "status": stage_status(progress, state),
        "pareto": front,
    }


def summary_lines(summary: Json) -> list[str]:
    lines = [f"Trials: {_counts(summary)}."]
    for name, stage in summary["stages"].items() if len(summary["stages"]) > 1 else ():
        best = f" Its best: trial {stage['best']['number']}, with {stage['best']['value']:.6g}" if stage["best"] else ""
        lines.append(f"  {name} {in_words(stage['status'])}. Trials: {_counts(stage)}.{best}")
    if best := summary["best"]:
        lines += [
            f"Best: trial {best['number']}, with {best['value']:.6g}",
            f"Its parameters: {format_parameters(best['parameters'], width=2000)}",
            f"Its output: {best['output']}",
        ]
    if front := summary.get("pareto"):
        lines.append(f"Pareto front: trials {', '.join(str(trial['number']) for trial in front)}")
    return lines + (_champion_lines(summary["champion"]) if summary["champion"] else [])


def _counts(summary: Json) -> str:
    return ", ".join(f"{count} {in_words(state)}" for state, count in summary["trials"].items() if count) or "none"


def _champion_lines(champion: Json) -> list[str]:
    outcome = "promoted" if champion["promoted"] else "unchanged" if champion["promotion"] else "none"
    lines = [f"Champion: {outcome}. {champion['reason']}"]
    for contender in filter(None, [*champion["candidates"], champion["defender"]]):
        name = "The standing champion" if contender["trial"] is None else f"Trial {contender['trial']}"
        score = "failed" if contender["mean"] is None else f"{contender['mean']:.6g} ± {contender['spread'] or 0:.2g}"
        lines.append(f"  {name}: {score} ({format_parameters(contender['parameters'])})")
    if champion["output"]:
        lines.append(
            f"Its output, from repeat {champion['repeat']} of the run {champion['runId']}: {champion['output']}"
        )
    return lines


def title(stage: str, number: int) -> str:
    return f"Trial {number}" + (f" of {stage}" if stage != STAGE else "")


def in_words(state: str) -> str:
    return state.lower().replace("_", " ")


def headline(trial: Trial) -> str:
    outcome = f"{title(trial.stage, trial.number)} {in_words(trial.state)}"
    if trial.values:
        outcome += f" with {', '.join(f'{value:.6g}' for value in trial.values)}"
    if trial.result and trial.attempt and trial.current.started:
        outcome += f" in {trial.result.at - trial.current.started:.1f}s"
    return f"{outcome} ({describe_choices(trial)})" + (
        f": {trial.reason}" if trial.reason and trial.state != "SUCCEEDED" else ""
    )


def describe_choices(trial: Trial) -> str:
    """Its own parameters, and the trials that it builds on."""
    origins = ", ".join(f"{name} {number}" for name, number in lineage_of(trial).items())
    return ", ".join(filter(None, [format_parameters(trial.parameters, 150), origins and f"from {origins[:50]}"]))


def label(number: int, trial: Trial | None) -> str:
    """For the grid, where Airflow allows 250 characters and sorts as text."""
    if not trial:
        return f"#{number:02}"
    outcome = f"score {trial.values[0]:.5g}" if trial.values else in_words(trial.state) if trial.result else "running"
    return f"#{number:02} {outcome}: {describe_choices(trial)}".removesuffix(": ")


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
