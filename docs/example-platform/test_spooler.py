import os
import subprocess

import pytest

from nni_airflow.testing import PlatformContract


class TestSpooler(PlatformContract):
    @pytest.fixture
    def training_service(self, tmp_path):
        (folder := tmp_path / "queue").mkdir(mode=0o700)
        queue = {"cwd": folder, "env": os.environ | {"TS_SOCKET": "socket"}, "check": True}
        subprocess.run(["tsp", "-S", "2"], **queue)
        yield {"platform": "spooler", "folder": str(folder)}
        subprocess.run(["tsp", "-K"], **queue)
