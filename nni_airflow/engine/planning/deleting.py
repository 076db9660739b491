"""Deletes a run that is to start over, once nothing of it runs."""

import logging
from concurrent.futures import ThreadPoolExecutor

from nni_airflow.engine.dispatch.custody import halt
from nni_airflow.engine.fleet.provisioning import environment_prefix
from nni_airflow.engine.stored.journal import FencedError
from nni_airflow.engine.stored.plan import PLAN
from nni_airflow.engine.stored.run import Run
from nni_airflow.environments.base import EnvironmentService
from nni_airflow.errors import SweepError

log = logging.getLogger(__name__)


def delete_run(run: Run) -> None:
    try:
        halt(run, "It was started over.")
    except FencedError:
        raise
    except SweepError as error:
        log.warning("The run is deleted although it cannot be read: %s", str(error).partition(". Restore")[0])
        run.storage.remove("journal")  # first, since that fences off a dispatcher
        for service in run.services.values():
            _stop_all(run, service)
        run.disconnect()
    # The plan goes last: until then, a crash leaves something that is still known to be a run.
    for name in sorted(run.storage.names(""), key=lambda name: (name == PLAN, name != "journal")):
        run.storage.remove(name)


def _stop_all(run: Run, service: EnvironmentService) -> None:
    """Without a journal, its environments are known only by their folders."""
    try:
        found = {name for place in filter(None, (run.storage, service.site)) for name in place.names("environments")}
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(service.stop, (id for id in found if id.startswith(environment_prefix(service.name)))))
        service.clear()
    except (OSError, SweepError) as error:
        log.warning("What runs on %s cannot be stopped, and will end with its lease: %s", service.name, error)
