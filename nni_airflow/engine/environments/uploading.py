"""Brings to a trial's site what it needs before it can start: its ancestors' outputs, and resources."""

import functools
import posixpath
from concurrent.futures import Future
from dataclasses import dataclass

from nni_airflow.engine.clock import Clock
from nni_airflow.engine.environments.collecting import Collector
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.reading.linking import Linker, Upload
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import SweepError
from nni_airflow.platforms.base import EnvironmentService
from nni_airflow.runner.messages import TRIAL_LOG, on_site
from nni_airflow.transport.copying import copy_files
from nni_airflow.transport.storage import Storage

_RETRY_SECONDS = 2.0
_TRIES = 3  # for a file that cannot be copied. A machine that is out of reach is tried until it counts as lost


def linker_for(run: Run, service: EnvironmentService) -> Linker:
    return Linker(run, on_site, is_local=service.is_tied_to_starter, is_for_runner=True)


class UploadError(SweepError):
    """A trial's input cannot be brought to its site. The message completes the sentence "It ..."."""


class LostOutputError(UploadError):
    def __init__(self, what: str, trial: Trial) -> None:
        super().__init__(
            f"needs {what}, which could not be fetched from {trial.current.service}. If that is gone for "
            f"good, have {trial.stage} run again: --force, or --resume with only the stages before it"
        )
        self.trial = trial


@dataclass
class _Transfer:
    copying: Future[bool] | None = None
    is_absent: bool = False
    """Whether the site is known not to have it."""
    is_done: bool = False
    failures: int = 0
    retry_at: float = 0.0


class Uploader:
    """Each thing goes once to each site, however many trials need it there."""

    def __init__(self, run: Run, services: Services, collector: Collector, clock: Clock) -> None:
        self._run, self._services, self._collector, self._clock = run, services, collector, clock
        self._transfers: dict[tuple[str, str], _Transfer] = {}

    def has_uploaded(self, trial: Trial) -> bool:
        """Whether all that the trial reads is at its site. It starts the uploads that are missing, and never blocks.

        Raises UploadError."""
        needs = linker_for(self._run, self._services[trial.current.service]).needs(trial)
        return all([self._advance(need, trial) for need in needs])  # noqa: C419  (all of them are to be started)

    def forget(self, trial: Trial) -> None:
        """Its output is about to be made again, so no site has that yet."""
        self._transfers = {key: one for key, one in self._transfers.items() if key[1] != trial.output_folder}

    def _advance(self, need: Trial | Upload, trial: Trial) -> bool:
        service = self._services[trial.current.service]
        site, site_name = service.site_of(trial.current.environment), self._site_name(trial)
        upload = need if isinstance(need, Upload) else self._as_upload(need)
        if isinstance(need, Upload) and need.source is site:
            return True
        what, path = upload.name, upload.path
        transfer = self._transfers.setdefault((site_name, path), _Transfer())
        if transfer.copying and transfer.copying.done():
            self._take(transfer, what)
        if transfer.is_done or transfer.copying or self._clock.monotonic() < transfer.retry_at:
            return transfer.is_done
        if isinstance(need, Upload):
            work = functools.partial(_upload, upload, site)
        elif self._site_name(need) == site_name and not transfer.is_absent and site is not self._run.storage:
            work = functools.partial(_has, site, f"{need.current.folder}/{TRIAL_LOG}")  # unless it has been cleared
        elif not self._run.holds_output_of(need):
            if not self._collector.is_fetching(need):
                raise LostOutputError(what, need)
            return False
        elif site is self._run.storage:
            return True
        else:
            work = functools.partial(_upload, upload, site, need.current.job)
        transfer.copying = self._clock.in_background(work)
        return False

    def _as_upload(self, trial: Trial) -> Upload:
        path = trial.output_folder
        return Upload(f"the output of {trial.stage} {trial.number}", self._run.storage, path, path)

    def _take(self, transfer: _Transfer, what: str) -> None:
        copied, transfer.copying = transfer.copying, None
        assert copied
        try:
            transfer.is_done = copied.result()
            transfer.is_absent = not transfer.is_done
        except OSError as error:
            transfer.failures += not isinstance(error, ConnectionError)
            transfer.retry_at = self._clock.monotonic() + _RETRY_SECONDS
            if transfer.failures >= _TRIES:
                raise UploadError(f"needs {what}, which could not be copied to its machine: {error}") from None

    def _site_name(self, trial: Trial) -> str:
        """The same for two trials if they see the same files."""
        service = self._services.get(trial.current.service)
        if service and service.site:
            return service.site.address()
        return f"{service.name} {service.checkpoints}" if service and service.checkpoints else trial.current.environment


def _has(site: Storage, path: str) -> bool:
    return site.read(path, limit=1) is not None


def _upload(upload: Upload, site: Storage, attempt: str = "") -> bool:
    """A trial's output goes again if another `attempt` has made it."""
    mark = f"{posixpath.dirname(upload.path)}/.delivered"
    if site.read(mark) != attempt.encode():
        site.remove(upload.path)  # what an earlier attempt left, on a machine where it did not finish
        copy_files(upload.source, upload.origin, site, upload.path, follow_links=upload.is_resource)
        site.write(mark, attempt.encode())
    return True
