"""Metrics in the files that a script writes."""

import json
import os
import time

import pytest

from nni_airflow.runner.metrics.logged import LoggedMetrics, describe_files
from nni_airflow.runner.metrics.reports import UnfairError


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.setattr("nni_airflow.runner.metrics.logged._REST_PER_WORK", 0)
    return lambda path="log", kind="file", metric="val": LoggedMetrics([[metric, kind, path]], [tmp_path], str)


def values(logged, metric="val"):
    return [row[metric] for row in logged.take()]


def ending(logged, metric="val"):
    logged.close(has_succeeded=True)
    return values(logged, metric), logged.result().get(metric)


ROWS = [{"epoch": 0, "val": 0.5}, {"epoch": 1, "loss": 3}, {"epoch": 2, "val": 1e-5}]
SAME = {
    "csv": "epoch,val\n0,0.5\n1,\n2,1e-5\n",
    "from Excel": "\ufeffRun 3\r\n\r\nEpoch;VAL \r\n0;0,5\r\n1;NA\r\n2;1E-05".encode(),
    "UTF-16": '"epoch"\t"val"\n0\t0.5\n2\t0.00001\n'.encode("utf-16"),
    "one column": "val\n0.5\n1e-5\n",
    "from NumPy": "# epoch, val\n0, 5.0e-01\n2, 1.0e-05\n",
    "a header again": "epoch,val\n0,0.5\nval,epoch\n1e-5,2\n",
    "JSON lines": "\n".join(map(json.dumps, ROWS)),
    "a list": json.dumps(ROWS, indent=2),
    "from Keras": json.dumps({"loss": [3, 2], "val": [0.5, 1e-5]}),
    "from pandas": json.dumps({"val": {"0": 0.5, "1": None, "2": 1e-5}}),
    "from Hugging Face": json.dumps({"best_metric": 0.5, "log_history": ROWS}),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_each_way_of_saving_gives_the_same_rows(tmp_path, follow, content):
    logged = follow()
    (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
    assert ending(logged) == ([0.5, 1e-5], 1e-5)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("val\ntensor(0.5)\n", "has 'tensor(0.5)' for 'val' in line 2"),
        ('a,val\n1,"1,234"\n', "'1,234'"),
        ("a,val\n1,0,5\n", "more cells in line 2"),
        ("val,val\n1,2\n", "two columns"),
        ("{'val': 1}", "no valid JSON"),
        ('{"train": [{"val": 1}], "test": [{"val": 2}]}', "under each of train, test"),
    ],
)
def test_a_doubtful_file_fails_with_its_cause(tmp_path, follow, content, words):
    logged = follow()
    (tmp_path / "log").write_text(content)
    with pytest.raises(UnfairError, match="wrote log, which") as refusal:
        ending(logged)
    assert words in str(refusal.value)


def test_a_file_is_followed_through_half_rows_and_rewrites(tmp_path, follow):
    logged, heard = follow(), []
    for content in ["val\n0.5\n0.2", "val\n0.5\n0.25\n", "", "loss,val\n,0.5\n", "loss,val\n,0.5\n,0.25\n9,\n,nan\n"]:
        (tmp_path / "log").write_text(content)
        heard.append(values(logged))
    assert (heard, ending(logged)) == ([[0.5], [0.25], [], [], ["nan"]], ([], "nan"))


def test_a_file_that_is_written_anew_for_each_step_gives_each(tmp_path, follow):
    logged = follow(metric="test.auc")
    for auc in (0.1, 0.25):
        (tmp_path / "log").write_text(json.dumps({"train": {"auc": 1}, "test": {"auc": auc}}))
        assert logged.take() == [{"test.auc": auc, "train.auc": 1}]


@pytest.mark.parametrize(
    ("mode", "text", "expected"),
    [("a", "", ([], None)), ("a", "2\n", ([2], 2)), ("a", "\n", ([], None)), ("w", "val\n3\n", ([3], 3))],
)
def test_what_was_there_before_the_trial_is_never_read(tmp_path, follow, mode, text, expected):
    (tmp_path / "log").write_text("val\n99\n")
    os.utime(tmp_path / "log", (0, 0))
    logged = follow()
    with (tmp_path / "log").open(mode) as file:
        file.write(text)
    assert ending(logged) == expected


def test_neither_touching_an_old_file_nor_saving_it_with_one_more_row_gives_its_rows(tmp_path, follow):
    (log := tmp_path / "log").write_text('[{"val": 99}]')
    os.utime(log, (0, 0))
    touched, extended = follow(), follow()
    log.touch()
    assert ending(touched) == ([], None)
    log.write_text('[{"val": 99}, {"val": 1}]')
    assert ending(extended) == ([1], 1)


def test_a_trial_that_writes_what_was_there_has_its_result(tmp_path, follow):
    (log := tmp_path / "log").write_text("val\n1\n")
    os.utime(log, (0, 0))
    logged = follow()
    time.sleep(0.02)  # the clock of a file's times is coarse
    log.write_text("val\n1\n")
    assert ending(logged) == ([1], 1)


def test_a_pattern_finds_the_new_one_of_several_files_and_refuses_two(tmp_path, follow):
    def log(version, value):
        (tmp_path / f"version_{version}").mkdir()
        (tmp_path / f"version_{version}" / "metrics.csv").write_text(f"val\n{value}\n")

    log(0, 99)
    logged = follow("version_*/metrics.csv")
    log(1, 1)
    assert ending(logged) == ([1], 1)
    log(2, 2)
    with pytest.raises(UnfairError, match=r"both version_1/metrics\.csv and version_2"):
        ending(logged)


@pytest.mark.slow
@pytest.mark.parametrize("as_tensors", [False, True])
def test_events_that_pytorch_has_written(tmp_path, follow, as_tensors):
    import torch
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path / "runs" / "old") as writer:
        writer.add_scalar("val/loss", 99)
    logged = follow("runs", "tensorboard", "val/loss")
    with SummaryWriter(tmp_path / "runs" / "new") as writer:
        writer.add_histogram("weights", torch.arange(9), 0)
        writer.add_text("notes", "text")
        writer.add_scalar("val/loss", 0.1, 0, new_style=as_tensors)
        writer.flush()
        assert logged.take() == [{"val/loss": 0.1, "step": 0}]
        writer.add_scalar("train/loss", 7, 300, new_style=as_tensors)
        writer.add_scalar("val/loss", -1 / 3, 300, new_style=as_tensors, double_precision=as_tensors)
    last = -1 / 3 if as_tensors else -0.33333334
    assert (ending(logged, "val/loss"), logged.result()["step"]) == (([last], last), 300)
    assert describe_files(tmp_path, str)["runs/new/"] == ["val/loss", "train/loss"]


@pytest.mark.slow
def test_events_that_tensorboard_has_written_as_tensorflow_does(tmp_path, follow):
    from tensorboard.summary import Writer

    logged = follow(".", "tensorboard")
    for folder, value in (("validation", 0.25), ("train", 0.5)):
        (writer := Writer(str(tmp_path / folder))).add_scalar("val", value, step=1)
        writer.close()
        if folder == "validation":
            assert ending(logged) == ([0.25], 0.25)
    with pytest.raises(UnfairError, match="in both train and validation"):
        ending(logged)
