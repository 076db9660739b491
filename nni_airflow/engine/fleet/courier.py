"""Brings to a trial's site what it needs before it can start: its ancestors' outputs, and resources."""

import functools
import posixpath
from concurrent.futures import Future
from dataclasses import dataclass

from nni_airflow.engine.fleet.clock import Clock
from nni_airflow.engine.fleet.collecting import Collector
from nni_airflow.engine.fleet.orders import linker_for
from nni_airflow.engine.reading.linking import Parcel
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.stored.trial import Trial
from nni_airflow.errors import SweepError
from nni_airflow.runner.messages import TRIAL_LOG
from nni_airflow.transport.copying import copy_files
from nni_airflow.transport.storage import Storage

_RETRY_SECONDS = 2.0
_TRIES = 3  # for a file that cannot be copied. A machine that is out of reach is tried until it counts as lost


class DeliveryError(SweepError):
    """The message follows "it"."""


@dataclass
class _Delivery:
    copying: Future[bool] | None = None
    is_absent: bool = False
    """Whether the site is known not to have it."""
    is_done: bool = False
    failures: int = 0
    retry_at: float = 0.0


class Courier:
    """Each thing goes once to each site, however many trials need it there."""

    def __init__(self, run: Run, collector: Collector, clock: Clock) -> None:
        self._run, self._collector, self._clock = run, collector, clock
        self._deliveries: dict[tuple[str, str], _Delivery] = {}

    def has_delivered(self, trial: Trial) -> bool:
        """Never blocks: it starts what is missing. Raises DeliveryError."""
        needs = linker_for(self._run, self._run.services[trial.current.service]).needs(trial)
        return all([self._advance(need, trial) for need in needs])  # noqa: C419  (all of them are to be started)

    def _advance(self, need: Trial | Parcel, trial: Trial) -> bool:
        service = self._run.services[trial.current.service]
        site, site_name = service.site_of(trial.current.environment), self._site_name(trial)
        parcel = need if isinstance(need, Parcel) else self._as_parcel(need)
        what, path = parcel.name, parcel.path
        delivery = self._deliveries.setdefault((site_name, path), _Delivery())
        if delivery.copying and delivery.copying.done():
            self._take(delivery, what)
        if delivery.is_done or delivery.copying or self._clock.monotonic() < delivery.retry_at:
            return delivery.is_done
        if isinstance(need, Parcel):
            work = functools.partial(_deliver, parcel, site)
        elif self._site_name(need) == site_name and not delivery.is_absent and site is not self._run.storage:
            work = functools.partial(_has, site, f"{need.current.folder}/{TRIAL_LOG}")  # unless it has been cleared
        elif not self._run.holds_output_of(need):
            if not self._collector.is_fetching(need):
                raise DeliveryError(
                    f"needs {what}, which could not be fetched from {need.current.service}. If that is gone for "
                    f"good, have {need.stage} run again: --force, or --resume with only the stages before it"
                )
            return False
        elif site is self._run.storage:
            return True
        else:
            work = functools.partial(_deliver, parcel, site)
        delivery.copying = self._clock.in_background(work)
        return False

    def _as_parcel(self, trial: Trial) -> Parcel:
        path = trial.output_folder
        return Parcel(f"the output of {trial.stage} {trial.number}", self._run.storage, path, path)

    def _take(self, delivery: _Delivery, what: str) -> None:
        copied, delivery.copying = delivery.copying, None
        assert copied
        try:
            delivery.is_done = copied.result()
            delivery.is_absent = not delivery.is_done
        except OSError as error:
            delivery.failures += not isinstance(error, ConnectionError)
            delivery.retry_at = self._clock.monotonic() + _RETRY_SECONDS
            if delivery.failures >= _TRIES:
                raise DeliveryError(f"needs {what}, which could not be copied to its machine: {error}") from None

    def _site_name(self, trial: Trial) -> str:
        """The same for two trials if they see the same files."""
        service = self._run.services.get(trial.current.service)
        if service and service.site:
            return service.site.address()
        return f"{service.name} {service.checkpoints}" if service and service.checkpoints else trial.current.environment


def _has(site: Storage, path: str) -> bool:
    return site.read(path, limit=1) is not None


def _deliver(parcel: Parcel, site: Storage) -> bool:
    mark = f"{posixpath.dirname(parcel.path)}/.delivered"
    if not _has(site, mark):
        site.remove(parcel.path)  # what an earlier attempt left, on a machine where it did not finish
        copy_files(parcel.source, parcel.origin, site, parcel.path, follow_links=parcel.is_resource)
        site.write(mark, b"")
    return True
