"""Trials, items and environments as the rows of the Sweep tab. Reasons quote logs only `with_logs`."""

import functools
import math
from collections.abc import Iterable

from nni_airflow.config.pipeline import CHAMPION, Stage
from nni_airflow.config.references import as_text
from nni_airflow.engine.champion.contenders import DEFENDER, STORED, contender_of
from nni_airflow.engine.past import all_parameters
from nni_airflow.engine.reading.ranking import metrics_of, rank_of, ranked
from nni_airflow.engine.reading.results import as_columns, shown_state
from nni_airflow.engine.reading.wording import in_one_line, without_tail
from nni_airflow.engine.searches.rules import item_verdict
from nni_airflow.engine.stored.amending import amended_stage, budget_of
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import SearchState, State
from nni_airflow.engine.stored.trial import Trial, item_of

_REASON_LENGTH = 300


def trial_rows(trials: Iterable[Trial], run: Run, state: State, *, with_logs: bool) -> list[Json]:
    """`values` are the scores of a trial's parameter set. A repeat also has its `own`."""
    spread_of = functools.cache(lambda first: first.spread)  # once for a set, which may have 1,000 repeats

    def row(trial: Trial) -> Json:
        attempt = trial.attempt
        optional = {
            "values": trial.values,
            "own": trial.repeats and trial.result and trial.result.values,
            "rank": rank_of(trial, run.stages[trial.stage].sweep),
            "metrics": _other_metrics(trial, run),
            "steps": attempt and len(attempt.intermediates),
            "environment": attempt and attempt.environment,
            "started": attempt and attempt.started and round(attempt.started, 3),
            "ended": trial.result and round(trial.result.at, 3),
            "reason": _in_brief(_reason_of(trial), with_logs),
            "upstream": trial.upstream and trial.lineage,
            "addedBy": trial.added_by,
            "contender": trial.stage == CHAMPION and _contender(trial),
        }
        return {
            "stage": trial.stage,
            "number": trial.number,
            "state": shown_state(trial, state),
            "parameters": trial.parameters,
            **({"repeat": trial.repeat, "spread": spread_of(trial.repeats[0])} if trial.repeats else {}),
            **{key: value for key, value in optional.items() if value},
        }

    return list(map(row, trials))


def item_row(run: Run, state: State, *, with_logs: bool) -> Json:
    """`run` is narrowed to the item. Its trials are those of all stages, and its best is the last stage's."""
    status, reason = item_verdict(run, state, state.status)
    searches = [(stage, state.searches[key]) for key, stage in run.searches.items()]
    budgets = [known_budget(amended_stage(stage, state, run.item), progress) for stage, progress in searches]
    has_begun = any(progress.trials for _, progress in searches)
    best = next(iter(ranked(state.searches[run.search_of(run.last.name)].finished_sets, run.last.sweep)), None)
    return {
        "key": run.item,
        "inputs": run.items[run.item],
        "status": "WAITING" if status == "RUNNING" and not has_begun else status,
        "reason": _in_brief(reason, with_logs),
        "done": sum(len(progress.finished) for _, progress in searches),
        "budget": sum(filter(None, budgets)) if status == "RUNNING" and None not in budgets else None,
        "best": best
        and {"value": best.value, "spread": best.spread, "parameters": all_parameters(best.parameters, best.heritage)},
    }


def known_budget(amended: Stage, progress: SearchState) -> float | None:
    """None if it has no limit, or if that depends on earlier stages that are still going."""
    budget = budget_of(amended, progress, len(progress.variants) or 1)
    is_root = not amended.parents and amended.name != CHAMPION
    return budget if math.isfinite(budget) and (is_root or progress.has_all_variants) else None


def environment_row(id: str, state: State, trials: int) -> Json:
    """It tells of the trials of all items, since they share it."""
    is_closed = id in state.closed_environments
    environment = (state.closed_environments if is_closed else state.environments)[id]
    going = "stopping" if environment.retired_because else "ready" if environment.ready_at else "starting"

    def users(gpu: Json) -> list[str]:
        on_it = (trial for trial in environment.jobs.values() if gpu["index"] in (trial.current.gpus or ()))
        return [f"trial {t.number}" + (f" of {item}" if (item := item_of(t.search)) else "") for t in on_it]

    return {
        "id": id,
        "service": environment.service,
        "state": "ended" if is_closed else going,
        "reason": environment.retired_because,
        "opened": environment.opened_at,
        "ready": environment.ready_at,
        "trials": trials,
        "gpus": [gpu | {"trials": users(gpu)} for gpu in environment.gpus],
    }


def flat_metrics(metrics: Json) -> Json:
    """Nested ones get names like `val.loss`."""
    return {name.removeprefix("m."): value for name, value in as_columns({"m": metrics}, "m").items()}


def _contender(repeat: Trial) -> Json:
    names = {DEFENDER: "the champion", STORED: "the champion, on its stored outputs"}
    who = contender_of(repeat.variant)
    return {"name": names.get(str(who), f"trial {who}"), "seed": repeat.variant["seed"]}


def _other_metrics(trial: Trial, run: Run) -> Json:
    """Those beside its scores. A list or a long text is cut short."""
    objectives = run.stages[trial.stage].sweep.objective
    metrics = metrics_of(trial, trial.result and trial.result.reported, objectives)
    others = {name: value for name, value in metrics.items() if all(name != goal.metric for goal in objectives)}
    return {
        name: as_text(value)[:_REASON_LENGTH] if isinstance(value, str | list) else value
        for name, value in (flat_metrics(others) if others else {}).items()
    }


def _reason_of(trial: Trial) -> str | None:
    """One that has succeeded says what went wrong in its parameter set, if anything did."""
    if trial.state != "SUCCEEDED":
        return trial.reason
    outcome = trial.outcome
    return outcome.reason if outcome and (trial.violation or outcome.state != "SUCCEEDED") else None


def _in_brief(reason: str | None, with_logs: bool) -> str | None:
    return reason and (in_one_line if with_logs else without_tail)(reason)[:_REASON_LENGTH]
