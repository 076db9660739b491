"""Environments on the machine where dispatch runs."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nni_airflow.errors import InputError
from nni_airflow.platforms.base import EnvironmentService, ServiceContext, StartError, Variables, folder_of
from nni_airflow.platforms.local.config import LocalBlock
from nni_airflow.runner.messages import CLAIM, OWNER_VARIABLE, RUNNER, RunnerState, Settings, Status
from nni_airflow.runner.preparation import trial_variables
from nni_airflow.runner.system import posix, shell
from nni_airflow.transport.channel import Channel, FileChannel
from nni_airflow.transport.storage import Folder, Storage

_NOT_INHERITED = ("AIRFLOW", "_AIRFLOW", "__AIRFLOW")
_SITE_ID = "site-id"


class LocalService(EnvironmentService):
    block: LocalBlock
    site: Storage
    is_tied_to_starter = True

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context, *context.block.machines)
        # A runner needs real files, which an object store cannot give it.
        self._scratch = Path(tempfile.gettempdir(), f"nni-airflow-{context.experiment_id}")
        self.site = context.results if isinstance(context.results, Folder) else Folder(self._scratch)
        self.checkpoints = self.site.address("checkpoints") if self.site is context.results else None

    def render(self, environment: str) -> Settings:
        return replace(
            super().render(environment),
            path_prefix=self._path_prefix(),
            origin=self.context.source.locate(self.context.sweep.code_on(self.block)),
            left_out=self.context.code.left_out,
            withheld=self.context.code.withheld,
        )

    def start(self, environment: str, variables: Variables) -> None:
        if self.read_status(environment):
            return
        self._make_site()
        if not self._claim(environment):
            return
        self.install(environment)
        terminal = [os.dup(0), os.dup(2)] if self.context.is_debug else []
        launch = subprocess.run(
            [sys.executable, "-I", "-S", self.site.address(f"{folder_of(environment)}/{RUNNER}")],
            input=json.dumps(vars(variables) | {"terminal": terminal}).encode(),
            pass_fds=terminal,
            env=_inherited_variables() | {OWNER_VARIABLE: environment},
            cwd="/",
            capture_output=True,
            start_new_session=True,  # Airflow signals a task's whole process group
        )
        for descriptor in terminal:
            os.close(descriptor)
        if launch.returncode < 0:
            self.record_killed_start(environment, f"its runner was killed by signal {-launch.returncode} as it started")
        elif launch.returncode:
            raise StartError(f"its runner did not start: {launch.stderr.decode(errors='replace')[-1000:]}")

    def status(self, environments: Sequence[str]) -> dict[str, Status]:
        statuses = {}
        for environment in environments:
            status = self.read_status(environment)
            if status and not status.has_ended and self.accepts_trials(status) and not self._lives(environment):
                status = self.read_status(environment)  # it may have ended in order just now
                status = status if status and status.has_ended else Status(RunnerState.LOST, "its runner is gone")
            if not status and self._is_claimed_elsewhere(environment):
                status = Status(RunnerState.STOPPED, "it was started on another machine, or its files are gone")
            if status:
                statuses[environment] = status
        return statuses

    def stop(self, environment: str) -> None:
        self._make_site()
        self.forbid_start(environment)
        self.ask_to_stop(environment)
        posix.kill_owned(environment)

    def clear(self) -> None:
        Folder(self._scratch).remove("")

    def check(self) -> None:
        sweep = self.context.sweep
        # What set-up installs, or a secret PATH holds, cannot be known yet. The runner checks again.
        is_knowable = not (sweep.setup_command or sweep.requirements or sweep.python) and "PATH" not in sweep.env
        folder = Path(sweep.code_on(self.block)) if is_knowable else None
        variables = trial_variables(_inherited_variables(), {}, self._path_prefix())
        for stage in self.context.stages:
            try:
                shell.check(self.commands_for(stage)[""][0], folder, variables)
            except shell.CommandError as error:
                raise InputError(f"{f'stages.{stage.name}: ' * bool(sweep.stages)}trialCommand: {error}") from None

    def connect(self, environment: str, status: Status, epoch: int, offset: int, wake: Callable[[], None]) -> Channel:
        if status.port:
            return super().connect(environment, status, epoch, offset, wake)
        return FileChannel(self.site, folder_of(environment), status, epoch, offset, wake)

    def accepts_trials(self, status: Status) -> bool:
        """Under Celery or the Kubernetes executor, provision may have run on another machine."""
        return status.host == socket.gethostname()

    def _make_site(self) -> None:
        if self.site is not self.context.results:
            self._scratch.mkdir(mode=0o700, exist_ok=True)

    def _claim(self, environment: str) -> bool:
        """Each machine has its own scratch folder, so the results say in which one an id has its only runner."""
        if self.site is not self.context.results:
            with suppress(FileExistsError):
                self.site.create(_SITE_ID, secrets.token_hex(8).encode())
            with suppress(FileExistsError):
                self.context.results.create(f"{folder_of(environment)}/{_SITE_ID}", self.site.read(_SITE_ID) or b"")
        return not self._is_claimed_elsewhere(environment)

    def _is_claimed_elsewhere(self, environment: str) -> bool:
        if self.site is self.context.results:
            return False
        return self.context.results.read(f"{folder_of(environment)}/{_SITE_ID}") not in (None, self.site.read(_SITE_ID))

    def _path_prefix(self) -> str | None:
        """`python` is Airflow's own even when its virtual environment was never activated."""
        ours = os.path.dirname(sys.executable)
        is_settled = ours in os.get_exec_path() or "PATH" in self.context.sweep.env
        return self.block.python_path or (None if is_settled else ours)

    def _lives(self, environment: str) -> bool:
        with open(self.site.address(f"{folder_of(environment)}/{CLAIM}"), "rb") as claim:
            return not posix.try_lock(claim.fileno(), shared=True)


def _inherited_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
