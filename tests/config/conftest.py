import pytest

from nni_airflow.config.loading import load_sweep


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "config.yml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_sweep(path)

    return load
