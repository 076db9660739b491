"""The parts together, and namespaces in which a user has the Role that we ship."""

import json
import secrets
from pathlib import Path
from typing import Self

import yaml

from tools.cluster.admission import serve_webhooks
from tools.cluster.containers import PEERS
from tools.cluster.control_plane import ControlPlane, Json
from tools.cluster.node import Node
from tools.cluster.operators import Operators, definitions

_RBAC = PEERS.parent / "deploy" / "kubernetes" / "rbac.yaml"


class LocalCluster:
    def __init__(self, folder: Path, published_definitions: Path = Path("/nonexistent")) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.control = ControlPlane(folder)
        self._published = published_definitions

    def __enter__(self) -> Self:
        try:
            self.control.start(list(definitions(self._published)))
            self.node = Node(self.control)
            Operators(self.control, self._published)
            self._webhooks = serve_webhooks(self.control)
        except BaseException:
            self.control.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.control.stop()
        self.node.stop()
        self._webhooks.shutdown()


class Tenant:
    def __init__(self, cluster: LocalCluster) -> None:
        self.control, self.node = cluster.control, cluster.node
        self.namespace = f"team-{secrets.token_hex(4)}"
        self.control.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        for manifest in yaml.safe_load_all(_RBAC.read_text()):
            self.create(manifest)
        request = self.control.create({"spec": {}}, self.path("serviceaccounts/nni-airflow/token"))
        extra = {"kube_config": json.dumps(self.control.kubeconfig(request["status"]["token"]))}
        self.connection = json.dumps({"conn_type": "kubernetes", "extra": extra | {"namespace": self.namespace}})

    def path(self, resource: str, prefix: str = "api/v1") -> str:
        return f"/{prefix}/namespaces/{self.namespace}/{resource}"

    def create(self, manifest: Json) -> Json:
        return self.control.create(manifest | {"metadata": manifest["metadata"] | {"namespace": self.namespace}})

    def label(self, **labels: str) -> None:
        self.control.patch(f"/api/v1/namespaces/{self.namespace}", {"metadata": {"labels": labels}})

    def items(self, resource: str, prefix: str = "api/v1") -> list[Json]:
        return list(self.control.get(self.path(resource, prefix))["items"])

    def add_claim(self, name: str, folder: Path) -> None:
        """A bound PersistentVolumeClaim, which the scheduler insists on."""
        self.node.shares[name] = folder
        volume, size = f"{self.namespace}-{name}", {"storage": "1Gi"}
        spec = {"accessModes": ["ReadWriteMany"], "capacity": size, "hostPath": {"path": str(folder)}}
        self.control.create(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec}
        )
        metadata = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": size}, "volumeName": volume}
        self.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
