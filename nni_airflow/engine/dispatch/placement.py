"""Gives trials to environments and GPUs: to the least busy first, so that it spreads before it packs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nni_airflow.config.pipeline import Stage
from nni_airflow.engine.dispatch.active_run import ActiveRun
from nni_airflow.engine.dispatch.searches import Searches
from nni_airflow.engine.dispatch.sending_ahead import SendingAhead
from nni_airflow.engine.environments.environment import Environment
from nni_airflow.engine.searches.search import Search
from nni_airflow.engine.stored import records as r
from nni_airflow.runner.messages import Gpu


@dataclass(frozen=True)
class Slot:
    environment: Environment
    gpus: list[int] | None
    is_in_queue: bool = False


class Placement:
    """Finds a slot for each waiting search, asks that for a trial, and records the assignment."""

    def __init__(self, active: ActiveRun, searches: Searches) -> None:
        self._active, self._run, self._state, self._searches = active, active.run, active.state, searches
        self._ahead = SendingAhead(active, searches)

    def fill_slots(self, deadline: float) -> bool:
        """Assigns trials until no slot is free. A tuner is asked only then, so that it knows as many results as it can.

        Returns whether it has stopped because a tuner had nothing by `deadline`, which may be the end of that search.
        """
        while True:
            candidates = self._active.pool.candidates()
            slots = ((search, self.find_slot(candidates, search)) for search in self._searches.waiting_for_a_slot())
            search, slot = next(((search, slot) for search, slot in slots if slot), None) or self._send_ahead()
            if not search or not slot:
                return False
            if not search.next_trial:
                self._searches.suggest(search, wait=deadline - self._active.clock.monotonic())
            if not (trial := search.next_trial):
                return True
            slot = (trial.upstream and self.find_slot(candidates, search)) or slot  # near its files, if it can be
            place = search.progress.folder(search.key)
            job, folder = f"{place}-{trial.name}-{trial.attempts}", f"trials/{place}/{trial.name}"
            code = self._run.code_version(trial.stage)
            self._active.journal.record(
                r.Assigned(
                    search.key, trial.number, slot.environment.id, job, slot.gpus, folder, 0, code, slot.is_in_queue
                )
            )

    def find_slot(self, environments: Iterable[Environment], search: Search) -> Slot | None:
        """For the search's next trial, which may be one that is yet to be suggested."""
        trial, seconds = search.next_trial, self._active.pool.durations.longest(search.stage.name)
        homes = {ancestor.current.service for ancestor in trial.upstream.values()} if trial else ()
        best: tuple[tuple[int, int, bool, bool], Slot] | None = None
        for environment in environments:
            if not environment.has_free_slot or not environment.has_time_for(seconds):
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
                environment.needs_a_successor(self._active.clock.time()),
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

    def why_it_never_fits(self, stage: Stage) -> str | None:
        """Only once every machine has told what it has. A single one checks that itself, as it starts."""
        pool, found = self._active.pool, []
        for name, monitor in pool.monitors.items() if len(pool.monitors) > 1 else ():
            needed, memory = monitor.service.gpus_for(stage), stage.sweep.trial_gpu_memory or 0
            own = (one for one in pool.environments.values() if one.service is monitor.service and one.is_ready)
            if not needed or not (environment := next(own, None)):
                return None
            if (count := sum((gpu.memory_total or math.inf) >= memory for gpu in environment.gpus)) >= needed:
                return None
            found.append(f"{name} has {count} of the {needed} GPUs{f' with {memory:g} MB' * bool(memory)}")
        fix = "Lower its trialGpuNumber or trialGpuMemory, or add a machine."
        return f"The stage {stage.name} fits on no machine: {'; '.join(found)}. {fix}" if found else None

    def _send_ahead(self) -> tuple[Search | None, Slot | None]:
        if not (found := self._ahead.next_in_queue()):
            return None, None
        search, environment = found
        return search, Slot(environment, None if environment.service.gpus_for(search.stage) is None else [], True)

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
        is_exclusive = any(other and other.reruns["memory"] for other in (search.next_trial, *trials_on_gpu))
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
