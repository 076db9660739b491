"""Fixtures for the cluster platforms. A user there has exactly the Role that we ship."""

import json

import pytest

from tests.support import needs
from tests.support.openpai import STORAGE, OpenPai
from tools.cluster.cluster import LocalCluster, Tenant

IMAGE = "python:3.8-slim"
ON_A_CLUSTER = pytest.mark.xdist_group("cluster")
WORKLOADS = {
    "pods": "api/v1",
    "secrets": "api/v1",
    "pytorchjobs": "apis/kubeflow.org/v1",
    "tfjobs": "apis/kubeflow.org/v1",
    "trainjobs": "apis/trainer.kubeflow.org/v1alpha1",
    "frameworks": "apis/frameworkcontroller.microsoft.com/v1",
}


def need_containers():
    needs.program(".peers/kubernetes/bin/bwrap")
    needs.python38()


class Team(Tenant):
    def __init__(self, cluster, share):
        super().__init__(cluster)
        self.share = share
        self.node.shares[f"/{self.namespace}"] = share
        self.nfs = {"storageType": "nfs", "server": "files", "path": f"/{self.namespace}"}
        self.mounted = self.nfs | {"localMountPoint": str(share)}

    def block(self, platform="kubernetes", nodes=1, **keys):
        role = {"dockerImage": keys.pop("dockerImage", IMAGE)}
        own = {
            "kubernetes": role | {"nodes": nodes},
            "kubeflow": {"operator": "pytorch-operator", "worker": role | {"replicas": nodes}},
            "trainer": {"platform": "kubeflow", "operator": "trainer", "worker": role | {"replicas": nodes}},
            "frameworkcontroller": {"taskRoles": [role | {"name": "worker", "taskNumber": nodes}]},
        }
        return {"platform": platform, "connId": "cluster", "storage": self.mounted, **own[platform], **keys}

    def leftovers(self):
        return [item["metadata"]["name"] for kind, prefix in WORKLOADS.items() for item in self.items(kind, prefix)]

    def running(self):
        """What the node runs, by the Pod's name."""
        pods = {name: pod for (namespace, name), pod in self.node.pods.items() if namespace == self.namespace}
        return {name: pod for name, pod in pods.items() if pod.container and pod.container.wait(0) is None}

    def evict(self, name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.control.create(eviction, self.path(f"pods/{name}/eviction"))

    def requests(self):
        """Each as its verb and resource."""
        entries = map(json.loads, (self.control.folder / "audit.log").read_text().splitlines())
        own = (entry for entry in entries if self.namespace in entry["user"]["username"])
        return [(entry["verb"], entry["objectRef"]["resource"]) for entry in own]

    def clear(self):
        for kind, prefix in reversed(WORKLOADS.items()):
            self.control.client.delete(self.path(kind, prefix), params={"gracePeriodSeconds": 0})


def running_cluster(folder):
    need_containers()
    return LocalCluster(folder, needs.CORPUS / "platforms")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def share(tmp_path):
    (folder := tmp_path / "the share").mkdir()
    return folder


@pytest.fixture
def team(cluster, project, share, monkeypatch):
    team = Team(cluster, share)
    monkeypatch.setenv("AIRFLOW_CONN_CLUSTER", team.connection)
    monkeypatch.setattr(cluster.node, "everywhere", {str(project.notes_folder): project.notes_folder})
    yield team
    team.clear()


@pytest.fixture
def openpai(project, share, monkeypatch):
    need_containers()
    with OpenPai(share) as server:
        server.everywhere[str(project.notes_folder)] = project.notes_folder
        monkeypatch.setenv("AIRFLOW_CONN_PAI", server.connection)
        server.block = {
            "platform": "openpai",
            "connId": "pai",
            "dockerImage": IMAGE,
            "trialCpuNumber": 1,
            "trialMemorySize": "1gb",
            "storageConfigName": STORAGE,
            "localStorageMountPoint": str(share),
            "containerStorageMountPoint": f"/mnt/{STORAGE}",
        }
        yield server
