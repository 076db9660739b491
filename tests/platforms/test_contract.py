"""The built-in platforms pass the contract tests that we ship, over both channels."""

import json

import pytest

from nni_airflow.engine.environments.services import Services
from nni_airflow.platforms.base import Variables, folder_of
from nni_airflow.testing import Harness, PlatformContract, eventually
from tests.support.clusters import ON_A_CLUSTER
from tests.support.hosts import machine, remote

PLATFORMS = [
    *((name, channel) for name in ("local", "remote") for channel in ("file", "websocket")),
    *(pytest.param((name, "file"), marks=ON_A_CLUSTER) for name in ("kubernetes", "kubeflow", "frameworkcontroller")),
    *(pytest.param(("unmounted", channel), marks=ON_A_CLUSTER) for channel in ("file", "websocket")),
    ("openpai", "file"),
]


@pytest.fixture
def local_block():
    return {"platform": "local"}


@pytest.fixture
def remote_block(host, monkeypatch):
    block = remote(machine(host, "box", variables := {}))
    monkeypatch.setenv(*variables.popitem())
    return block


@pytest.fixture
def kubernetes_block(team):
    return team.block()


@pytest.fixture
def unmounted_block(team):
    return team.block(storage=None)


@pytest.fixture
def kubeflow_block(team):
    return team.block("kubeflow")


@pytest.fixture
def frameworkcontroller_block(team):
    return team.block("frameworkcontroller")


@pytest.fixture
def openpai_block(openpai):
    return openpai.block


class TestBuiltInPlatforms(PlatformContract):
    @pytest.fixture(params=PLATFORMS, ids="-".join)
    def training_service(self, request):
        platform, channel = request.param
        return request.getfixturevalue(f"{platform}_block") | {"channel": channel}


def test_a_runner_ends_by_itself_if_the_platform_loses_an_early_cancellation(openpai, tmp_path, monkeypatch):
    service = (harness := Harness(tmp_path, openpai.block).prepare()).service
    submit, submitted = service.submit, []
    monkeypatch.setattr(service, "submit", lambda *arguments: submitted.append(arguments))
    service.start(harness.id, Variables())
    service.stop(harness.id)
    submit(*submitted[0])
    eventually(lambda: (own := service.read_status(harness.id)) and own.has_ended, timeout=30)


def test_a_newer_runner_is_refused_with_both_versions_named(project):
    (service,) = Services(project.write().plan()).values()
    service.site.write(f"{folder_of('newer')}/status.json", json.dumps({"protocol": 7, "novel": 1}).encode())
    assert "version 7, and this side version 2" in service.status(["newer"])["newer"].reason
