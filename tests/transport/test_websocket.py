"""What the WebSocket adds to the contract that both channels keep (tests/platforms/test_contract.py)."""

import socket
import stat
from pathlib import Path

import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from nni_airflow.runner.messages import Metrics
from nni_airflow.testing import Harness, eventually
from nni_airflow.transport import relay


@pytest.fixture
def harness(project, tmp_path):
    harness = Harness(tmp_path, {"platform": "local", "channel": "websocket"})
    project.environments.add(harness.id)
    yield harness
    harness.close()


def test_only_the_bearer_of_the_token_gets_in_and_only_on_loopback(harness, project):
    port = harness.prepare().start().await_state("ready").port
    listening = [c.laddr for c in project.runner().net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", port)]
    token = Path(harness.service.site.address(f"environments/{harness.id}/token"))
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        with pytest.raises(InvalidStatus, match="401"):
            connect(f"ws://127.0.0.1:{port}/1/0", additional_headers=headers, proxy=None).close()
    bearer = {"Authorization": f"Bearer {token.read_text()}"}
    with connect(f"ws://127.0.0.1:{port}/1/0", additional_headers=bearer, proxy=None) as admitted:
        assert b"Hello" in admitted.recv(30)
        assert admitted.ping().wait(30)


def test_while_the_socket_is_up_storage_is_not_used(harness, monkeypatch):
    channel = harness.prepare("nni.report_final_result(len(parameters['x']))").start().connect()
    eventually(lambda: channel.is_on_socket)
    monkeypatch.setattr(channel, "_site", None)
    for number, size in enumerate((1, 200, 70_000)):  # one for each way that a frame gives its length
        channel.send([harness.job(number, x="x" * size)])
    harness.await_ends(3)
    assert sorted(event.values[0] for event in harness.events if isinstance(event, Metrics)) == [1, 200, 70_000]


@pytest.mark.slow
def test_a_socket_that_keeps_dropping_loses_and_doubles_nothing(harness, monkeypatch):
    script = "note('began', number)\nfor step in range(40): nni.report_intermediate_result(step); time.sleep(0.01)"
    service, sockets = harness.prepare(script).start().service, []
    dial = service.dial
    monkeypatch.setattr(service, "dial", lambda *place: sockets.append(dial(*place)) or sockets[-1])
    monkeypatch.setattr(relay, "_REDIAL_SECONDS", 0.1)
    channel = harness.connect()
    for number in range(8):
        eventually(lambda number=number: len(sockets) > number and channel.is_on_socket)
        channel.send([harness.job(number)])
        sockets[-1].shutdown(socket.SHUT_RDWR)
    harness.await_ends(8)
    assert sorted(map(int, harness.notes("began"))) == list(range(8))
    for name in (f"job-{number}" for number in range(8)):
        steps = [step for e in harness.events if isinstance(e, Metrics) and e.job == name for step in e.values]
        assert steps == list(range(40))
