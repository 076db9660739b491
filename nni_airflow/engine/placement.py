"""Chooses the environment and the GPUs for a trial: the least busy first, so it spreads before it packs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from nni_airflow.engine.member import Member
from nni_airflow.engine.state import State, Trial
from nni_airflow.runner.messages import Card


@dataclass(frozen=True)
class Room:
    member: Member
    gpus: list[int] | None


def find_room(state: State, members: Iterable[Member], trial: Trial | None) -> Room | None:
    """For `trial`, or for one that is yet to be suggested."""
    best: tuple[tuple[int, int], Room] | None = None
    for member in members:
        if not member.has_free_slot:
            continue
        needed = member.service.gpus_per_trial
        cards = [card for card in member.cards if not _obstacle(state, member, card, trial)]
        if len(cards) < (needed or 0):
            continue
        sharing = {card.index: len(state.tenants(member.service.name, card.index)) for card in cards}
        cards = sorted(cards, key=lambda card: (sharing[card.index], bool(card.foreign)))[:needed]
        load = sum(sharing[card.index] for card in cards), len(member.recorded.jobs)
        if not best or load < best[0]:
            best = load, Room(member, None if needed is None else sorted(card.index for card in cards))
    return best[1] if best else None


def why_no_room(state: State, members: Iterable[Member], trial: Trial | None) -> list[str]:
    reasons = []
    for member in members:
        if member.health.is_cut_off:
            reasons.append(f"{member.service.name} is out of reach")
        elif not member.is_ready and not member.is_retired and member.status:
            reasons.append(f"{member.service.name} is {member.status.reason}")
        elif member.has_free_slot and (needed := member.service.gpus_per_trial):
            if len(member.cards) < needed:
                reasons.append(
                    f"{member.service.name} has {len(member.cards)} working GPUs, and a trial needs {needed}"
                )
            obstacles = ((card, _obstacle(state, member, card, trial)) for card in member.cards)
            reasons += (f"GPU {card.index} of {member.service.name} {text}" for card, text in obstacles if text)
    return list(dict.fromkeys(reasons))


def _obstacle(state: State, member: Member, card: Card, trial: Trial | None) -> str | None:
    settings, memory = member.service.machine, member.service.assignment.sweep.trial_gpu_memory
    assert settings
    tenants = state.tenants(member.service.name, card.index)
    if card.locked:
        return "is held by another sweep"
    # With trials on the card, the list is no guide: in a container, their pids look foreign too.
    if card.foreign and not tenants and not settings.use_active_gpu:
        return f"is used by {', '.join(card.foreign[:3])} (set useActiveGpu: true to share it)"
    is_exclusive = any(other and other.reruns["memory"] for other in (trial, *tenants))
    limit = 1 if is_exclusive else settings.max_trial_number_per_gpu or (math.inf if memory else 1)
    if len(tenants) >= limit:
        return "is full with this sweep's trials"
    if memory and card.memory_free is not None:
        # A trial that has only just started has not taken its memory yet.
        promised = (card.memory_free_when_idle or card.memory_free) - len(tenants) * memory
        if min(card.memory_free, promised) < memory:
            return f"lacks the {memory:g} MB of free memory that trialGpuMemory asks for"
    elif memory and len(tenants) >= (settings.max_trial_number_per_gpu or 1):
        return "does not report its memory, so it is not shared"
    return None
