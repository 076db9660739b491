import json
import os
import threading
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.runner.jobs.interpreter import AnswerParser
from nni_airflow.runner.jobs.log import Log, Masker
from nni_airflow.runner.jobs.process import Process
from nni_airflow.runner.metrics.reports import MetricsFile
from nni_airflow.runner.system.current import ProcessTree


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


@pytest.mark.parametrize(
    "show", [str, repr, ascii, json.dumps, quote, lambda s: repr(s.encode()), lambda s: repr(f'"{s}"'.encode())]
)
def test_a_secret_is_masked_however_python_shows_it(show):
    assert Masker(["zq-é'/\\-zq"]).mask_text(show("zq-é'/\\-zq")).strip("b'\"") == "***"


def test_a_secret_that_is_not_utf8_is_masked():
    assert Masker([os.fsdecode(b"zq-\xe9-zq")]).mask(b"zq-\xe9-zq b'zq-\\xe9-zq'") == b"*** b'***'"


def test_masking_spares_scores_and_switches():
    masker = Masker(["1234", "true"])
    assert masker.mask_text("pin 1234. loss=0.1234 1234.5 91234 true") == "pin ***. loss=0.1234 1234.5 91234 true"


def test_a_metrics_keys_are_masked_unless_the_sweep_needs_them(tmp_path):
    metric = {"test_loss": 1, "by": {"marker-a": 2, "marker-b": 3}, "default": 4}
    record = json.dumps({"type": "FINAL", "value": json.dumps(metric)}).encode()
    (tmp_path / "metrics").write_bytes(b"ME%06d%b" % (len(record), record))
    masker = Masker(["test", "marker-a", "marker-b", "default"], ["test_loss"])
    (read,) = MetricsFile(tmp_path / "metrics", masker.mask_text).read()
    assert read.value == {"test_loss": 1, "by": {"***": 2, "*** (1)": 3}, "default": 4}


@given(size=st.integers(1, 40), lines=st.integers(1, 30))
def test_a_secret_is_masked_in_what_is_kept_of_a_flood(tmp_path_factory, size, lines):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nni_airflow.runner.jobs.log.KEPT_START", 10)
        patch.setattr("nni_airflow.runner.jobs.log.KEPT_END", 30)
        text, log = logged(tmp_path_factory.mktemp("log"), b"ZQZQZQ.\n" * lines, size, ["ZQZQZQ"])
    assert not {*b"ZQ"} & {*text, *log.tail().encode()}
    assert text == b"***.\n" * lines or (b"left out" in text and text.endswith(b"***.\n"))


def test_a_flood_keeps_its_start_and_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr("nni_airflow.runner.jobs.log.KEPT_START", 10)
    monkeypatch.setattr("nni_airflow.runner.jobs.log.KEPT_END", 10)
    text, _ = logged(tmp_path, b"".join(b"%04d\n" % n for n in range(1000)), 7)
    assert text == b"0000\n0001\n\n--- 4,980 bytes left out ---\n0998\n0999\n"


@given(logs=st.lists(st.sampled_from([b"", b"\0", b"a\0\0b\n", b"x" * 40]), max_size=6), size=st.integers(1, 50))
def test_an_interpreters_answers_part_its_trials_logs_wherever_the_reads_fall(logs, size):
    heard = [bytearray()]
    parser = AnswerParser(lambda output: heard[-1].extend(output), lambda answer: heard.extend([answer, bytearray()]))
    data = b"".join(b"%b%b%d\0" % (log, parser.mark.encode(), number) for number, log in enumerate(logs))
    for start in range(0, len(data), size):
        parser.feed(data[start : start + size])
    assert heard == [*(part for number, log in enumerate(logs) for part in (log, number)), b""]


def test_a_flood_arrives_whole_and_in_order(tmp_path):
    chunks, has_ended = [], threading.Event()
    tree = ProcessTree("seq 1000000", tmp_path, os.environ, "flood")
    Process(tree, chunks.append, lambda: None, has_ended.set)
    assert has_ended.wait(60)
    assert list(map(int, b"".join(chunks).split())) == list(range(1, 1_000_001))
