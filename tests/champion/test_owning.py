"""Loading, restoring and pinning a champion, and the record that each version has."""

import json
import platform
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest

from nni_airflow import InputError, SweepError, load_champion
from nni_airflow.cli.main import main
from nni_airflow.engine.champion import actions
from nni_airflow.engine.champion.registry import Registry
from nni_airflow.engine.planning.snapshot import with_commit
from nni_airflow.platforms.base import Code
from tests.champion.test_contest import SAVING, facts, model, night
from tests.support import needs


def command(project, name, *flags):
    return project.cli("--json", *flags, command=name, run_id=None).json()


def test_a_serving_job_gets_the_summarys_champion_also_after_the_root_has_moved(project, tmp_path):
    with pytest.raises(InputError, match="has no champion"):
        load_champion("test", project.root)
    summary = night(project, "first")
    assert load_champion("test", project.root) == command(project, "champion") == summary
    moved = shutil.move(project.root, tmp_path / "moved")
    champion = load_champion("test", str(moved))
    assert model(champion) == "2 on mended"
    assert zipfile.is_zipfile(champion["record"]["code"])
    for version in (0, -1, 2, "1", True):
        with pytest.raises(InputError, match="version"):
            load_champion("test", moved, version=version)
    shutil.rmtree(champion["output"])
    with pytest.raises(SweepError, match="The files of version 1 are missing"):
        load_champion("test", moved)


@pytest.mark.slow
def test_a_restored_and_pinned_version_holds_until_it_is_unpinned(project):
    night(project, "good")
    night(project, "bad", data="broken", options=[3])
    restored = command(project, "champion", "--restore", "1", "--pin")
    assert (facts(restored), model(restored), restored["restoredFrom"]) == ((3, "restored", 0.92), "2 on mended", 1)
    assert (restored["parameters"], restored["runId"], restored["promotion"]) == ({"x": 2}, "good", 1)
    assert model(load_champion("test", project.root, version=2)) == "3 on broken"

    assert "unpin it first" in project.refusal("--retire", command="champion", run_id=None)
    held = night(project, "held", options=[9])
    assert (facts(held), "pinned" in held["reason"]) == ((3, "kept", 0.92), True)
    command(project, "champion", "--unpin")
    free = night(project, "free", options=[9])
    assert (facts(free), free["promotion"]) == ((4, "promoted", 0.99), 3)

    past = command(project, "history")
    assert [version["change"] for version in past["versions"]] == ["promoted", "promoted", "restored", "promoted"]
    assert [(one["action"], one["version"]) for one in past["actions"]] == [
        ("restored", 1),
        ("pinned", 3),
        ("unpinned", 3),
    ]
    assert all("@" in one["by"] and one["at"] for one in past["actions"])
    assert [load_champion("test", project.root, version=number)["version"] for number in (1, 2, 3, 4)] == [1, 2, 3, 4]
    assert "restored from 1" in project.cli(command="history", run_id=None).output()


@pytest.mark.slow
def test_three_versions_keep_their_files_and_every_record_outlasts_force_resume_and_pruning(project):
    def first():
        return load_champion("test", project.root, version=1)

    night(project, "run", options=[1], keepRuns=1)
    before = first()
    assert night(project, "run", "--force", options=[2], keepRuns=1)["version"] == 2
    assert night(project, "run", "--resume", options=[3], keepRuns=1, script=f"{SAVING}    # edited")["version"] == 3
    assert first() == before
    assert command(project, "champion", "--restore", "1")["version"] == 4
    for x in (5, 6):
        night(project, f"run {x}", options=[x], keepRuns=1)
    assert first() == before  # version 4 shares its files
    assert "edited" not in zipfile.ZipFile(before["record"]["code"]).read("trial.py").decode()
    assert [model(load_champion("test", project.root, version=n))[0] for n in (4, 5, 6)] == ["1", "5", "6"]
    assert len(project.open("run 6").history.storage.names("outputs")) == 3
    assert "its files were removed" in project.refusal("--restore", "3", command="champion", run_id=None)
    night(project, "run 7", options=[7], keepRuns=1)
    assert (first(), Path(before["output"]).exists()) == (before | {"output": None}, False)


@pytest.mark.parametrize("reuse", ["environment", "imports", "process"])
def test_a_versions_record_says_how_it_was_trained(project, reuse):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=project.folder, text=True).strip()

    project.add("notes.txt", "")
    git("init", "--quiet"), git("add", "."), git("commit", "--quiet", "--message", "First")
    champion = night(project, "one", "--logical-date", "2020-03-04", trialReuse=reuse, env={"MORE": '{"size": 5}'})
    record = champion["record"]
    assert (record["commit"], record["hasUncommittedChanges"]) == (git("rev-parse", "HEAD"), True)
    assert (record["python"], record["packages"]["scikit-learn"]) == (
        platform.python_version(),
        metadata.version("scikit-learn"),
    )
    assert (record["inputs"], record["logicalDate"]) == ({"data": "mended"}, "2020-03-04T00:00:00+00:00")
    assert (record["seed"], record["metrics"]) == (champion["seed"], {"default": 0.92, "size": 5})


@pytest.mark.slow
def test_the_record_has_the_python_that_trained_and_not_that_of_a_launcher_or_a_tool(project, tmp_path):
    (launcher := tmp_path / "launcher").write_text("import subprocess, sys\nsys.exit(subprocess.call(sys.argv[1:]))")
    project.add("train.sh", f"python {launcher} {needs.python38()} trial.py && python {launcher} true")
    record = night(project, "one", trialCommand="sh train.sh")["record"]
    assert (record["python"][:4], "scikit-learn" in record["packages"]) == ("3.8.", False)


def test_a_git_bundle_without_its_git_folder_gives_its_version_as_the_commit(tmp_path):
    assert [with_commit(Code("", []), tmp_path, version).commit for version in ("a1" * 20, "v2", None)] == [
        "a1" * 20,
        None,
        None,
    ]


def test_restores_that_come_at_once_get_a_number_each(project):
    night(project, "first")
    registry = Registry(project.open("first").history)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda by: actions.restore(registry, 1, by), "abcdefgh"))
    assert [version.number for version in registry.versions()] == list(range(9, 0, -1))


@pytest.mark.parametrize("damage", ["", '{"format": 2, "version": 5}', '{"format": 2}', "[]"])
def test_a_damaged_entry_is_not_taken_for_an_older_champion_and_a_restore_mends_it(project, damage):
    night(project, "first")
    project.cli("--restore", "1", command="champion", run_id=None)
    Path(project.root, "test", "_history", "champions", "000002.json").write_text(damage)
    with pytest.raises(SweepError, match=r"000002\.json is damaged.*--restore N"):
        load_champion("test", project.root)
    assert "is damaged" in project.cli(code=1, run_id="second").errors()
    assert command(project, "history")["champion"] is None
    assert command(project, "champion", "--restore", "1")["version"] == 3


def test_bad_requests_change_nothing_and_say_why(project, capsys):
    def refusal(*arguments):
        assert main([*arguments, "--root", str(project.root)]) == 2
        return capsys.readouterr().err

    assert "There is no history in" in refusal("champion", str(project.write().file))
    night(project, "first")
    file = str(project.file)
    assert "has no version 7. The latest is 1" in refusal("champion", file, "--restore", "7", "--pin")
    assert "--restore 1 --pin" in refusal("champion", file, "--version", "1", "--pin")
    project.write(readOnlyHistory=True)
    assert "readOnlyHistory" in refusal("champion", file, "--pin")
    assert main(["history", str(project.root / "test"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["actions"] == []
