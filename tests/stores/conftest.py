"""MinIO and Azurite. `make test` runs this folder through tools/offline, since cloud clients call out by default."""

import json
import os
import socket
import subprocess
import uuid
from contextlib import contextmanager, suppress
from unittest import mock

import pytest

from nni_airflow.testing import eventually
from nni_airflow.transport import object_store, open_storage
from tests.support import needs
from tests.support.airflow import QUICKER
from tools.local_airflow import LocalAirflow, free_port

KEY, NEW_KEY = "dGVzdGtleQ==", "bmV3ZXJrZXk="


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    if not os.environ.get("ONLY_LOOPBACK"):
        needs.lacking("a network namespace; run these tests through tools/offline")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


class Server:
    def __init__(self, name, scheme, command, port, connection, variables):
        self.name, self.scheme, self.command, self.port, self.variables = name, scheme, command, port, variables
        os.environ[f"AIRFLOW_CONN_{name.upper()}"] = json.dumps(connection)

    def start(self):
        self.process = subprocess.Popen(self.command, env=os.environ | self.variables, stdout=subprocess.DEVNULL)
        eventually(self._listens)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    @contextmanager
    def running(self):
        self.start()
        yield
        self.stop()
        object_store._client_for.cache_clear()  # the next server has another port

    @contextmanager
    def with_a_new_key(self):
        """The server and its connection have it meanwhile. It gives that connection."""
        name, variables = f"AIRFLOW_CONN_{self.name.upper()}", self.variables
        connection = os.environ[name].replace(KEY, NEW_KEY)
        self._restart({name: value.replace(KEY, NEW_KEY) for name, value in variables.items()})
        try:
            with mock.patch.dict(os.environ, {name: connection}):
                yield json.loads(connection)
        finally:
            self._restart(variables)
            object_store._client_for.cache_clear()

    def _restart(self, variables):
        self.stop()
        self.variables = variables
        self.start()

    def new_root(self):
        bucket = uuid.uuid4().hex
        root = f"{self.scheme}://{self.name}@{bucket}/the root"
        open_storage(root)._client.fs.mkdir(bucket)
        return root

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


@pytest.fixture(scope="session")
def minio(tmp_path_factory, _private_airflow_home):
    port = free_port()
    command = [needs.program(".peers/minio/bin/minio"), "server", tmp_path_factory.mktemp("minio"), "--quiet"]
    extra = {"endpoint_url": f"http://127.0.0.1:{port}", "config_kwargs": {"retries": {"max_attempts": 1}}}
    connection = {"conn_type": "aws", "login": "testkey", "password": KEY, "extra": extra}
    variables = {"MINIO_ROOT_USER": "testkey", "MINIO_ROOT_PASSWORD": KEY, "MINIO_BROWSER": "off"}
    server = Server("minio", "s3", [*command, "--address", f"127.0.0.1:{port}"], port, connection, variables)
    with server.running():
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory, _private_airflow_home):
    port = free_port()
    command = [needs.program(".peers/azurite/node_modules/.bin/azurite-blob"), "--blobHost", "127.0.0.1"]
    command += ["--blobPort", str(port), "--location", tmp_path_factory.mktemp("azurite")]
    command += ["--disableTelemetry", "--silent", "--skipApiVersionCheck"]
    address = (
        f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={KEY};BlobEndpoint=http://127.0.0.1:{port}/test;"
    )
    connection = {"conn_type": "wasb", "extra": {"connection_string": address}}
    server = Server("azurite", "abfs", command, port, connection, {"AZURITE_ACCOUNTS": f"test:{KEY}"})
    with server.running():
        yield server


@pytest.fixture(params=["minio", "azurite"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def airflow(minio, tmp_path_factory):
    """A real scheduler whose results root is in MinIO. A test puts its DAG into `dags`."""
    home, root = tmp_path_factory.mktemp("airflow"), minio.new_root()
    dags = tmp_path_factory.mktemp("dags")
    with LocalAirflow(home, dags, free_port(), QUICKER | {"AIRFLOW__NNI__ROOT": root}) as airflow:
        airflow.add_connection("minio", os.environ["AIRFLOW_CONN_MINIO"])
        airflow.dags, airflow.root = dags, root
        yield airflow
