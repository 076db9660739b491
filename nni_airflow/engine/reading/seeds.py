"""Which repeat a trial is, and the seed that goes with it."""

from nni_airflow.algorithms.base import random_for
from nni_airflow.config.pipeline import CHAMPION
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial


def is_repeated(run: Run, stage: str) -> bool:
    """Whether `repeats` is given for it. A contest runs the last stage."""
    return bool((run.last if stage == CHAMPION else run.stages[stage]).sweep.repeats)


def repeat_of(run: Run, trial: Trial) -> int:
    """The rounds of a contest, whose seeds are consecutive, take the last stage's repeats in turn."""
    if trial.stage == CHAMPION:
        return int(trial.variant["seed"] % run.last.repeats)
    return trial.repeat


def seed_of(run: Run, trial: Trial) -> int:
    """It is the same for that repeat of every parameter set. A tuner's own seed makes it the same in every run too."""
    if trial.stage == CHAMPION:
        return int(trial.variant["seed"])
    tuner = run.stages[trial.stage].sweep.algorithm
    given = tuner.arguments.seed if tuner.is_built_in else None
    return random_for(run.plan.seed if given is None else given, "repeat").randrange(2**30) + trial.repeat
