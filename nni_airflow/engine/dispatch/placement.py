"""Chooses the environment and the GPUs for a trial: the least busy first, so it spreads before it packs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nni_airflow.engine.fleet.member import Member
from nni_airflow.engine.stages.lanes import Lane
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import Card


@dataclass(frozen=True)
class Room:
    member: Member
    gpus: list[int] | None


class Placement:
    """Each question is about a lane's next trial, which may be one that is yet to be suggested."""

    def __init__(self, run: Run, state: State) -> None:
        self._run, self._state = run, state

    def find_room(self, members: Iterable[Member], lane: Lane) -> Room | None:
        trial = _next_of(lane)
        homes = {ancestor.current.service for ancestor in trial.upstream.values()} if trial else ()
        best: tuple[tuple[int, int, bool], Room] | None = None
        for member in members:
            if not member.has_free_slot:
                continue
            needed = member.service.cards_for(lane.stage)
            cards = [card for card in member.cards if needed and not self._obstacle(member, card, lane)]
            if len(cards) < (needed or 0):
                continue
            sharing = {card.index: len(self._state.tenants(member.service.name, card.index)) for card in cards}
            cards = sorted(cards, key=lambda card: (sharing[card.index], bool(card.foreign)))[:needed]
            load = (
                sum(sharing[card.index] for card in cards),
                len(member.recorded.jobs),
                member.service.name not in homes,
            )
            if not best or load < best[0]:
                best = load, Room(member, None if needed is None else sorted(card.index for card in cards))
        return best[1] if best else None

    def why_no_room(self, members: Iterable[Member], lane: Lane) -> Iterator[str]:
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

    def _obstacle(self, member: Member, card: Card, lane: Lane) -> str | None:
        settings, memory = member.service.machine, lane.stage.sweep.trial_gpu_memory
        assert settings
        tenants = self._state.tenants(member.service.name, card.index)
        if card.locked:
            return "is held by another sweep"
        # With trials on the card, the list is no guide: in a container, their pids look foreign too.
        if card.foreign and not tenants and not settings.use_active_gpu:
            return f"is used by {', '.join(card.foreign[:3])} (set useActiveGpu: true to share it)"
        claims = [self._run.stages[tenant.stage].sweep.trial_gpu_memory or 0 for tenant in tenants]
        is_exclusive = any(other and other.reruns["memory"] for other in (_next_of(lane), *tenants))
        limit = 1 if is_exclusive else settings.max_trial_number_per_gpu or (math.inf if memory and all(claims) else 1)
        if len(tenants) >= limit:
            return "is full with this sweep's trials"
        if memory and card.memory_free is not None:
            # A trial that has only just started has not taken its memory yet.
            promised = (card.memory_free_when_idle or card.memory_free) - sum(claims)
            if min(card.memory_free, promised) < memory:
                return f"lacks the {memory:g} MB of free memory that trialGpuMemory asks for"
        elif memory and len(tenants) >= (settings.max_trial_number_per_gpu or 1):
            return "does not report its memory, so it is not shared"
        return None


def _next_of(lane: Lane) -> Trial | None:
    return next(iter(lane.progress.waiting.values()), None)
