import io

from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.runner import output
from nni_airflow.runner.output import Log, Masker


class Dribble(io.BytesIO):
    def __init__(self, data, size):
        super().__init__(data)
        self.size = size

    def read(self, _):
        return super().read(self.size)


def logged(folder, data, size, secrets=()):
    log = Log(folder / "log", Masker(secrets))
    log.copy_from(Dribble(data, size))
    return (folder / "log").read_bytes(), log


@given(size=st.integers(1, 9), padding=st.integers(0, 12))
def test_a_secret_is_masked_wherever_the_reads_fall(tmp_path_factory, size, padding):
    start = b"x" * padding
    text, log = logged(
        tmp_path_factory.mktemp("log"), start + b"s3cret!\nkey-line-2", size, ["s3cret", "k1\nkey-line-2"]
    )
    assert text == start + b"***!\n***"
    assert log.tail().encode() == text


def test_a_secret_is_masked_in_an_endless_line(tmp_path):
    text, _ = logged(tmp_path, b"s3cret." * 100_000, 4099, ["s3cret"])
    assert text == b"***." * 100_000


def test_a_flood_keeps_its_start_and_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "KEPT_START", 10)
    monkeypatch.setattr(output, "KEPT_END", 10)
    text, _ = logged(tmp_path, b"".join(b"%04d\n" % n for n in range(1000)), 7)
    assert text == b"0000\n0001\n\n--- 4,980 bytes left out ---\n0998\n0999\n"
