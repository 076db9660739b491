"""Has a run's contest decided, and stores the outcome: the winner's files and record, then the registry's entry."""

from nni_airflow.config.pipeline import CHAMPION, item_names
from nni_airflow.engine.champion import files
from nni_airflow.engine.champion.contenders import contest_id, defending_version, earlier_stages, why_no_contest
from nni_airflow.engine.champion.decision import Decision, decide
from nni_airflow.engine.champion.entries import Entry, Score, Version
from nni_airflow.engine.champion.outcomes import ContestResults, Repeats
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.reading.results import describe_trial, describe_winner
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import SweepError
from nni_airflow.runner.messages import TRIAL_SOFTWARE
from nni_airflow.transport.copying import copy_file

NO_CONTEST: Json = {
    "change": "kept",
    "promoted": False,
    "reason": None,
    "pValue": None,
    "challenger": None,
    "defender": None,
    "stored": None,
    "candidates": [],
}
_DATES = {
    "logicalDate": "NNI_LOGICAL_DATE",
    "dataIntervalStart": "NNI_DATA_INTERVAL_START",
    "dataIntervalEnd": "NNI_DATA_INTERVAL_END",
}


class OvertakenError(SweepError):
    """The champion has changed since this run's contest began."""

    def __init__(self, *searches: str) -> None:
        super().__init__()
        self.searches = searches


def publish(run: Run, state: State) -> Json:
    """Returns the decision, for the journal. Doing it again after a crash makes no second version."""
    registry, variants, own = (
        Registry(run.history),
        state.searches[run.search_of(CHAMPION)].variants,
        contest_id(run, state),
    )
    start = registry.latest(until=variants[0]["entry"] if variants else None, despite_damage=True)
    while True:
        latest = registry.latest()
        if done := next((entry for entry in registry.entries(start.number) if entry.contest_id == own), None):
            return done.decision or {}
        registry.remove_files(own)  # of an earlier try, which another entry has come before
        if (obstacle := why_no_contest(run, latest)) or not variants:
            reason = obstacle or "No trial could contend."
            return NO_CONTEST | {"reason": reason} | _standing(latest)
        if latest.version_to_beat != start.version_to_beat:
            raise OvertakenError(run.search_of(CHAMPION))
        entry = _next_entry(run, state, registry, latest)
        if not entry.version or registry.append(entry):
            return entry.decision or {}


def _next_entry(run: Run, state: State, registry: Registry, latest: Entry) -> Entry:
    results, objective = ContestResults(run, state, defending_version(run, latest)), run.last.sweep.objective[0]
    contest = results.contest(latest)
    decision = decide(contest)
    report, winner = results.describe(contest, decision), decision.winner
    entry = latest.followed_by(decision.change, contest_id=contest_id(run, state), contested=run.plan.date)
    entry = entry.but(score=latest.score.for_objective(objective))
    if isinstance(winner, Repeats) and winner.best:
        metrics = describe_trial(winner.best, state, run, with_intermediates=False)["metrics"]
        unit = objective.model_dump(include={"metric", "mode", "pattern"})
        entry = entry.but(score=Score(**unit, value=winner.mean, spread=winner.spread, metrics=metrics))
        if decision.change != "kept":
            version = _store_version(run, state, winner.best, entry, decision, report)
            entry = entry.but(
                version=version,
                versions=version.number,
                promotions=max(entry.promotions, version.promotion),
                is_retired=False,
            )
            entry = registry.with_pruning(entry, run.sweep.keep_runs)
    if entry.version and entry.version.record is None:  # format 1 made no folder for a champion without files
        files.ensure_folder(registry.storage, entry.version.output)
    return entry.but(decision=report | _standing(entry))


def _store_version(run: Run, state: State, repeat: Trial, entry: Entry, decision: Decision, report: Json) -> Version:
    """`entry` is the new one, which still has the version before."""
    folder, history, before = contest_id(run, state), run.history.storage, defending_version(run, entry)
    files.store(run.storage, repeat.output_folder, history, f"outputs/{folder}")
    ancestors, heritage = {}, {}
    for name in earlier_stages(run):
        output = f"ancestors/{folder}/{name}/output"
        if trial := repeat.upstream.get(name):
            if run.holds_output_of(trial):
                files.store(run.storage, trial.output_folder, history, output)
            described = describe_winner(trial, state, run)
            facts = {"output": output, "hasWritten": trial.has_written, "record": keep_record(run, state, trial)}
            ancestors[name], heritage[name] = described | facts, trial.parameters
        elif before:
            files.store(history, before.ancestors[name]["output"], history, output)
            ancestors[name], heritage[name] = before.ancestors[name] | {"output": output}, before.heritage[name]
    is_promoted = decision.change == "promoted" or not before
    return Version(
        number=entry.versions + 1,
        change="promoted" if is_promoted else "refreshed",
        promotion=before.promotion if before and not is_promoted else entry.promotions + 1,
        folder=folder,
        run_id=run.plan.run_id,
        dag_id=run.dag_run[0],
        date=before.date if before and "ancestors" in repeat.variant else run.plan.date,
        parameters=repeat.parameters,
        heritage=heritage,
        ancestors=ancestors,
        repeat=repeat.number,
        seed=repeat.variant["seed"],
        score=entry.score,
        contest=report,
        record=keep_record(run, state, repeat),
    )


def _standing(entry: Entry) -> Json:
    return {"version": entry.version and entry.version.number, "value": entry.score.value}


def keep_record(run: Run, state: State, trial: Trial) -> Json:
    """Also copies the snapshot of its code into the history. Versions that have the same code share one copy."""
    attempt, described = trial.current, describe_trial(trial, state, run, with_intermediates=False)
    environment = (state.closed_environments | state.environments)[attempt.environment]
    snapshot = dict(environment.snapshot or _only_snapshot(run))
    archive = snapshot.pop("archive")
    kept = f"snapshots/{archive.removeprefix('code/')}"
    if (history := run.history.of_sweep.storage).read(kept, limit=1) is None:
        copy_file(run.storage, archive, history, kept)
    software = (run.storage.read(f"{attempt.folder}/{TRIAL_SOFTWARE}") or b"").decode(errors="replace")
    packages = dict(line.partition("==")[::2] for line in software.splitlines())
    inputs = (
        [*run.stages[trial.stage].sweep.inputs, *item_names(run.sweep)]
        if isinstance(described["parameters"], dict)
        else {}
    )
    return {
        "runId": run.plan.run_id,
        "code": kept,
        **snapshot,
        "python": packages.pop("python", None),
        "packages": packages,
        "inputs": {name: described["parameters"][name] for name in inputs},
        **{key: run.plan.dates.get(variable) for key, variable in _DATES.items()},
        "seed": described.get("seed", trial.variant.get("seed")),
        "metrics": described["metrics"],
    }


def _only_snapshot(run: Run) -> Json:
    """A journal of format 1 does not say which code an environment had."""
    return next(iter(run.plan.code.values())).describe()
