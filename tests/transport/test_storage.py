import json
import subprocess
from contextlib import ExitStack, closing

import pytest

from nni_airflow.platforms.kubernetes.container_folder import BOOTSTRAP, ContainerFolder
from nni_airflow.platforms.remote.sftp import SftpFolder
from nni_airflow.transport.storage import Folder
from tests.support import needs
from tests.transport.contract import StorageContract


class TestFolder(StorageContract):
    @pytest.fixture
    def open_again(self, tmp_path):
        return lambda: Folder(tmp_path / "root")


class LocalPipe:
    def __init__(self):
        self.process = subprocess.Popen([needs.python38(), "-c", BOOTSTRAP], stdin=-1, stdout=-1)

    def send(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def receive(self):
        return self.process.stdout.read1()

    def close(self):
        self.process.communicate()


def test_a_private_folder_in_a_container_is_so_whatever_is_written_first(tmp_path):
    with closing(ContainerFolder(LocalPipe, str(tmp_path / "run"), is_private=True)) as folder:
        folder.write("environments/one/lease", b"1")
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o700


class TestContainerFolder(StorageContract):
    @pytest.fixture
    def open_again(self, tmp_path):
        with ExitStack() as cleanup:
            yield lambda: cleanup.enter_context(closing(ContainerFolder(LocalPipe, str(tmp_path))))


class TestSftp(StorageContract):
    @pytest.fixture
    def open_again(self, host, monkeypatch):
        from nni_airflow.platforms.remote.config import Login
        from nni_airflow.platforms.remote.connecting import connect
        from nni_airflow.platforms.remote.ssh import SshLink

        monkeypatch.setenv("AIRFLOW_CONN_BOX", json.dumps(host.connection()))
        link = SshLink(lambda: connect(Login.model_validate({"connId": "box"})))
        yield lambda: SftpFolder(lambda: link, "some/root")
        link.close()

    def test_a_dropped_link_is_an_error_and_never_a_missing_file(self, storage, host):
        storage.write("f", b"x")
        host.link.cut()
        for _ in range(3):
            with pytest.raises(OSError, match=r"SSH|Socket is closed|reset|pipe"):
                storage.read("f")
