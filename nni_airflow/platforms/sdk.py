"""The public names for a platform of your own. `docs/platforms.md` shows how they fit together."""

from nni_airflow.compat import ask_airflow
from nni_airflow.config.fields import LocalPath, Megabytes, PositiveCount, Seconds, Secret, Text
from nni_airflow.config.training_service import Role, ServiceBlock
from nni_airflow.errors import InputError
from nni_airflow.platforms.base import EnvironmentService, ServiceContext, StartError, Variables
from nni_airflow.platforms.cluster import ClusterService, NodeCommand, Share
from nni_airflow.platforms.cluster_config import ClusterBlock, MountPoints, StoredText
from nni_airflow.platforms.remote.host import SshHost
from nni_airflow.runner.messages import RunnerState, Status
from nni_airflow.transport.storage import Folder, Storage

__all__ = [
    "ClusterBlock",
    "ClusterService",
    "EnvironmentService",
    "Folder",
    "InputError",
    "LocalPath",
    "Megabytes",
    "MountPoints",
    "NodeCommand",
    "PositiveCount",
    "Role",
    "RunnerState",
    "Seconds",
    "Secret",
    "ServiceBlock",
    "ServiceContext",
    "Share",
    "SshHost",
    "StartError",
    "Status",
    "Storage",
    "StoredText",
    "Text",
    "Variables",
    "ask_airflow",
]
