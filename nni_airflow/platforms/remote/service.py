"""Environments on machines reached over SSH, Linux or Windows. A machine needs only sshd and Python."""

import os
import re
import shlex
import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

from nni_airflow.config.training_service import SharedStorage
from nni_airflow.errors import InputError
from nni_airflow.platforms.base import EnvironmentService, ServiceContext, StartError, Variables, folder_of
from nni_airflow.platforms.remote.config import Machine, RemoteBlock
from nni_airflow.platforms.remote.host import SshHost
from nni_airflow.platforms.remote.host_python import HostPython
from nni_airflow.runner.messages import OWNER_VARIABLE, RUNNER, Settings, Status
from nni_airflow.transport.storage import Folder, Storage

_SILENT_ENDS = ("it gave no reason", "")  # as the function `launch` reports them, on Linux and on Windows


class RemoteService(EnvironmentService):
    site: Storage

    def __init__(self, context: ServiceContext, machine: Machine, position: int) -> None:
        super().__init__(context, machine)
        self.name = str(machine.conn_id or machine.host)
        self._machine = machine
        self._host = SshHost(self._login)
        self._python = HostPython(self._host.link, machine.python_path)
        if shared := context.sweep.shared_storage:
            self._path_on_host = f"{shared.remote_mount_point}/nni/{context.experiment_id}"
            self.site = Folder(Path(shared.local_mount_point, "nni", context.experiment_id))
        else:
            # Machines may have one home folder between them, so each has its own site there.
            block = context.sweep.services.index(context.block)
            parent = re.sub(r"^~(?=/|$)", ".", (machine.work_directory or ".nni-airflow").replace("\\", "/")).rstrip(
                "/"
            )
            self._path_on_host = f"{parent}/{context.experiment_id}-{block}-{position}"
            self.site = self._host.folder(re.sub(r"^(?=[A-Za-z]:/)", "/", self._path_on_host))

    @classmethod
    def for_block(cls, context: ServiceContext) -> list[Self]:
        assert isinstance(context.block, RemoteBlock)
        return [cls(context, machine, position) for position, machine in enumerate(context.block.machine_list)]

    def render(self, environment: str) -> Settings:
        return replace(super().render(environment), path_prefix=self._machine.python_path)

    def start(self, environment: str, variables: Variables) -> None:
        if self.read_status(environment):
            return
        self._make_site()
        self.install(environment)
        problem = self._python.call("launch", self._runner(environment), {OWNER_VARIABLE: environment}, vars(variables))
        if problem == "missing" and (shared := self.context.sweep.shared_storage):
            raise StartError(
                f"it does not see {self._path_on_host}. If that is mounted, give the SSH user Airflow's uid. "
                f"If not: {advice(shared, shared.remote_mount_point)}"
            )
        if problem == "missing":
            raise StartError(f"its shell does not see {self._path_on_host}. Give workDirectory as a full path.")
        if problem and problem.strip() in _SILENT_ENDS:
            self.record_killed_start(environment, "its runner ended without a word as it started, as a killed one does")
        elif problem:
            raise StartError(f"its runner did not start: {problem}")

    def status(self, environments: Sequence[str]) -> dict[str, Status]:
        return {environment: status for environment in environments if (status := self.read_status(environment))}

    def stop(self, environment: str) -> None:
        self._make_site()
        self.forbid_start(environment)
        if not self.ask_to_stop(environment):
            self._python.call("kill", self._runner(environment), environment)

    def clear(self) -> None:
        if isinstance(self.site, Folder):
            self.site.remove("")
        elif self.site.names(""):
            try:
                self._python.call("remove", self._path_on_host)
            except StartError:  # it has no Python, and so little to remove
                self.site.remove("")

    def disconnect(self) -> None:
        self._host.close()

    def check(self) -> None:
        if (key := self._machine.ssh_key_file) and not self._machine.password and not Path(key).is_file():
            raise InputError(f"machineList: sshKeyFile {key} of {self.name} does not exist. Check the path.")
        if shared := self.context.sweep.shared_storage:
            check_mounted(shared)

    def _make_site(self) -> None:
        if isinstance(self.site, Folder):
            self.site.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    def dial(self, environment: str, port: int) -> socket.socket:
        return cast(socket.socket, self._host.link().dial(port))

    def _runner(self, environment: str) -> str:
        return f"{self._path_on_host}/{folder_of(environment)}/{RUNNER}"

    def _login(self) -> Machine:
        machine = self._with_secrets()
        key_file = machine.ssh_key_file and self.context.source.locate(machine.ssh_key_file)
        return machine.model_copy(update={"ssh_key_file": key_file})

    def _with_secrets(self) -> Machine:
        """The stored plan has passwords masked, so they come from the sweep file."""
        stored = self._machine
        if not stored.password and not stored.ssh_passphrase:
            return stored
        for block in self.context.source.read().services:
            for machine in block.machine_list if isinstance(block, RemoteBlock) else ():
                if (machine.conn_id, machine.host, machine.port, machine.user) == (
                    stored.conn_id,
                    stored.host,
                    stored.port,
                    stored.user,
                ):
                    return machine
        raise self.context.source.lacking(f"the password of {self.name}")


def check_mounted(storage: SharedStorage) -> None:
    point = storage.local_mount_point
    # Under `nnimount`, the folder is an empty mount point until someone mounts it.
    if not (os.path.ismount(point) if storage.local_mounted == "nnimount" else os.path.isdir(point)):
        raise InputError(f"sharedStorage: {point} is not mounted. Run: {advice(storage, point)}")


def advice(storage: SharedStorage, point: str) -> str:
    if storage.storage_type == "NFS":
        export = f"{storage.nfs_server or 'SERVER'}:{storage.exported_directory or 'FOLDER'}"
        mount = shlex.join(["sudo", "mount", "-t", "nfs", export, point])
    else:
        account = shlex.quote(storage.storage_account_name or "ACCOUNT")
        container = f"--container-name={storage.container_name or 'CONTAINER'}"
        blobfuse = shlex.join(["blobfuse2", "mount", point, container, "--tmp-path=/tmp/blobfuse"])
        mount = f"AZURE_STORAGE_ACCOUNT={account} AZURE_STORAGE_ACCESS_KEY=KEY {blobfuse}"
    return f"sudo mkdir -p {shlex.quote(point)} && {mount}"
