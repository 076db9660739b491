"""Who runs in a contest, and which stages of a pipeline make the model.

Each repeat of each contender is one variant of the stage `champion`.

A variant has its `seed`, its `parameters`, and the number of the registry's `entry` that the contest began from.
Its `contender` is a trial's number, or None for the champion. It builds on this run's `upstream` trials, and on the
champion's stored `ancestors` if it has that key.
"""

import re
from collections.abc import Collection

from nni_airflow.algorithms.base import random_for
from nni_airflow.config.pipeline import CHAMPION, contest_rounds
from nni_airflow.config.space import identity
from nni_airflow.engine.champion.entries import FARTHEST_AHEAD, Entry, Version
from nni_airflow.engine.champion.files import listing
from nni_airflow.engine.champion.parameters import carried_over
from nni_airflow.engine.champion.wording import format_date
from nni_airflow.engine.reading.ranking import finalists, ranked
from nni_airflow.engine.stored.amending import amended_stage
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.records import Variant
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Lineage, Trial

_REPORT = re.compile(
    r"report|metric|score|eval|result|pred|summary|stats|confusion|accuracy|curve|plot|tfevents"
    r"|\.(log|md|html?|pdf|png|svg|jpe?g|gif)$",
    re.I,
)
DEFENDER, STORED = "defender", "stored"


def earlier_stages(run: Run) -> list[str]:
    """Those that the last stage builds on, in order."""
    return [name for name in run.pipeline if name in run.last.ancestors]


def with_todays_stage_names(run: Run, version: Version) -> Version:
    """If as many stages are new as are gone, they were renamed."""
    gone = [name for name in version.ancestors if name not in run.pipeline]
    new = [name for name in earlier_stages(run) if name not in version.ancestors]
    names = dict(zip(gone, new, strict=True)) if len(gone) == len(new) else {}
    return version.but(
        heritage={names.get(name, name): found for name, found in version.heritage.items()},
        ancestors={names.get(name, name): found for name, found in version.ancestors.items()},
    )


def model_stages(run: Run) -> list[str]:
    """The stages before the last whose stored outputs are the champion's model. The others bring today's data.

    Unless the file names them, they are those that are tuned or follow a tuned one; failing that, those that follow
    any other; and failing that, all.
    """
    stages = [run.pipeline[name] for name in earlier_stages(run)]
    if named := run.sweep.champion.model_stages:
        return [stage.name for stage in stages if stage.name in named]
    tuned = {stage.name for stage in stages if stage.sweep.search_space}
    after_tuning = [stage.name for stage in stages if tuned & {stage.name, *stage.ancestors}]
    return after_tuning or [stage.name for stage in stages if stage.parents] or earlier_stages(run)


def reads_files_of(run: Run, version: Version, stages: Collection[str]) -> bool:
    """Whether the last stage gets any file that those stages of the version have left."""
    return any(
        (("stages", name, "output") in run.last.links or ancestor.get("hasWritten"))
        and listing(run.history.storage, ancestor["output"])
        for name, ancestor in version.ancestors.items()
        if name in stages
    )


def why_it_trains(run: Run, version: Version) -> str | None:
    """Why the last stage counts as training a model, or None if it only evaluates one.

    In doubt it trains. That publishes what was measured, whereas the opposite mistake would report a model's score
    for files that it does not belong to.
    """
    if named := run.sweep.champion.model_stages:
        return "modelStages names it" if run.last.name in named else None
    if run.last.sweep.search_space:
        return "it has a search space"
    others = (name for name in listing(run.history.storage, version.output) if not _REPORT.search(name))
    return next((f"it saves {name}" for name in others), None)


def contender_of(variant: Variant) -> int | str:
    """A challenger's trial number, DEFENDER, or STORED for the champion's settings on its stored upstream outputs."""
    if variant["contender"] is not None:
        return int(variant["contender"])
    return STORED if "ancestors" in variant else DEFENDER


def contest_id(run: Run, state: State) -> str:
    """It changes whenever a repeat is run again, since the decision may then be another."""
    progress = state.searches[run.search_of(CHAMPION)]
    attempts = sum(trial.attempts for trial in progress.trials)
    return f"{run.plan.experiment_id}-{progress.generation}-{attempts}" + f"-{run.item}" * bool(run.item)


