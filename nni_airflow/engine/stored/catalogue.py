"""The runs of one experiment: finding them, and claiming an id among them."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from nni_airflow.engine.stored.addresses import address_of
from nni_airflow.engine.stored.ownership import OWNER
from nni_airflow.engine.stored.plan import Plan
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import SweepError
from nni_airflow.transport import open_storage
from nni_airflow.transport.storage import Storage

log = logging.getLogger(__name__)


def _all_plans(folder: str) -> Iterator[tuple[Storage, Plan]]:
    for storage in (open_storage(f"{folder}/{name}") for name in open_storage(folder).names("")):
        try:
            if plan := Plan.read(storage):
                yield storage, plan
        except SweepError as error:
            log.warning("A run is passed over: %s", error)


def all_runs(root: str, experiment: str) -> Iterator[Run]:
    return itertools.starmap(Run, _all_plans(address_of(root, experiment)))


def latest_run_in(folders: Iterable[str], is_wanted: Callable[[Run], bool] | None = None) -> Run | None:
    plans = sorted((found for folder in folders for found in _all_plans(folder)), key=lambda found: -found[1].created)
    return next(filter(is_wanted, itertools.starmap(Run, plans)), None)


def claim_run_id(root: str, experiment: str, wanted: str, owner: str) -> str:
    """`wanted`, or `wanted-2` and so on where it belongs to another DAG, another task or the command line."""
    for number in itertools.count(1):
        run_id = wanted if number == 1 else f"{wanted}-{number}"
        storage = open_storage(address_of(root, experiment, run_id))
        if not storage.names(""):
            with suppress(FileExistsError):
                storage.create(OWNER, owner.encode())
        if storage.read(OWNER) == owner.encode():
            break
    return run_id
