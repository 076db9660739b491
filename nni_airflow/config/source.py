"""A run's sweep file, as this process finds it. It alone holds the secrets that are written out."""

import os
from pathlib import Path

from nni_airflow.config.loading import read_sweep
from nni_airflow.config.salvaging import salvage
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError


class Source:
    """A task has the file in its own copy of the DAG bundle, which need not be where the plan task had it."""

    def __init__(self, file: str, planned_folder: str | None = None) -> None:
        self.file = file
        self._planned_folder = planned_folder or os.path.dirname(file)
        self._last_read: Sweep | None = None
        self._problem = ""

    def locate(self, path: str) -> str:
        """A path of the plan. If that does not exist here, it is looked for at the same distance from `file`."""
        if os.path.exists(path):
            return path
        folder = os.path.realpath(os.path.dirname(self.file))
        moved = os.path.normpath(os.path.join(folder, os.path.relpath(path, self._planned_folder)))
        return moved if os.path.exists(moved) else path

    def read(self) -> Sweep:
        """With its secrets. While the file is broken or gone, it is the last that was read, or what is left of it."""
        try:
            self._last_read, self._problem = read_sweep(self.file).sweep, ""
        except InputError as error:
            self._problem = str(error)
        return self._last_read or salvage(Path(self.file)).sweep

    def lacking(self, secret: str) -> OSError:
        """The error for a secret that `read` did not give. As an OSError, it ends nothing that runs already."""
        cause = self._problem.rstrip(".") or f"{self.file} no longer has it"
        return OSError(
            f"{secret} is written out in the sweep file, and a run does not store it. {cause}. "
            "Restore the file, or for later runs keep the secret in an Airflow connection."
        )
