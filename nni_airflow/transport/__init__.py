"""Storage, and the channels that run over it."""

from pathlib import Path

from nni_airflow.transport.storage import Folder, Storage


def open_storage(address: str) -> Storage:
    """`address` is a path, or a URL that Airflow's object storage can open."""
    if "://" not in address.removeprefix("file://"):
        return Folder(Path(address.removeprefix("file://")))
    from nni_airflow.transport.object_store import ObjectStore  # it imports Airflow, which takes seconds

    return ObjectStore(address)
