"""The services that a run's environments come from, with their connections."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from nni_airflow.engine.stored.run import Run
from nni_airflow.platforms.base import EnvironmentService, ServiceContext, make_services
from nni_airflow.platforms.local.config import LocalBlock

_DEBUGGING = "local_debug"
"""The service that `--debug` uses in a run that exists. No stored plan has it."""


class Services(Mapping[str, EnvironmentService]):
    """By name: one for each machine or cluster of the plan. Making them contacts nothing."""

    def __init__(self, run: Run) -> None:
        self._run, sweep, plan = run, run.sweep, run.plan
        rest = run.storage, run.source, list(run.pipeline.values()), plan.is_debug or run.is_debugged
        contexts = [
            ServiceContext(sweep, block, plan.experiment_id, plan.code[sweep.code_on(block)], *rest)
            for block in sweep.services
        ]
        self.by_name = _for_debugging(contexts[0]) if run.is_debugged else make_services(contexts)

    def __getitem__(self, name: str) -> EnvironmentService:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)

    @property
    def checkpoints(self) -> str | None:
        """A folder that every trial sees under one name, if there is one."""
        if shared := self._run.sweep.shared_storage:
            return f"{shared.remote_mount_point}/nni/{self._run.plan.experiment_id}-checkpoints"
        folders = {service.checkpoints for service in self.values()}
        return folders.pop() if len(folders) == 1 else None

    def of_open_environment(self, name: str) -> EnvironmentService:
        """Also the service that a killed `--debug` has left an environment on, so that this can be stopped."""
        if name in self or name != _DEBUGGING:
            return self[name]
        block = LocalBlock.model_validate({"platform": "local"})
        return _for_debugging(replace(next(iter(self.values())).context, block=block))[name]

    def disconnect(self) -> None:
        for service in self.values():
            service.disconnect()


def _for_debugging(context: ServiceContext) -> dict[str, EnvironmentService]:
    (service,) = make_services([context]).values()
    service.name = _DEBUGGING
    return {_DEBUGGING: service}
