"""Storage, and the channels that run over it."""

import logging
from pathlib import Path

from nni_airflow.transport.storage import Folder, Storage


def open_storage(address: str) -> Storage:
    """`address` is a path, or a URL that Airflow's object storage can open."""
    if "://" not in address.removeprefix("file://"):
        return Folder(Path(address.removeprefix("file://")))
    from nni_airflow.transport.object_store import ObjectStore  # it imports Airflow, which takes seconds

    return ObjectStore(address)


def quiet_request_logs() -> None:
    """For processes that poll a store, where Azure's client would log thirty lines each time."""
    logging.getLogger("azure").setLevel(logging.WARNING)
