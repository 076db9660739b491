"""Decides a contest, and makes its winner the champion."""

import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass

from nni_airflow.engine.reading.ranking import ranked
from nni_airflow.engine.reading.results import describe_trial
from nni_airflow.engine.reading.scoring import as_loss
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import SweepError
from nni_airflow.search.gate import chance_of_luck
from nni_airflow.spec.pipeline import CHAMPION
from nni_airflow.transport.copying import copy_files

_SHOWN = ("parameters", "heritage", "value", "spread", "output", "repeat", "seed", "runId", "promotion")


def contest_id(run: Run, state: State) -> str:
    return f"{run.plan.experiment_id}-{state.stages[CHAMPION].generation}"


@dataclass
class _Contender:
    repeats: list[Trial]
    mode: str | None

    @property
    def values(self) -> dict[int, float]:
        """By seed."""
        return {t.variant["seed"]: t.value for t in self.repeats if t.value is not None and t.has_survived}

    def losses(self, seeds: list[int]) -> list[float]:
        return [as_loss(self.values[seed], self.mode) for seed in seeds]

    def describe(self) -> Json:
        values, first = list(self.values.values()), self.repeats[0]
        return {
            "trial": first.variant["contender"],
            "parameters": first.parameters,
            "mean": statistics.fmean(values) if values else None,
            "spread": statistics.stdev(values) if len(values) > 1 else None,
            "values": [self.values.get(trial.variant["seed"]) for trial in self.repeats],
        }


class OvertakenError(SweepError):
    """Another run has promoted a champion since this one's contest ended."""


def decide(run: Run, state: State) -> Json:
    """The summary's `champion`. Doing it again after a crash promotes no one twice."""
    groups = defaultdict(list)
    for trial in state.stages[CHAMPION].trials:
        groups[trial.variant["contender"]].append(trial)
    contenders = {number: _Contender(group, run.last.sweep.objective[0].mode) for number, group in groups.items()}
    holder, challengers = contenders.pop(None, None), list(contenders.values())
    whole = [challenger for challenger in challengers if len(challenger.values) == len(challenger.repeats)]
    best = min(whole, key=lambda challenger: sum(challenger.losses(list(challenger.values))), default=None)
    is_better, chance, reason = _judge(run, best, holder, len(challengers))
    own = next((found for found in run.history.champions() if found["contest"] == contest_id(run, state)), None)
    if best and is_better and not own:
        own, reason = _crown(run, state, best, reason)
    standing = own or next((found for found in run.history.champions() if found["date"] <= run.plan.date), {})
    return {
        "promoted": own is not None,
        "reason": reason,
        **{key: standing.get(key) for key in _SHOWN},
        **({"output": None} if standing and _is_pruned(run, standing) else {}),
        "pValue": chance,
        "challenger": best.describe() if best else None,
        "defender": holder.describe() if holder else None,
        "candidates": [challenger.describe() for challenger in challengers],
    }


def _is_pruned(run: Run, champion: Json) -> bool:
    if not run.owns_history:  # its own keepRuns says nothing of the owner's files
        return False
    kept = itertools.islice(run.history.champions(), run.sweep.keep_runs)
    return all(found["promotion"] != champion["promotion"] for found in kept)


def _judge(run: Run, best: _Contender | None, holder: _Contender | None, rivals: int) -> tuple[bool, float | None, str]:
    if not run.owns_history:
        return False, None, "This run only reads the history."
    if not rivals:
        is_backfill = next(run.history.champions(), {"date": 0})["date"] > run.plan.date
        return False, None, "A later date has its champion." if is_backfill else "No trial differs from the champion."
    if not best:
        return False, None, "Every candidate failed in some repeat."
    if not holder:
        return True, None, "There was no champion yet."
    if not (seeds := list(holder.values)):
        return True, None, "The standing champion failed in every repeat."
    if len(seeds) < 2:
        return False, None, "The standing champion finished only one repeat, which is too few to compare."
    chance, confidence = chance_of_luck(best.losses(seeds), holder.losses(seeds), rivals), run.sweep.champion.confidence
    is_better = chance < 1 - confidence
    return (
        is_better,
        chance,
        f"The challenger is {'' if is_better else 'not '}better at {confidence * 100:g}% confidence.",
    )


def _crown(run: Run, state: State, winner: _Contender, reason: str) -> tuple[Json | None, str]:
    """Its output is copied into the history, where nothing that happens to the run touches it."""
    chosen = next(filter(run.holds_output_of, ranked(winner.repeats, run.last.sweep)), None)
    if not chosen:
        return None, f"{reason} But the output of its repeats was lost."
    history, contest, description = run.history, contest_id(run, state), winner.describe()
    copy_files(run.storage, chosen.output_folder, history.storage, f"outputs/{contest}")
    for name, ancestor in chosen.upstream.items():
        if (("stages", name, "output") in run.last.links or ancestor.has_written) and run.holds_output_of(ancestor):
            copy_files(run.storage, ancestor.output_folder, history.storage, f"ancestors/{contest}/{name}/output")
    kept = {
        name: describe_trial(trial, state, run, with_intermediates=False) | {"hasWritten": trial.has_written}
        for name, trial in chosen.upstream.items()
    }
    champion = {
        "promotion": chosen.variant["promotions"] + 1,
        "contest": contest,
        "runId": run.plan.run_id,
        "dagId": run.dag_run[0],
        "date": run.plan.date,
        "parameters": chosen.parameters,
        "heritage": chosen.heritage,
        "ancestors": {name: trial | {"output": f"ancestors/{contest}/{name}/output"} for name, trial in kept.items()},
        "value": description["mean"],
        "spread": description["spread"],
        "repeat": chosen.number,
        "seed": chosen.variant["seed"],
        "output": history.storage.address(f"outputs/{contest}"),
    }
    if history.crown(champion):
        return champion, reason
    history.remove_files(contest)
    raise OvertakenError
