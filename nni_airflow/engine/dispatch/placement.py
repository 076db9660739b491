"""Chooses the environment and the GPUs for a trial: the least busy first, so it spreads before it packs."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from nni_airflow.engine.environments.environment import Member
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import Card

_BRIEF_SECONDS, _TRIALS_TO_JUDGE_BY = 0.25, 20
_QUEUED_PER_SLOT = 5


@dataclass(frozen=True)
class Slot:
    member: Member
    gpus: list[int] | None


class Placement:
    """Each question is about a lane's next trial, which may be one that is yet to be suggested."""

    def __init__(self, run: Run, state: State) -> None:
        self._run, self._state = run, state

    def find_room(self, members: Iterable[Member], lane: Search) -> Slot | None:
        trial = _next_of(lane)
        homes = {ancestor.current.service for ancestor in trial.upstream.values()} if trial else ()
        best: tuple[tuple[int, int, bool], Slot] | None = None
        for member in members:
            if not member.has_free_slot:
                continue
            needed = member.service.cards_for(lane.stage)
            cards = [card for card in member.cards if needed and not self._obstacle(member, card, lane)]
            if len(cards) < (needed or 0):
                continue
            sharing = {card.index: len(self._state.trials_on_gpu(member.service.name, card.index)) for card in cards}
            cards = sorted(cards, key=lambda card: (sharing[card.index], bool(card.foreign)))[:needed]
            load = (
                sum(sharing[card.index] for card in cards),
                len(member.recorded.jobs),
                member.service.name not in homes,
            )
            if not best or load < best[0]:
                best = load, Slot(member, None if needed is None else sorted(card.index for card in cards))
        return best[1] if best else None

    def why_no_room(self, members: Iterable[Member], lane: Search) -> Iterator[str]:
        for member in members:
            name = member.service.name
            if member.health.is_cut_off:
                yield f"{name} is out of reach"
            elif not member.is_ready and not member.is_retired and member.status:
                yield f"{name} is {member.status.reason}"
            elif member.has_free_slot and (needed := member.service.cards_for(lane.stage)):
                if len(member.cards) < needed:
                    yield f"{name} has {len(member.cards)} working GPUs, and a trial needs {needed}"
                obstacles = ((card, self._obstacle(member, card, lane)) for card in member.cards)
                yield from (f"GPU {card.index} of {name} {text}" for card, text in obstacles if text)

    def _obstacle(self, member: Member, card: Card, lane: Search) -> str | None:
        settings, memory = member.service.machine, lane.stage.sweep.trial_gpu_memory
        assert settings
        trials_on_gpu = self._state.trials_on_gpu(member.service.name, card.index)
        if card.locked:
            return "is held by another sweep"
        # With trials on the card, the list is no guide: in a container, their pids look foreign too.
        if card.foreign and not trials_on_gpu and not settings.use_active_gpu:
            return f"is used by {', '.join(card.foreign[:3])} (set useActiveGpu: true to share it)"
        claims = [self._run.stages[tenant.stage].sweep.trial_gpu_memory or 0 for tenant in trials_on_gpu]
        is_exclusive = any(other and other.reruns["memory"] for other in (_next_of(lane), *trials_on_gpu))
        limit = 1 if is_exclusive else settings.max_trial_number_per_gpu or (math.inf if memory and all(claims) else 1)
        if len(trials_on_gpu) >= limit:
            return "is full with this sweep's trials"
        if memory and card.memory_free is not None:
            # A trial that has only just started has not taken its memory yet.
            promised = (card.memory_free_when_idle or card.memory_free) - sum(claims)
            if min(card.memory_free, promised) < memory:
                return f"lacks the {memory:g} MB of free memory that trialGpuMemory asks for"
        elif memory and len(trials_on_gpu) >= (settings.max_trial_number_per_gpu or 1):
            return "does not report its memory, so it is not shared"
        return None


def _next_of(lane: Search) -> Trial | None:
    return next(iter(lane.progress.waiting.values()), None)


def room_in_line(members: Collection[Member], lane: Search, concurrency: int) -> Slot | None:
    """Behind the trials that fill the sweep's slots."""
    sweep, progress = lane.stage.sweep, lane.progress
    if sweep.trial_reuse == "environment" or len(members) != 1:
        return None
    (member,) = members
    is_independent = sweep.algorithm.is_blind and not (lane.run.sweep.stages or sweep.assessor)
    if (
        not is_independent
        or sweep.max_experiment_duration
        or not member.takes_commands
        or len(member.service.nodes) > 1
    ):
        return None
    cards, latest = member.service.cards_for(lane.stage), progress.finished[-_TRIALS_TO_JUDGE_BY:]
    if cards or not concurrency <= len(progress.running) < concurrency * _QUEUED_PER_SLOT:
        return None
    if len(latest) < _TRIALS_TO_JUDGE_BY or not all(map(_was_brief, latest)):
        return None
    if any(trial.attempts > 1 for trial in progress.running.values()):  # it may be what ended the last environment
        return None
    return Slot(member, None if cards is None else [])


def _was_brief(trial: Trial) -> bool:
    if trial.state != "SUCCEEDED" or not trial.result or trial.current.started is None:
        return False
    # A process that goes from trial to trial by itself would never make way for the line.
    return not trial.current.phase and trial.result.at - trial.current.started < _BRIEF_SECONDS
