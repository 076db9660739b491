"""A run's summary, as JSON with the keys that the docs promise, and in words."""

import typing
from collections import Counter

from nni_airflow.config.pipeline import Stage
from nni_airflow.engine.champion.describing import after_run
from nni_airflow.engine.champion.wording import contest_lines
from nni_airflow.engine.reading.cautions import cautions
from nni_airflow.engine.reading.ranking import winners
from nni_airflow.engine.reading.results import describe_trial, shown_state, stage_status
from nni_airflow.engine.reading.wording import format_parameters, in_words
from nni_airflow.engine.searches.stopping import Situation, Tally, rule_that_holds
from nni_airflow.engine.stored.amending import amended_stage, budget_of, space_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.records import TrialState
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State


def summarize(state: State, run: Run) -> Json:
    stages = {name: _summarize_stage(stage, state, run) for name, stage in run.pipeline.items()}
    last = stages[run.last.name]
    return {
        "status": state.status,
        "reason": state.reason,
        "stoppedBy": next((stage["stoppedBy"] for stage in reversed(stages.values()) if stage["stoppedBy"]), None),
        "warnings": [
            f"Stage {name}: " * bool(run.sweep.stages) + text
            for name, stage in stages.items()
            for text in stage["warnings"]
        ],
        "best": last["best"],
        "trials": {name: sum(stage["trials"][name] for stage in stages.values()) for name in last["trials"]},
        "stages": {
            name: {key: stage[key] for key in ("best", "trials", "status", "stoppedBy")}
            for name, stage in stages.items()
        },
        "pareto": last["pareto"] if len(run.last.sweep.objective) > 1 else None,
        "champion": state.decision and after_run(run, state.decision),
        "run": run.address,
    }


def _summarize_stage(stage: Stage, state: State, run: Run) -> Json:
    progress = state.searches[stage.name]
    found = Counter(shown_state(trial, state) for trial in progress.trials)
    front = [describe_trial(t, state, run, with_intermediates=False) for t in winners(progress.trials, stage.sweep)]
    amended = amended_stage(stage, state)
    has_ended_early = progress.status == "SUCCEEDED" and len(progress.trials) < budget_of(
        amended, progress, len(progress.variants)
    )
    at_its_end = Situation(progress, amended.sweep, progress.ended_at or state.elapsed, Tally())
    return {
        "stoppedBy": rule_that_holds(at_its_end) if has_ended_early else None,
        "warnings": list(cautions(progress, stage.sweep, space_of(amended, progress))),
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
    if rule := summary["stoppedBy"]:
        lines.append(f"It ended early, by the rule {rule}.")
    lines += (f"Warning: {text}" for text in summary["warnings"])
    return lines + (contest_lines(summary["champion"]) if summary["champion"] else [])


def _counts(summary: Json) -> str:
    return ", ".join(f"{count} {in_words(state)}" for state, count in summary["trials"].items() if count) or "none"
