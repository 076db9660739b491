"""Which stages of a pipeline make the model, and whether the last one trains or only evaluates."""

import re
from collections.abc import Collection

from nni_airflow.engine.champion.entries import Version
from nni_airflow.engine.champion.files import listing
from nni_airflow.engine.stored.run import Run

_REPORT = re.compile(
    r"report|metric|score|eval|result|pred|summary|stats|confusion|accuracy|curve|plot|tfevents"
    r"|\.(log|md|html?|pdf|png|svg|jpe?g|gif)$",
    re.I,
)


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
