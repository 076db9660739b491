"""Refuses a results root that would not outlast the task that plans a run there."""

import os
from pathlib import Path

from nni_airflow.errors import InputError
from nni_airflow.transport import open_storage
from nni_airflow.transport.storage import Folder

MOUNTS = Path("/proc/self/mountinfo")
_FIX = (
    "Set [nni] root, or experimentWorkingDirectory, to an object store such as s3://CONNECTION@BUCKET, "
    "or to a volume that the workers, the triggerer and the API server all mount."
)


def check_root_lasts(root: str, *, in_a_pod: bool, versioned: Path | None = None) -> None:
    """`in_a_pod` says that each task has a Pod of its own. `versioned` is the folder of one version of a DAG bundle."""
    if not isinstance(storage := open_storage(root), Folder):
        return
    folder = storage.root.resolve()
    if versioned and folder.is_relative_to(Path(versioned).resolve()):
        raise InputError(
            f"The results root {root} is inside one version of the DAG bundle. The next commit would begin without "
            f"its history, and Airflow deletes old versions. {_FIX}"
        )
    if in_a_pod and _is_the_pods_own(folder):
        raise InputError(
            f"The results root {root} is on this Pod's own disk. The Kubernetes executor gives each task a new Pod, "
            f"so no other task would find the run. {_FIX}"
        )


def _is_the_pods_own(folder: Path) -> bool:
    """Whether it is in the container's own file system, in memory, or on an emptyDir volume."""
    is_own = True
    longest = Path("/")
    for line in os.fsdecode(MOUNTS.read_bytes()).splitlines():
        _, _, _, origin, mounted_at, *_ = line.split(" ")
        point, kind = Path(mounted_at.replace("\\040", " ")), line.partition(" - ")[2].partition(" ")[0]
        if folder.is_relative_to(point) and point.is_relative_to(longest):
            longest, is_own = point, point == Path("/") or kind == "tmpfs" or "/kubernetes.io~empty-dir/" in origin
    return is_own
