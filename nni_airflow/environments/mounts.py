"""NNI's `sharedStorage`. We never mount it, since that takes sudo: a missing mount gets the command to run."""

import os
import shlex

from nni_airflow.errors import InputError
from nni_airflow.spec.platforms.machines import SharedStorage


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
