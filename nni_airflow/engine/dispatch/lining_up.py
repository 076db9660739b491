"""When a commit is a large part of a trial, the next ones wait at the runner, so that many share one commit.

That is done only where it changes neither what is suggested nor where it runs.
"""

from collections.abc import Collection

from nni_airflow.engine.dispatch.placement import Room
from nni_airflow.engine.fleet.member import Member
from nni_airflow.engine.stages.lanes import Lane
from nni_airflow.engine.stored.trial import Trial

_BRIEF_SECONDS, _TRIALS_TO_JUDGE_BY = 0.25, 20
_ORDERS_PER_SLOT = 5


def room_in_line(members: Collection[Member], lane: Lane, concurrency: int) -> Room | None:
    """Behind the trials that fill the sweep's slots."""
    sweep, progress = lane.stage.sweep, lane.progress
    if sweep.trial_reuse == "environment" or len(members) != 1:
        return None
    (member,) = members
    is_independent = sweep.algorithm.is_blind and not (lane.run.sweep.stages or sweep.assessor)
    if not is_independent or sweep.max_experiment_duration or not member.takes_orders or len(member.service.nodes) > 1:
        return None
    cards, latest = member.service.cards_for(lane.stage), progress.finished[-_TRIALS_TO_JUDGE_BY:]
    if cards or not concurrency <= len(progress.running) < concurrency * _ORDERS_PER_SLOT:
        return None
    if len(latest) < _TRIALS_TO_JUDGE_BY or not all(map(_was_brief, latest)):
        return None
    if any(trial.attempts > 1 for trial in progress.running.values()):  # it may be what ended the last environment
        return None
    return Room(member, None if cards is None else [])


def _was_brief(trial: Trial) -> bool:
    if trial.state != "SUCCEEDED" or not trial.result or trial.current.started is None:
        return False
    # A process that goes from trial to trial by itself would never make way for the line.
    return not trial.current.phase and trial.result.at - trial.current.started < _BRIEF_SECONDS
