"""The volume that holds a Pod's site, and the key that opens it."""

import subprocess

from nni_airflow.environments.base import StartError
from nni_airflow.environments.kubernetes.manifests import Manifest
from nni_airflow.spec.platforms.kubernetes import ClusterStorage

PRIVATE_MOUNT_POINT = "/tmp/mount"
_AZURE_KEYS = ["azurestorageaccountname", "azurestorageaccountkey"]


def volume(storage: ClusterStorage | None, own_secret: str) -> Manifest:
    source: Manifest
    if not storage:
        source = {"emptyDir": {}}
    elif storage.storage_type == "pvc":
        source = {"persistentVolumeClaim": {"claimName": storage.claim_name}}
    elif storage.storage_type == "nfs":
        source = {"nfs": {"server": storage.server, "path": storage.path}}
    else:
        source = {"azureFile": {"secretName": storage.secret_name or own_secret, "shareName": storage.azure_share}}
    return {"name": "nni-vol", **source}


def credential_keys(storage: ClusterStorage | None) -> list[str]:
    return _AZURE_KEYS if storage and storage.storage_type == "azureStorage" and not storage.secret_name else []


def credentials(storage: ClusterStorage | None) -> dict[str, str]:
    """As under NNI, an Azure share's key comes from Key Vault, through the login of the `az` command."""
    if not storage or not credential_keys(storage):
        return {}
    where = [f"--vault-name={storage.key_vault_name}", f"--name={storage.key_vault_key}"]
    fix = "Install the Azure CLI and log in, or give storage.secretName."
    try:
        command = ["az", "keyvault", "secret", "show", *where, "--query=value", "--output=tsv"]
        key = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout.strip()
    except subprocess.CalledProcessError as error:
        raise StartError(f"az could not read the share's key: {error.stderr.strip()[-500:]} {fix}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StartError(f"az could not read the share's key: {error}. {fix}") from None
    return dict(zip(_AZURE_KEYS, [str(storage.azure_account), key], strict=True))
