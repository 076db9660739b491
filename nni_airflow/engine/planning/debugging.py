"""Runs trials on this machine's terminal, without changing what is stored of a run that exists."""

from dataclasses import replace

from nni_airflow.config.pipeline import last_of, pipeline_of
from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.stored.run import Run
from nni_airflow.platforms.local.config import LocalBlock


def for_debugging(sweep: Sweep, *, is_new: bool) -> Sweep:
    """No time limit ends a trial, since it may stand at a breakpoint.

    A run that is not new keeps `maxExperimentDuration`, which may be all that ends its search.
    """
    first = sweep.services[0]
    here = next((block for block in sweep.services if block.platform == "local"), None)
    if not here:
        command = next(iter(first.commands(first.trial_command, last_of(pipeline_of(sweep)).tuned).values()))
        own = {"trialCommand": command, "trialCodeDirectory": first.trial_code_directory}
        here = LocalBlock.model_validate({"platform": "local", **own})
    lifted = {"max_trial_duration": None, "trial_reuse": "environment"}
    lifted |= {"max_experiment_duration": None} if is_new else {}
    stages = {name: block.model_copy(update=lifted) for name, block in sweep.stages.items()}
    here = here.model_copy(update={"trial_concurrency": 1})  # also if steering has raised the sweep's
    changes = {"training_service": here, "trial_concurrency": 1, "stages": stages, "shared_storage": None}
    return sweep.model_copy(update=lifted | changes)


class DebuggedRun(Run):
    """A real run as one dispatcher sees it. It still holds its contest, and goes into the history."""

    is_debugged = True

    def __init__(self, run: Run) -> None:
        sweep = for_debugging(run.sweep, is_new=False).model_dump(mode="json")
        super().__init__(run.storage, replace(run.plan, sweep=sweep))
