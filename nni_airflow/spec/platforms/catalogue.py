"""Which block a `platform` selects."""

from importlib.metadata import entry_points
from typing import Any

from pydantic import BaseModel, ConfigDict

from nni_airflow.errors import InputError, brief, suggest
from nni_airflow.spec.fields import lookup
from nni_airflow.spec.platforms.base import ServiceBlock
from nni_airflow.spec.platforms.machines import LocalBlock, RemoteBlock

SERVICE_ENTRY_POINTS = "nni_airflow.environments"


class PluginBlock(ServiceBlock):
    """A platform that another package provides. Its service checks the extra keys."""

    model_config = ConfigDict(extra="allow")


_MACHINE_BLOCKS: dict[str, type[ServiceBlock]] = {"local": LocalBlock, "remote": RemoteBlock}


def all_blocks() -> dict[str, type[ServiceBlock]]:
    # Merely defining these would slow every DAG's parsing.
    from nni_airflow.spec.platforms.clouds import AmlBlock, DlcBlock
    from nni_airflow.spec.platforms.clusters import OpenpaiBlock
    from nni_airflow.spec.platforms.kubernetes import FrameworkControllerBlock, KubeflowBlock, KubernetesBlock

    return _MACHINE_BLOCKS | {
        "kubernetes": KubernetesBlock,
        "kubeflow": KubeflowBlock,
        "frameworkcontroller": FrameworkControllerBlock,
        "openpai": OpenpaiBlock,
        "aml": AmlBlock,
        "dlc": DlcBlock,
    }


def parse_service(block: Any, context: Any) -> BaseModel:
    """Validates `block` as the model that its `platform` selects."""
    written = lookup(block, "platform")
    if written is None:
        raise InputError("names no platform. Write it like {platform: local}.")
    platform = str(written).strip().lower()
    blocks = _MACHINE_BLOCKS if platform in _MACHINE_BLOCKS else all_blocks()
    if platform not in blocks and platform not in entry_points(group=SERVICE_ENTRY_POINTS).names:
        raise InputError(f"platform {brief(written)} is not known. {suggest(platform, blocks)}")
    others = {key: value for key, value in block.items() if key.lower() != "platform"}
    return blocks.get(platform, PluginBlock).model_validate({"platform": platform, **others}, context=context)
