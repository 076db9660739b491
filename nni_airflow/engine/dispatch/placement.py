"""Gives trials to environments and GPUs: to the least busy first, so that it spreads before it packs."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.searches import Searches
from nni_airflow.engine.environments.environment import Environment
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.runner.messages import Gpu

_BRIEF_SECONDS, _TRIALS_TO_JUDGE_BY = 0.25, 20
_QUEUED_PER_SLOT = 5


@dataclass(frozen=True)
class Slot:
    environment: Environment
    gpus: list[int] | None


class Placement:
    """Finds a slot for each waiting search, asks that for a trial, and records the assignment."""

    def __init__(self, active: ActiveRun, searches: Searches) -> None:
        self._active, self._run, self._state, self._searches = active, active.run, active.state, searches
        self._latest: deque[Trial] = deque(maxlen=_TRIALS_TO_JUDGE_BY)
        """Those that have finished last."""
        active.journal.subscribe(self._notice)

    def fill_slots(self) -> bool:
        """Assigns trials until no slot is free. A tuner is asked only then, so that it knows as many results as it can.

        Returns whether it has stopped because a tuner had nothing, which may be the end of that search.
        """
        while True:
            candidates = self._active.pool.candidates()
            slots = ((search, self.find_slot(candidates, search)) for search in self._searches.waiting_for_a_slot())
            search, slot = next(((search, slot) for search, slot in slots if slot), None) or self._send_ahead()
            if not search or not slot:
                return False
            if not search.progress.waiting and not self._searches.suggest(search):
                return True
            trial = next(iter(search.progress.waiting.values()))
            slot = (trial.upstream and self.find_slot(candidates, search)) or slot  # near its files, if it can be
            place = search.progress.folder(search.key)
            job, folder = f"{place}-{trial.name}-{trial.attempts}", f"trials/{place}/{trial.name}"
            code = self._run.code_version(trial.stage)
            self._active.journal.record(
                r.Assigned(search.key, trial.number, slot.environment.id, job, slot.gpus, folder, 0, code)
            )

    def find_slot(self, environments: Iterable[Environment], search: Search) -> Slot | None:
        """For the search's next trial, which may be one that is yet to be suggested."""
        trial = _next_of(search)
        homes = {ancestor.current.service for ancestor in trial.upstream.values()} if trial else ()
        best: tuple[tuple[int, int, bool], Slot] | None = None
        for environment in environments:
            if not environment.has_free_slot:
                continue
            needed = environment.service.gpus_for(search.stage)
            gpus = [gpu for gpu in environment.gpus if needed and not self._obstacle(environment, gpu, search)]
            if len(gpus) < (needed or 0):
                continue
            sharing = {gpu.index: len(self._state.trials_on_gpu(environment.service.name, gpu.index)) for gpu in gpus}
            gpus = sorted(gpus, key=lambda gpu: (sharing[gpu.index], bool(gpu.foreign)))[:needed]
            load = (
                sum(sharing[gpu.index] for gpu in gpus),
                len(environment.recorded.jobs),
                environment.service.name not in homes,
            )
            if not best or load < best[0]:
                best = load, Slot(environment, None if needed is None else sorted(gpu.index for gpu in gpus))
        return best[1] if best else None

    def why_no_slot(self, environments: Iterable[Environment], search: Search) -> Iterator[str]:
        for environment in environments:
            name = environment.service.name
            if environment.health.is_cut_off:
                yield f"{name} is out of reach"
            elif not environment.is_ready and not environment.is_retired and environment.status:
                yield f"{name} is {environment.status.reason}"
            elif environment.has_free_slot and (needed := environment.service.gpus_for(search.stage)):
                if len(environment.gpus) < needed:
                    yield f"{name} has {len(environment.gpus)} working GPUs, and a trial needs {needed}"
                obstacles = ((gpu, self._obstacle(environment, gpu, search)) for gpu in environment.gpus)
                yield from (f"GPU {gpu.index} of {name} {text}" for gpu, text in obstacles if text)

    def _send_ahead(self) -> tuple[Search | None, Slot | None]:
        search = next((one for one in self._searches.in_line() if one.stage.name == self._run.last.name), None)
        if not search or any(trial.attempts for trial in search.progress.waiting.values()):
            return None, None
        environments = self._active.pool.environments.values()
        return search, _slot_in_queue(environments, search, self._searches.concurrency, self._latest)

    def _notice(self, record: r.Record) -> None:
        if isinstance(record, r.Finished):
            self._latest.append(self._state.searches[record.search].trials[record.number])

    def _obstacle(self, environment: Environment, gpu: Gpu, search: Search) -> str | None:
        settings, memory = environment.service.machine, search.stage.sweep.trial_gpu_memory
        assert settings
        trials_on_gpu = self._state.trials_on_gpu(environment.service.name, gpu.index)
        if gpu.locked:
            return "is held by another sweep"
        # With trials on the GPU, the list is no guide: in a container, their pids look foreign too.
        if gpu.foreign and not trials_on_gpu and not settings.use_active_gpu:
            return f"is used by {', '.join(gpu.foreign[:3])} (set useActiveGpu: true to share it)"
        claims = [self._run.stages[other.stage].sweep.trial_gpu_memory or 0 for other in trials_on_gpu]
        is_exclusive = any(other and other.reruns["memory"] for other in (_next_of(search), *trials_on_gpu))
        limit = 1 if is_exclusive else settings.max_trial_number_per_gpu or (math.inf if memory and all(claims) else 1)
        if len(trials_on_gpu) >= limit:
            return "is full with this sweep's trials"
        if memory and gpu.memory_free is not None:
            # A trial that has only just started has not taken its memory yet.
            promised = (gpu.memory_free_when_idle or gpu.memory_free) - sum(claims)
            if min(gpu.memory_free, promised) < memory:
                return f"lacks the {memory:g} MB of free memory that trialGpuMemory asks for"
        elif memory and len(trials_on_gpu) >= (settings.max_trial_number_per_gpu or 1):
            return "does not report its memory, so it is not shared"
        return None


