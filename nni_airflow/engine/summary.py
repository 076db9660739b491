"""A run's summary, as JSON with the keys that the docs promise, and in words."""

import typing
from collections import Counter

from nni_airflow.config.items import items_of, key_of
from nni_airflow.config.pipeline import Stage
from nni_airflow.engine.champion.describing import after_run
from nni_airflow.engine.champion.wording import contest_lines
from nni_airflow.engine.reading.cautions import cautions
from nni_airflow.engine.reading.ranking import winners
from nni_airflow.engine.reading.results import describe_winner, shown_state, stage_status
from nni_airflow.engine.reading.wording import first_few, format_parameters, in_one_line, in_words
from nni_airflow.engine.searches.rules import item_verdict
from nni_airflow.engine.searches.stopping import Situation, Tally, rule_that_holds
from nni_airflow.engine.stored.amending import amended_stage, budget_of, space_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.records import TrialState
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State

_ITEMS_PRINTED = 50


def summarize(state: State, run: Run) -> Json:
    if not run.items:
        return _summarize_searches(state, run)
    if not run.item:
        return _summarize_items(state, run)
    verdict = item_verdict(run, state, state.status)
    return {"item": run.item, "inputs": run.items[run.item]} | _summarize_searches(state, run) | verdict._asdict()


def _summarize_items(state: State, run: Run) -> Json:
    """No trial is the best of all, since the scores of different items cannot be compared."""
    items = {one.item: summarize(state, one) for one in run.each_item()}
    failed = [key for key, item in items.items() if item["status"] == "FAILED"]
    warned = [key for key, item in items.items() if item["warnings"]]

    def total(counts: list[Json]) -> Json:
        return {name: sum(count[name] for count in counts) for name in typing.get_args(TrialState)}

    def over_all_items(name: str) -> Json:
        stages = [item["stages"][name] for item in items.values()]
        status = next((one["status"] for one in stages if one["status"] != "SUCCEEDED"), "SUCCEEDED")
        return {"best": None, "trials": total([one["trials"] for one in stages]), "status": status, "stoppedBy": None}

    warnings = [f"These items failed: {first_few(failed)}."] * bool(failed)
    warnings += [f"These items have warnings of their own: {first_few(warned)}."] * bool(warned)
    return {
        "status": state.status,
        "reason": state.reason,
        **dict.fromkeys(("stoppedBy", "best", "pareto", "champion")),
        "warnings": warnings,
        "trials": total([item["trials"] for item in items.values()]),
        "stages": {name: over_all_items(name) for name in run.pipeline},
        "itemCounts": dict(Counter(item["status"] for item in items.values())),
        "items": [items[key_of(item)] for item in items_of(run.sweep.for_each)],
        "run": run.address,
    }


def _summarize_searches(state: State, run: Run) -> Json:
    decision = state.decisions.get(run.item)
    stages = {name: _summarize_stage(stage, state, run) for name, stage in run.pipeline.items()}
    last = stages[run.last.name]
    if decision and decision["candidates"] and not decision["version"]:
        last["warnings"].append(f"There is no champion. {decision['reason']}")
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
        "champion": decision and after_run(run, decision),
        "run": run.address,
    }


def _summarize_stage(stage: Stage, state: State, run: Run) -> Json:
    progress = state.searches[run.search_of(stage.name)]
    found = Counter(shown_state(trial, state) for trial in progress.trials)
    front = [describe_winner(trial, state, run) for trial in winners(progress.trials, stage.sweep)]
    return review_stage(stage, state, run) | {
        "best": front[0] if front else None,
        "trials": {name: found[name] for name in typing.get_args(TrialState)},
        "status": stage_status(progress, state),
        "pareto": front,
    }


def review_stage(stage: Stage, state: State, run: Run, *, with_logs: bool = True) -> Json:
    """The rule that has ended it early, if any, and its warnings. Those quote logs only `with_logs`."""
    progress, amended = state.searches[run.search_of(stage.name)], amended_stage(stage, state, run.item)
    is_short = progress.waiting or len(progress.trials) < budget_of(amended, progress, len(progress.variants))
    has_ended_early = progress.status == "SUCCEEDED" and is_short  # the trials that still wait were withdrawn
    (tally := Tally()).catch_up(progress, amended.sweep)
    reserved = run.contest_size_after(stage.name)
    at_its_end = Situation(progress, amended.sweep, progress.ended_at or state.elapsed, tally, reserved)
    overspent = [
        f"It has spent {tally.costs[name].spent:.6g} of {name}, above stop.total, since that was not foreseen."
        for name, budget in (amended.sweep.stop.total if amended.sweep.stop else {}).items()
        if tally.costs[name].spent > budget * (1 + 1e-9)
    ]
    return {
        "stoppedBy": rule_that_holds(at_its_end) if has_ended_early else None,
        "warnings": [*cautions(progress, stage.sweep, space_of(amended, progress), with_logs=with_logs), *overspent],
    }


def summary_lines(summary: Json) -> list[str]:
    lines = [f"Trials: {_counts(summary)}."]
    for name, stage in summary["stages"].items() if len(summary["stages"]) > 1 else ():
        best = f" Its best: trial {stage['best']['number']}, with {stage['best']['value']:.6g}" if stage["best"] else ""
        lines.append(f"  {name} {in_words(stage['status'])}. Trials: {_counts(stage)}.{best}")
    if best := summary["best"]:
        lines += [
            f"Best: {_trial_and_score(best)}",
            f"Its parameters: {format_parameters(best['parameters'], width=2000)}",
            f"Its output: {best['output']}",
        ]
    items = summary.get("items", [])
    lines += map(_item_line, items[:_ITEMS_PRINTED])
    if more := len(items[_ITEMS_PRINTED:]):
        lines.append(f"  and {more:,} more items. `nni-airflow trials --item KEY` shows any.")
    if front := summary.get("pareto"):
        lines.append(f"Pareto front: trials {', '.join(str(trial['number']) for trial in front)}")
    if rule := summary["stoppedBy"]:
        lines.append(f"It ended early, by the rule {rule}.")
    lines += (f"Warning: {text}" for text in summary["warnings"])
    return lines + (contest_lines(summary["champion"]) if summary["champion"] else [])


def _item_line(item: Json) -> str:
    best, champion = item["best"], item["champion"]
    parts = [f"  {item['item']} {in_words(item['status'])}."]
    parts += [f"Best: {_trial_and_score(best)} ({format_parameters(best['parameters'])})."] if best else []
    parts += (
        [f"Champion: version {champion['version']}, {champion['change']}."] if champion and champion["version"] else []
    )
    return " ".join([*parts, format_parameters(in_one_line(item["reason"] or ""))]).rstrip()


def _trial_and_score(best: Json) -> str:
    spread = "" if best.get("spread") is None else f" ± {best['spread']:.3g} over {len(best['repeats'])} repeats"
    return f"trial {best['number']}, with {best['value']:.6g}{spread}"


def _counts(summary: Json) -> str:
    return ", ".join(f"{count} {in_words(state)}" for state, count in summary["trials"].items() if count) or "none"
