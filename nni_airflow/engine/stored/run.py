"""A run: its folder and its plan. That is enough to read its results, and it reaches no platform."""

import copy
import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from nni_airflow.config.items import items_of, key_of
from nni_airflow.config.pipeline import CHAMPION, contest_rounds, contest_stage, last_of, pipeline_of
from nni_airflow.config.source import Source
from nni_airflow.config.sweep import STAGE, Sweep
from nni_airflow.engine.stored.addresses import folder_name
from nni_airflow.engine.stored.history import READERS, History, history_in
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.owners import Owner
from nni_airflow.engine.stored.ownership import OWNER, maker_of, ownership_in
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.state import RecordedEnvironment, State
from nni_airflow.engine.stored.trial import Attempt, Trial, search_key
from nni_airflow.errors import InputError, SweepError
from nni_airflow.runner.codec import to_line
from nni_airflow.transport import open_storage
from nni_airflow.transport.storage import Folder, Storage

FIRST_WAIT = "waiting.txt"
"""Why the first environment is queued, for the time before a dispatcher can record that."""
PAST, PAST_OF_ITEMS = "past.json", "past"
PRUNED = "pruned"


@dataclass(frozen=True)
class Provisioned:
    """The provision task's note of an environment that it starts, for the dispatcher to adopt."""

    environment: str
    error: str | None = None
    at: float = field(default_factory=time.time)
    is_left_to_dispatch: bool = False
    """Whether it has not been started, because it would have ended with the provision task."""


