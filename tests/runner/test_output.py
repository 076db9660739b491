import os
import threading

from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.runner import output
from nni_airflow.runner.interpreter import Sieve
from nni_airflow.runner.output import Log, Masker
from nni_airflow.runner.process import Process
from nni_airflow.runner.system import ProcessTree


def logged(folder, data, size, secrets=()):
    log = Log(folder / "log", Masker(secrets))
    for start in range(0, len(data), size):
        log.feed(data[start : start + size])
    log.close()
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


@given(logs=st.lists(st.sampled_from([b"", b"\0", b"a\0\0b\n", b"x" * 40]), max_size=6), size=st.integers(1, 50))
def test_an_interpreters_answers_part_its_trials_logs_wherever_the_reads_fall(logs, size):
    heard = [bytearray()]
    sieve = Sieve(lambda output: heard[-1].extend(output), lambda answer: heard.extend([answer, bytearray()]))
    data = b"".join(b"%b%b%d\0" % (log, sieve.mark.encode(), number) for number, log in enumerate(logs))
    for start in range(0, len(data), size):
        sieve.feed(data[start : start + size])
    assert heard == [*(part for number, log in enumerate(logs) for part in (log, number)), b""]


def test_a_flood_arrives_whole_and_in_order(tmp_path):
    chunks, has_ended = [], threading.Event()
    tree = ProcessTree("seq 1000000", tmp_path, os.environ, "flood")
    Process(tree, chunks.append, lambda: None, has_ended.set)
    assert has_ended.wait(60)
    assert list(map(int, b"".join(chunks).split())) == list(range(1, 1_000_001))
