"""Whatever a trial does with links, nothing of the user's is changed as its files are kept, put back or reset."""

import os
import shutil
import subprocess

import pytest

from nni_airflow.runner.folders.layout import LINK_MARK, MOST_COPIED_BYTES, Credentials, Layout
from nni_airflow.runner.folders.working_folder import NOTE_SUFFIX, WorkingFolder, recover_files
from nni_airflow.runner.folders.written_files import WrittenFiles

NAMES = [f"{number}.py" for number in range(20)]


@pytest.fixture
def real(tmp_path):
    (tmp_path / "real/__pycache__").mkdir(parents=True)
    for name in NAMES:
        (tmp_path / "real" / name).write_text("real")
    return tmp_path / "real"


@pytest.fixture
def code(tmp_path):
    (tmp_path / "work/code").mkdir(parents=True)
    return tmp_path / "work/code"


def folder_of(code, secret=()):
    return WorkingFolder(
        Layout(str(code), os.listdir(code), (), Credentials(secret, str(code.parent))),
        code.with_name("code.1"),
        code.parent,
    )


def trial(folder, output, command, upstream=()):
    output.mkdir()
    folder.begin(output, 0, upstream, is_rerun=False)
    printed = subprocess.check_output(command, shell=True, cwd=folder.path, text=True)
    folder.end()
    return printed


def is_whole(real):
    return (real / "__pycache__").is_dir() and all((real / name).read_text() == "real" for name in NAMES)


def test_a_folder_that_a_trial_has_replaced_by_a_link_is_put_back(tmp_path, code, real):
    shutil.copytree(real, code / "data")
    trial(folder := folder_of(code), tmp_path / "a", f"rm -r data; ln -s {real} data")
    assert is_whole(real)
    assert trial(folder, tmp_path / "b", "test ! -L data && ls data").split() == sorted(NAMES)


def test_a_link_that_an_upstream_trial_has_replaced_by_a_folder_is_not_followed(tmp_path, code, real):
    (code / "data").symlink_to(real)
    trial(folder := folder_of(code), tmp_path / "a", "rm data; mkdir data; echo own > data/0.py")
    assert trial(folder, tmp_path / "b", "cat data/*", [tmp_path / "a"]) == "own\n"
    assert is_whole(real)


def test_one_parents_changes_do_not_go_through_the_link_of_another(tmp_path, code, real):
    shutil.copytree(real, code / "data")
    trial(folder := folder_of(code), tmp_path / "a", f"rm -r data; ln -s {real} data")
    trial(folder, tmp_path / "b", "rm data/1.py; echo own > data/0.py")
    assert trial(folder, tmp_path / "c", "cat data/0.py", [tmp_path / "a", tmp_path / "b"]) == "own\n"
    assert is_whole(real)


@pytest.mark.parametrize("command", ["mv large.bin other.bin", "ln -s large.bin other.bin"])
def test_a_large_file_is_guarded_under_another_name_too(tmp_path, code, real, command):
    with (real / "large.bin").open("wb") as file:
        file.truncate(MOST_COPIED_BYTES + 1)
    Layout(str(real), ["large.bin"]).fill(str(code))
    trial(folder := folder_of(code), tmp_path / "a", command)
    assert trial(folder, tmp_path / "b", "readlink other.bin", [tmp_path / "a"]) == f"{real}{LINK_MARK}large.bin\n"


def test_a_change_that_keeps_the_size_and_the_time_is_noticed(tmp_path, code):
    for name in "ab":
        (code / name).write_text(name)
        os.utime(code / name, (1, 1))
    trial(folder := folder_of(code), tmp_path / "a", "sleep 0.02; cp -p a b")  # a clock's tick
    assert (trial(folder, tmp_path / "b", "cat b"), (tmp_path / "a/b").read_text()) == ("b", "a")


def test_a_link_to_a_folder_follows_its_files_where_they_are_put_aside(tmp_path, code):
    trial(folder_of(code), tmp_path / "a", f"mkdir -p runs/x; echo 1 > runs/x/m; ln -s $PWD/runs/x {tmp_path}/a/runs")
    assert (tmp_path / "a/runs/m").read_text() == "1\n"


def test_files_that_have_been_moved_outlast_a_runner_that_dies_just_then(tmp_path, code, monkeypatch):
    monkeypatch.setattr(WrittenFiles, "mend_links", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trial(folder_of(code), tmp_path / "a", "echo 1 > model")
    monkeypatch.undo()
    recover_files(code.parent.glob(f"*{NOTE_SUFFIX}"), ())
    assert (tmp_path / "a/model").read_text() == "1\n"


def test_an_edited_credential_is_neither_kept_nor_rescued(tmp_path, code):
    (code / ".env").write_text("KEY=1\n")
    trial(folder := folder_of(code, [".env"]), tmp_path / "a", "echo LR=1 >> .env; touch model")
    folder.begin(tmp_path / "b", 0, (), is_rerun=False)
    subprocess.check_call("! grep LR .env && sed -i s/1/2/ .env && touch model", shell=True, cwd=folder.path)
    recover_files(code.parent.glob(f"*{NOTE_SUFFIX}"), [".env"])
    assert [{"model", ".env"} & {*os.listdir(tmp_path / name)} for name in "ab"] == [{"model"}] * 2
    assert (code / ".env").read_text() == "KEY=1\n"
