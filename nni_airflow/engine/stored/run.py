"""A run: its folder, with the stages and the services that its plan gives it."""

import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from nni_airflow.config.pipeline import CHAMPION, contest_stage, last_of, pipeline_of
from nni_airflow.config.sweep import STAGE, Sweep
from nni_airflow.engine.stored.addresses import folder_name
from nni_airflow.engine.stored.format import Json
from nni_airflow.engine.stored.history import READERS, History, history_in
from nni_airflow.engine.stored.journal import Journal
from nni_airflow.engine.stored.owners import Owner
from nni_airflow.engine.stored.ownership import OWNER, maker_of, ownership_in
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.state import State
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import EnvironmentService, ServiceContext
from nni_airflow.platforms.catalogue import make_services
from nni_airflow.runner.codec import to_line
from nni_airflow.transport.storage import Folder, Storage, open_storage

PAST = "past.json"
PRUNED = "pruned"


@dataclass(frozen=True)
class Provisioned:
    """Provision's note of an environment that it starts, for the dispatcher to adopt."""

    environment: str
    error: str | None = None
    at: float = field(default_factory=time.time)


class Run:
    def __init__(self, storage: Storage, plan: Plan) -> None:
        self.storage = storage
        self.plan = plan
        self.sweep = Sweep.model_validate(plan.sweep)
        self.pipeline = pipeline_of(self.sweep)
        self.last = last_of(self.pipeline)
        has_contest = self.sweep.champion and not plan.is_debug
        self.stages = self.pipeline | ({CHAMPION: contest_stage(self.last)} if has_contest else {})
        """All that have trials."""
        self.experiment, _, self.folder = storage.address().rpartition("/")

    @classmethod
    def open(cls, address: str) -> Self:
        storage = open_storage(address)
        if not (plan := Plan.read(storage)):
            raise SweepError(
                f"There is no run at {address}, as this machine sees it. A run's folder is ROOT/EXPERIMENT/RUN_ID. "
                "Airflow's workers and triggerer must all see the results root: set [nni] root, or "
                "experimentWorkingDirectory, to storage that they share."
            )
        return cls(storage, plan)

    @property
    def address(self) -> str:
        return self.storage.address()

    @cached_property
    def history(self) -> History:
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
        return History(open_storage(f"{self.experiment}/{READERS}/{folder_name(self.maker.label)}"))

    def restore_snapshots(self) -> None:
        """A pruned run needs its code again if its tasks are cleared."""
        for archive in self.plan.archives if self.is_pruned else ():
            for history in (self.own_history, self.history):
                history.restore_snapshot(self.storage, archive)

    @cached_property
    def is_pruned(self) -> bool:
        return self.storage.read(PRUNED) is not None

    @cached_property
    def services(self) -> dict[str, EnvironmentService]:
        sweep, plan = self.sweep, self.plan
        rest = self.storage, plan.source, list(self.pipeline.values()), plan.is_debug
        return make_services(
            ServiceContext(sweep, block, plan.experiment_id, plan.code[sweep.code_on(block)], *rest)
            for block in sweep.services
        )

    def is_in_place(self, service: str) -> bool:
        """Whether that service's trials write straight into the run's folder."""
        if service not in self.services:  # the run has been resumed on others
            return service.partition("_")[0] == "local" and isinstance(self.storage, Folder)
        return self.services[service].site is self.storage

    @cached_property
    def dag_run(self) -> tuple[str | None, str | None]:
        """The ids of the DAG and of the DAG run that it belongs to, if Airflow made it."""
        owner = (self.storage.read(OWNER) or b"").decode().split(" ", 3)
        return (owner[0], owner[3]) if len(owner) == 4 else (None, None)

    def has_log_of(self, trial: Trial) -> bool:
        """Whether it has ended, and all that it printed is here."""
        attempt = trial.attempt
        return bool(trial.result and (not attempt or trial.collected or self.is_in_place(attempt.service)))

    def holds_output_of(self, trial: Trial) -> bool:
        if not trial.attempt or self.is_pruned:
            return False
        return self.is_in_place(trial.attempt.service) or bool(trial.collected and trial.collected.with_output)

    def may_enter_a_champion(self, trial: Trial) -> bool:
        """Whether its output may become part of a version: as a repeat of the contest, or as an ancestor of one."""
        return CHAMPION in self.stages and trial.stage != self.last.name

    def snapshot_on(self, service: str) -> Json:
        """The code that a new environment of that service gets."""
        code = self.services[service].assignment.code
        return {"archive": code.archive, "commit": code.commit, "hasUncommittedChanges": code.has_uncommitted_changes}

    def code_version(self, stage: str) -> str:
        return self.plan.stages[self.last.name if stage == CHAMPION else stage]

    def resource_version(self, name: str) -> object:
        return self.plan.resources.get(name) or self.sweep.resources.get(name)

    def job_id(self, trial: Trial) -> str:
        """What NNI calls a trial's id."""
        return "_".join([self.plan.experiment_id, *([trial.stage] if trial.stage != STAGE else []), str(trial.number)])

    def read_past(self) -> list[dict[str, Any]]:
        return list(json.loads(self.storage.read(PAST) or "[]"))

    @property
    def checkpoints(self) -> str | None:
        """A folder that every trial sees under one name, if there is one."""
        if shared := self.sweep.shared_storage:
            return f"{shared.remote_mount_point}/nni/{self.plan.experiment_id}-checkpoints"
        folders = {service.checkpoints for service in self.services.values()}
        return folders.pop() if len(folders) == 1 else None

    def disconnect(self) -> None:
        for service in self.services.values():
            service.disconnect()

    def read_state(self) -> State:
        return Journal(self.storage).refresh()

    def ticket(self, service: str) -> Provisioned | None:
        data = self.storage.read(f"provisioned/{folder_name(service)}.json")
        return Provisioned(**json.loads(data)) if data else None

    def write_ticket(self, service: str, ticket: Provisioned) -> None:
        self.storage.write(f"provisioned/{folder_name(service)}.json", to_line(vars(ticket)))

    def unadopted(self, state: State) -> dict[str, Provisioned]:
        """By service, what provision has started and the journal has not heard of."""
        tickets = {service: self.ticket(service) for service in self.services}
        return {name: ticket for name, ticket in tickets.items() if ticket and not state.knows(ticket.environment)}

    def is_over(self, state: State) -> bool:
        """A concluded run that has been provisioned again was cleared, and is about to go on."""
        return state.status != "RUNNING" and not self.unadopted(state)
