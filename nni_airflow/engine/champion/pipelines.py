"""Which stages of a pipeline make the model, and whether the last one trains or only evaluates."""

import re
from collections.abc import Collection

from nni_airflow.engine.champion.entries import Version
from nni_airflow.engine.champion.files import listing
from nni_airflow.engine.stored.run import Run

_REPORT = re.compile(r"\.(jsonl?|ya?ml|txt|log|md|html?|[ct]sv|xlsx|pdf|png|svg|jpe?g|gif)$|tfevents", re.I)
_MODEL = re.compile(r"(^|/)(model|weights)\.\w+$", re.I)


def model_stages(run: Run) -> list[str]:
    """The stages before the last whose stored outputs are the champion's model. The others bring today's data.

    Unless the file names them, they are those that are tuned or follow a tuned one; or, if there is none, all.
    """
    ancestors = [stage for stage in run.pipeline.values() if stage.name in run.last.ancestors]
    if named := run.sweep.champion.model_stages:
        return [stage.name for stage in ancestors if stage.name in named]
    tuned = {stage.name for stage in ancestors if stage.sweep.search_space}
    return [stage.name for stage in ancestors if not tuned or tuned & {stage.name, *stage.ancestors}]


def reads_files_of(run: Run, version: Version, stages: Collection[str]) -> bool:
    """Whether the last stage gets any file that those stages of the version have left."""
    return any(
        (("stages", name, "output") in run.last.links or ancestor.get("hasWritten"))
        and listing(run.history.storage, ancestor["output"])
        for name, ancestor in version.ancestors.items()
        if name in stages
    )


def only_evaluates(run: Run, version: Version, stages: Collection[str]) -> bool:
    """Whether the last stage, given the stored outputs of `stages`, scores the stored model and trains no new one.

    Unless the file says which, a stage trains if it is tuned and saves files, or saves anything but reports.
    """
    if not reads_files_of(run, version, stages):
        return False
    if named := run.sweep.champion.model_stages:
        return run.last.name not in named
    files = listing(run.history.storage, version.output)
    has_only_reports = all(_REPORT.search(name) and not _MODEL.search(name) for name in files)
    return not files or (has_only_reports and not run.last.sweep.search_space)