def _next_of(search: Search) -> Trial | None:
    return next(iter(search.progress.waiting.values()), None)


def _slot_in_queue(
    environments: Collection[Environment], search: Search, concurrency: int, latest: Collection[Trial]
) -> Slot | None:
    """When a commit is a large part of a trial, the next trials wait at the runner, so that many share one commit.

    That is done only where it changes neither what is suggested nor where it runs.
    """
    sweep = search.stage.sweep
    if sweep.trial_reuse == "environment" or len(environments) != 1:
        return None
    (environment,) = environments
    is_independent = sweep.algorithm.ignores_results and not (
        search.run.sweep.stages or sweep.assessor or sweep.is_declared
    )
    if (
        not is_independent
        or sweep.max_experiment_duration
        or sweep.stop
        or sweep.max_trials_per_minute
        or sweep.trial_retry_delay
        or not environment.takes_trials
        or len(environment.service.nodes) > 1
    ):
        return None
    gpus, running = environment.service.gpus_for(search.stage), environment.recorded.jobs
    if gpus or not concurrency <= len(running) < concurrency * _QUEUED_PER_SLOT:
        return None
    if len(latest) < _TRIALS_TO_JUDGE_BY or not all(map(_was_brief, latest)):
        return None
    if any(trial.attempts > 1 for trial in running.values()):  # it may be what ended the last environment
        return None
    return Slot(environment, None if gpus is None else [])


def _was_brief(trial: Trial) -> bool:
    if trial.state != "SUCCEEDED" or not trial.result or trial.current.started is None:
        return False
    # A process that goes from trial to trial by itself would never make way for the queue.
    return not trial.current.phase and trial.result.at - trial.current.started < _BRIEF_SECONDS