def why_no_contest(run: Run, latest: Entry) -> str | None:
    if not run.owns_history:
        return "This run only reads the history."
    if run.plan.date > run.plan.created + FARTHEST_AHEAD:
        return f"This run's date, {format_date(run.plan.date)}, lies in the future, so it holds no contest."
    if latest.contested and latest.contested > run.plan.date:
        return f"A later date, {format_date(latest.contested)}, has held its contest."
    if latest.restored_at and latest.restored_at > run.plan.created:
        return "A version was restored after this run began, and only a later run may replace that."
    return None


def defending_version(run: Run, latest: Entry) -> Version | None:
    return latest.version_to_beat and with_todays_stage_names(run, latest.version_to_beat)


def defending_settings(run: Run, state: State, champion: Version) -> Json:
    """By stage, the last included, the champion's parameters in today's search space."""
    settings = {}
    for name, old in (champion.heritage | {run.last.name: champion.parameters}).items():
        if name in run.pipeline:
            sweep, trials = (
                amended_stage(run.pipeline[name], state, run.item).sweep,
                state.searches[run.search_of(name)].trials,
            )
            settings[name] = carried_over(old, sweep, [trial.parameters for trial in ranked(trials, sweep) or trials])
    return settings


def has_settings(lineage: dict[str, Trial], settings: Json) -> bool:
    """`lineage` has a trial for each of some stages. One that the champion did not have may have any parameters."""
    return all(
        identity(trial.parameters) == identity(settings[name]) for name, trial in lineage.items() if name in settings
    )


def contest_variants(run: Run, state: State, latest: Entry) -> list[Variant]:
    settings, trials = (
        run.sweep.champion,
        finalists(state.searches[run.search_of(run.last.name)].trials, run.last.sweep),
    )
    if not trials:
        return []
    champion = defending_version(run, latest)
    own = defending_settings(run, state, champion) if champion else {}
    defenders = _defenders(run, state, champion, own, trials[0].lineage) if champion else []
    seen = {identity(own)}
    challengers: list[Variant] = []
    for trial in trials:
        traits = identity(trial.heritage | {trial.stage: trial.parameters})
        if traits not in seen and len(challengers) < settings.candidates:
            seen.add(traits)
            challengers.append({"contender": trial.number, "parameters": trial.parameters, "upstream": trial.lineage})
    rounds = contest_rounds(run.last.sweep)
    first = random_for(run.plan.seed, "repeats").randrange(2**31 // rounds) * rounds
    seeds = range(first, first + rounds)
    return [one | {"seed": seed, "entry": latest.number} for seed in seeds for one in (*challengers, *defenders)]


def _defenders(run: Run, state: State, champion: Version, settings: Json, best: Lineage) -> list[Variant]:
    """The champion builds on this run's trials that have its ancestors' settings, and on its stored outputs.

    It never builds on a trial with other settings, since those would become its own without having won.
    """
    defender = {"contender": None, "parameters": settings[run.last.name]}
    retrained, stages = _with_same_settings(run, state, settings), model_stages(run)
    variants = [] if retrained is None else [defender | {"upstream": retrained}]
    has_stored = stages and champion.ancestors.keys() >= set(stages)  # not if the pipeline has gained a stage
    if not has_stored or (variants and not reads_files_of(run, champion, stages)):
        return variants
    todays = {name: number for name, number in (retrained or best).items() if name not in stages}
    if has_settings(state.upstream_of(run.search_of(CHAMPION), {"upstream": todays}), settings):
        ancestors = {name: _without_record(champion.ancestors[name]) for name in stages}
        variants.append(defender | {"upstream": todays, "ancestors": ancestors})
    return variants


def _with_same_settings(run: Run, state: State, settings: Json) -> Lineage | None:
    """This run's trials that have those parameters and fit together, whether or not `reduce` has passed them on."""

    def fits(trial: Trial) -> bool:
        is_alike = has_settings(trial.upstream | {trial.stage: trial}, settings)
        return trial.has_survived and is_alike and all(lineage.get(s, n) == n for s, n in trial.lineage.items())

    lineage: Lineage = {}
    for name in reversed(earlier_stages(run)):
        if name not in lineage:
            trials = state.searches[run.search_of(name)].trials
            if not (found := next(filter(fits, [*ranked(trials, run.pipeline[name].sweep), *trials]), None)):
                return None
            lineage |= found.lineage | {name: found.number}
    return {name: lineage[name] for name in run.pipeline if name in lineage}


def _without_record(ancestor: Json) -> Json:
    return {key: value for key, value in ancestor.items() if key != "record"}