class Run:
    is_debugged = False
    """Whether this process runs its trials on a terminal here, whatever its stored plan says."""

    def __init__(self, storage: Storage, plan: Plan, sweep_file: str | None = None) -> None:
        """`sweep_file` is where this process has the plan's `source`."""
        self.storage = storage
        self.plan = plan
        self.source = Source(sweep_file or plan.source, plan.source_folder or os.path.dirname(plan.source))
        self.sweep = Sweep.model_validate(plan.sweep).with_default_tuner(plan.default_tuner)
        self.pipeline = pipeline_of(self.sweep)
        self.last = last_of(self.pipeline)
        has_contest = self.sweep.champion and not plan.is_debug
        self.stages = self.pipeline | ({CHAMPION: contest_stage(self.last)} if has_contest else {})
        """The pipeline's stages, and the champion's contest if there is one."""
        self.items = {key_of(item): item for item in items_of(self.sweep.for_each)}
        """By key, the inputs of each item of `forEach`."""
        self.item = ""
        """The key of the one item that `for_item` has narrowed it to."""
        self.searches = {
            search_key(name, item): stage for item in self.items or [""] for name, stage in self.stages.items()
        }
        """By key, the stage of each search. Each comes after those that it builds on."""
        self.experiment, _, self.folder = storage.address().rpartition("/")

    @classmethod
    def open(cls, address: str, sweep_file: str | None = None) -> Self:
        storage = open_storage(address)
        if not (plan := Plan.read(storage)):
            raise SweepError(
                f"There is no run at {address}, as this machine sees it. A run's folder is ROOT/EXPERIMENT/RUN_ID. "
                "Airflow's workers and triggerer must all see the results root: set [nni] root, or "
                "experimentWorkingDirectory, to storage that they share."
            )
        return cls(storage, plan, sweep_file)

    @property
    def address(self) -> str:
        return self.storage.address()

    @property
    def has_all_items(self) -> bool:
        """Whether it has items, and has not been narrowed to one."""
        return bool(self.items) and not self.item

    def for_item(self, item: str) -> Self:
        """The same run, with only that item's searches and with that item's history. An empty key changes nothing."""
        if item in ("", self.item):
            return self
        narrowed = copy.copy(self)
        narrowed.item, narrowed.searches = item, {search_key(name, item): stage for name, stage in self.stages.items()}
        return narrowed

    def each_item(self) -> list[Self]:
        """Narrowed to each of its items in turn. A run without items counts as its own only one."""
        return [self.for_item(item) for item in self.items] if self.has_all_items else [self]

    def search_of(self, stage: str) -> str:
        """The key of that stage's search. With items, it must have been narrowed to one."""
        if self.has_all_items:
            raise InputError(
                f"{self.address} has a search for each item. Name one, as in --item {next(iter(self.items))}."
            )
        return search_key(stage, self.item)

    @property
    def history(self) -> History:
        return self._history_of_sweep.of_item(self.item)

    @cached_property
    def _history_of_sweep(self) -> History:
        return history_in(self.experiment)

    @cached_property
    def maker(self) -> Owner:
        return maker_of(self.storage, self.plan)

    @property
    def owns_history(self) -> bool:
        """Whether it may write there. This is read anew each time, since a history can be handed over in mid-run."""
        if self.sweep.read_only_history:
            return False
        ownership = ownership_in(self.experiment)
        return not ownership or self.maker.is_now(ownership.owner)

    @property
    def own_history(self) -> History:
        """Where it is recorded. The runs of a reader are listed apart, so that its `keepRuns` concerns only them."""
        if self.owns_history:
            return self.history
        return History(open_storage(f"{self.experiment}/{READERS}/{folder_name(self.maker.label)}")).of_item(self.item)

    def restore_snapshots(self) -> None:
        """A pruned run needs its code again if its tasks are cleared."""
        for archive in self.plan.archives if self.is_pruned else ():
            for history in (self.own_history, self.history):
                history.restore_snapshot(self.storage, archive)

    @cached_property
    def is_pruned(self) -> bool:
        return self.storage.read(PRUNED) is not None

    def is_in_place(self, where: Attempt | RecordedEnvironment) -> bool:
        """Whether trials write straight into the run's folder there, so that nothing needs fetching."""
        if where.is_in_place is not None:
            return where.is_in_place
        # In format 1 that was so for the local platform, whose services are named after it, unless a host is too.
        machines = (machine for block in self.sweep.services for machine in block.machines)
        hosts = {getattr(machine, key, None) for machine in machines for key in ("conn_id", "host")}
        is_local = where.service.partition("_")[0] == "local" and where.service not in hosts
        return is_local and isinstance(self.storage, Folder)

    @cached_property
    def dag_run(self) -> tuple[str | None, str | None]:
        """The ids of the DAG and of the DAG run that it belongs to, if Airflow made it."""
        owner = (self.storage.read(OWNER) or b"").decode().split(" ", 3)
        return (owner[0], owner[3]) if len(owner) == 4 else (None, None)

    def has_log_of(self, trial: Trial) -> bool:
        """Whether it has ended, and all that it printed is here."""
        attempt = trial.attempt
        return bool(trial.result and (not attempt or trial.collected or self.is_in_place(attempt)))

    def holds_output_of(self, trial: Trial) -> bool:
        if not trial.attempt or self.is_pruned:
            return False
        return self.is_in_place(trial.attempt) or bool(trial.collected and trial.collected.with_output)

    def contest_size_after(self, stage: str) -> int:
        """The most trials that the contest has, if it repeats that stage."""
        if CHAMPION not in self.stages or stage != self.last.name:
            return 0
        defenders = 2 if self.last.parents else 1
        return int(self.sweep.champion.candidates + defenders) * contest_rounds(self.last.sweep)

    def may_enter_a_champion(self, trial: Trial) -> bool:
        """Whether its output may become part of a version: as a repeat of the contest, or as an ancestor of one."""
        return CHAMPION in self.stages and trial.stage != self.last.name

    def code_version(self, stage: str) -> str:
        return self.plan.stages[self.last.name if stage == CHAMPION else stage]

    def resource_version(self, name: str) -> object:
        return self.plan.resources.get(name) or self.sweep.resources.get(name)

    def job_id(self, trial: Trial) -> str:
        """What NNI calls a trial's id."""
        return "_".join(
            [self.plan.experiment_id, *([trial.search] if trial.search != STAGE else []), str(trial.number)]
        )

    @property
    def past_file(self) -> str:
        """Holds the history entries that a warm start learns from."""
        return f"{PAST_OF_ITEMS}/{self.item}.json" if self.item else PAST

    def read_past(self) -> list[dict[str, Any]]:
        return list(json.loads(self.storage.read(self.past_file) or "[]"))

    def read_state(self) -> State:
        return Journal(self.storage).refresh()

    def provisioned(self, service: str) -> Provisioned | None:
        return self._read_provisioned(f"{folder_name(service)}.json")

    def write_provisioned(self, service: str, provisioned: Provisioned) -> None:
        self.storage.write(f"provisioned/{folder_name(service)}.json", to_line(vars(provisioned)))

    def unadopted(self, state: State, services: Iterable[str]) -> dict[str, Provisioned]:
        """For each of those services, what provision has started on it and the journal has not heard of."""
        found = {service: self.provisioned(service) for service in services}
        return {service: one for service, one in found.items() if one and not state.knows(one.environment)}

    def forget_provisioned_except(self, services: Iterable[str]) -> None:
        """An environment on a service that the plan has lost cannot be adopted, and ends with its lease."""
        for name in set(self.storage.names("provisioned")) - {f"{folder_name(service)}.json" for service in services}:
            self.storage.remove(f"provisioned/{name}")

    def is_over(self, state: State) -> bool:
        """A concluded run that has been provisioned again was cleared, and is about to go on."""
        if state.status == "RUNNING":
            return False
        provisioned = filter(None, map(self._read_provisioned, self.storage.names("provisioned")))
        return all(state.knows(one.environment) for one in provisioned)

    def _read_provisioned(self, name: str) -> Provisioned | None:
        data = self.storage.read(f"provisioned/{name}")
        return Provisioned(**json.loads(data)) if data else None
