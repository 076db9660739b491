"""A trial behaves as if it had been run by hand, in a fresh copy of the code folder."""

import os
import signal
from pathlib import Path

import pytest

from nni_airflow.runner.folders.layout import MOST_COPIED_BYTES, Layout
from tests.support.hosts import machine, remote
from tests.support.project import choice
from tests.sweeps.test_pipelines import link

MODES = ["environment", "imports", "process"]


def grid(*values, **keys):
    tuner = {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}
    return {"searchSpace": {"x": choice(*values)}, "tuner": tuner, "maxTrialNumber": None, **keys}


def files_in(folder):
    found = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def large(project, name):
    with project.add(name, "original").open("r+b") as file:
        file.truncate(MOST_COPIED_BYTES + 1)
    return project.folder / name


@pytest.fixture(params=["local", "remote"])
def place(request, project):
    """The keys that say where trials run."""
    if request.param == "local":
        return {}
    return {"trainingService": remote(machine(request.getfixturevalue("host"), "box", project.variables))}


ISOLATED = """
    x = parameters["x"]
    found = {name for name in os.listdir(".") if name not in ("nni", "__pycache__")}
    assert found == {"config.yml", "trial.py", "notes.txt", "doomed", "from-setup"}, found
    assert open("notes.txt").read() == "as shipped" and os.listdir("doomed") == ["file"]
    os.makedirs("runs/exp")
    for name in ("best.ckpt", "runs/exp/last.pt", "notes.txt", "from-setup"):
        with open(name, "a") as file:
            file.write(f" {x}")
    __import__("shutil").rmtree("doomed")
    note(f"wrote-{x}"), wait_for(f"wrote-{x + 1 if x % 2 else x - 1}")
    nni.report_final_result(float(open("best.ckpt").read()))
"""


def check_isolation(project, **keys):
    project.add("notes.txt", "as shipped"), project.add("doomed/file", "")
    keys = grid(1, 2, 3, 4, trialConcurrency=2, setupCommand="printf made > from-setup", **keys)
    best = project.write(ISOLATED, **keys).run()["best"]
    assert [trial["value"] for trial in project.trials()] == [1, 2, 3, 4]
    expected = {"best.ckpt": " 4", "runs/exp/last.pt": " 4", "notes.txt": "as shipped 4", "from-setup": "made 4"}
    assert files_in(best["output"]) == expected
    assert files_in(project.folder).keys() == {"config.yml", "trial.py", "notes.txt", "doomed/file"}
    assert not list(project.root.rglob("work"))


@pytest.mark.parametrize("mode", MODES)
def test_no_trial_sees_what_another_wrote_and_the_winners_files_are_its_output(project, place, mode):
    check_isolation(project, trialReuse=mode, **place)


@pytest.mark.parametrize("mode", MODES)
def test_no_original_changes_and_a_large_file_cannot_be_changed_in_place(project, mode):
    big, _ = large(project, "models/big.bin"), project.add(".nniignore", "models/")
    small, before = project.add("models/model.txt", "production"), big.stat()
    script = """
        assert open("models/model.txt").read() == "production" and open("models/big.bin").read(8) == "original"
        subprocess.run("echo trial > models/model.txt; echo new > models/new.txt", shell=True)
        if parameters["x"] == "replace":
            open("draft", "w").write("trial"), os.replace("draft", "models/big.bin")
        else:
            with open("models/big.bin", parameters["x"]) as file:
                file.write("trial")
        nni.report_final_result(1)
    """
    project.write(script, **grid("w", "a", "replace", "r+", trialReuse=mode)).run()
    assert project.states() == ["SUCCEEDED", "FAILED", "SUCCEEDED", "FAILED"]
    for trial in project.trials()[::2]:
        assert files_in(trial["output"]) == {
            "models/big.bin": "trial",
            "models/model.txt": "trial\n",
            "models/new.txt": "new\n",
        }
    for trial in project.trials()[1::2]:
        assert "sharedPaths: 'models/big.bin'" in trial["reason"]
    assert (big.stat().st_mtime_ns, small.read_text()) == (before.st_mtime_ns, "production")
    assert sorted(os.listdir(big.parent)) == ["big.bin", "model.txt"]


def test_a_program_that_cannot_be_kept_from_changing_a_linked_file_fails_and_so_do_those_after_it(project):
    large(project, "data/big.bin")
    script = "subprocess.run(f'[ {number} = 1 ] && echo >> data/big.bin', shell=True); nni.report_final_result(number)"
    assert "No trial can be called the best" in project.write(script).run(code=1)["reason"]
    assert all("data/big.bin was changed in place" in trial["reason"] for trial in project.trials()[1:])
    project.write(setupCommand="echo >> data/big.bin")
    assert "setupCommand ran while data/big.bin was changed in place" in project.run(run_id="two", code=1)["reason"]


@pytest.mark.slow
def test_a_large_model_from_a_run_by_hand_is_not_overwritten_by_compiled_code(project):
    model = large(project, "best.ckpt")
    script = "subprocess.run(f'echo {number} > best.ckpt', shell=True); nni.report_final_result(number)"
    project.write(script, maxTrialNumber=2).run()
    assert [files_in(trial["output"]) for trial in project.trials()] == [{"best.ckpt": "0\n"}, {"best.ckpt": "1\n"}]
    assert model.stat().st_size > MOST_COPIED_BYTES


def test_models_are_copied_only_up_to_their_own_limit(tmp_path):
    sizes = {"model.pt": 100, "data/train.pt": 1000, "data/test.pt": 500, "table.csv": 100, "small.csv": 60}
    for name, megabytes in sizes.items():
        (tmp_path / "code" / name).parent.mkdir(exist_ok=True)
        with (tmp_path / "code" / name).open("wb") as file:
            file.truncate(megabytes * 2**20)
    Layout(str(tmp_path / "code"), os.listdir(tmp_path / "code")).fill(str(tmp_path))
    assert {name for name in sizes if not (tmp_path / name).is_symlink()} == {"model.pt", "small.csv"}


def test_a_large_data_folder_simply_works_and_is_not_copied(project):
    for part in range(150):
        with project.add(f"data/part-{part}.bin", "x").open("r+b") as file:
            file.truncate(10 * 2**20)
    script = f"""
        assert all(open(f"data/{{name}}").read(1) == "x" for name in os.listdir("data"))
        paths = (os.path.join(parent, name) for parent, _, names in os.walk({str(project.root)!r}) for name in names)
        note("bytes", sum(os.lstat(path).st_size for path in paths if "/." not in path))
        nni.report_final_result(len(os.listdir("data")))
    """
    assert project.write(script, maxTrialNumber=1).run()["best"]["value"] == 150
    assert int(project.notes("bytes")[0]) < 2**20


def test_files_keep_their_times(project, place):
    for name, time in (("cache.txt", 1_700_000_000_123_456_789), ("data/raw.txt", 1_700_000_000_123_456_999)):
        os.utime(project.add(name, ""), ns=(time, time))
    script = """
        times = [os.stat(name).st_mtime_ns % 10**12 for name in ("cache.txt", "data/raw.txt")]
        open("cache.txt", "w").close()
        nni.report_final_result({"default": 1, "times": times})
    """
    project.write(script, maxTrialNumber=2, **place).run()
    assert [trial["metrics"]["times"] for trial in project.trials()] == [[123_456_789, 123_456_999]] * 2


def test_a_later_stage_finds_what_its_own_ancestors_wrote_and_cannot_change_it(project, place):
    start = project.add("start.txt", "10")
    project.add("stale.txt", "")
    script = """
        def add(path, gain):
            total = int(open(path).read()) + gain
            with open(path, "w") as file:
                file.write(str(total))
            return total
        if os.environ["NNI_STAGE"] == "first":
            os.remove("stale.txt")
            for path in ("features.txt", os.environ["NNI_OUTPUT_DIR"] + "/weights.txt"):
                with open(path, "w") as file:
                    file.write(str(add(parameters["start"], 0) * parameters["x"]))
            nni.report_final_result(add(parameters["start"], 1))
        else:
            assert not os.path.exists("stale.txt")
            paths = parameters["start"], "features.txt", parameters["weights"]
            nni.report_final_result({"default": 1, "totals": [add(path, parameters["x"]) for path in paths]})
    """
    stages = {"first": {}, "second": {"inputs": {"weights": link("first.output") + "/weights.txt"}}}
    keys = {"resources": {"start": "start.txt"}, "inputs": {"start": "<% $resources.start %>"}, "keepOutputs": "all"}
    project.write(script, stages=stages, **grid(1, 2, **keys, **place)).run()
    first, second = project.trials()[:2], project.trials()[2:]
    assert [trial["value"] for trial in first] == [11, 11]
    assert sorted(trial["metrics"]["totals"] for trial in second) == [
        [11, 11, 11],
        [11, 21, 21],
        [12, 12, 12],
        [12, 22, 22],
    ]
    assert (files_in(first[1]["output"]), start.read_text()) == ({"features.txt": "20", "weights.txt": "20"}, "10")


def test_what_an_ancestor_wrote_is_brought_to_another_machine_though_no_reference_names_it(project, host):
    script = """
        if os.environ["NNI_STAGE"] == "first":
            open("features.txt", "w").write("7")
        else:
            note("places", os.getcwd()), note(f"began-{number}"), wait_for(f"began-{1 - number}")
        nni.report_final_result(int(open("features.txt").read()))
    """
    services = [
        {"platform": "local", "trialConcurrency": 1},
        remote(machine(host, "box", project.variables, trialConcurrency=1)),
    ]
    stages = {"first": {"searchSpace": {}}, "second": {"inputs": {"score": link("first.value")}}}
    project.write(script, stages=stages, **grid(1, 2, trainingService=services, trialConcurrency=2)).run()
    assert ([trial["value"] for trial in project.trials()], len(set(project.notes("places")))) == ([7] * 3, 2)


@pytest.mark.parametrize("victims", ["the trial", "the runner", "all"])
def test_a_rerun_finds_what_its_earlier_attempt_saved(project, victims):
    script = """
        if not os.path.exists("old.ckpt"):
            open("old.ckpt", "w").write("5"), open("log.csv", "w").write("first")
            note("pid", os.getpid()), wait_for("never")
        os.rename("old.ckpt", "new.ckpt"), open("log.csv", "a").write(" second")
        nni.report_final_result(int(open("new.ckpt").read()))
    """
    process = project.write(script, maxTrialNumber=1, maxTrialRetries=1).start("--json")
    (pid,), runner = project.await_notes("pid"), project.runner()
    for victim in {"the trial": [int(pid)], "the runner": [runner.pid], "all": [runner.ppid(), runner.pid]}[victims]:
        os.kill(victim, signal.SIGKILL)
    assert process.wait(120) == 0, process.errors()
    best = process.json()["best"]
    assert (best["attempts"], files_in(best["output"])) == (2, {"new.ckpt": "5", "log.csv": "first second"})


@pytest.mark.parametrize("mode", MODES)
def test_each_trial_of_a_script_that_loops_keeps_its_own_output(project, place, mode):
    script = """
        output = os.environ["NNI_OUTPUT_DIR"]
        while parameters:
            nni.report_final_result(x := parameters["x"])
            for path in (f"{output}/model.txt", f"{output}/only-{x}", "weights.txt"):
                with open(path, "w") as file:
                    file.write(str(x))
            parameters = nni.get_next_parameter()
    """
    project.write(script, **grid(9, 5, 1, trialReuse=mode, keepOutputs="all", **place)).run()
    outputs = [files_in(trial["output"]) for trial in project.trials()]
    assert outputs == [dict.fromkeys(["model.txt", f"only-{x}", "weights.txt"], x) for x in "951"]


def test_shared_paths_and_paths_outside_are_shared(project, place):
    script = """
        for path in (paths := ("downloads/log.txt", "cache.db", "../outside.txt")):
            with open(path, "a") as file:
                file.write("x")
        nni.report_final_result(sum(len(open(path).read()) for path in paths))
    """
    best = project.write(script, sharedPaths=["downloads", "./cache.db"], **place).run()["best"]
    assert ([trial["value"] for trial in project.trials()], files_in(best["output"])) == ([3, 6, 9], {})
    if not place:
        assert (project.folder / "downloads" / "log.txt").read_text() == "xxx"
    project.write(sharedPaths="../data")
    assert "sharedPaths[0]: '../data' is not one file or folder inside" in project.refusal(command="validate")


def test_a_large_file_that_trials_keep_writing_is_stored_once(project):
    script = """
        open("download.bin", "wb").write(b"x" * 2**21), open("model.bin", "wb").write(bytes([number]) * 2**21)
        nni.report_final_result(1)
    """
    said = project.write(script).cli().errors()
    outputs = [Path(trial["output"]) for trial in project.trials()]
    assert [len({(folder / name).stat().st_ino for folder in outputs}) for name in ("download.bin", "model.bin")] == [
        1,
        3,
    ]
    assert said.count("the same large file, download.bin. It is stored once") == said.count("sharedPaths") == 1


def test_links_and_equal_names_lose_nothing(project):
    script = """
        output = os.environ["NNI_OUTPUT_DIR"]
        os.makedirs("checkpoint-500")
        for path, text in (("checkpoint-500/w", number), ("model", "here"), (f"{output}/model", "there")):
            with open(path, "w") as file:
                file.write(str(text))
        os.symlink("checkpoint-500", "best"), os.symlink(os.path.abspath("checkpoint-500/w"), f"{output}/weights")
        os.symlink(os.path.abspath("labels.txt"), f"{output}/labels")
        nni.report_final_result(-number)
    """
    project.add("labels.txt", "a b")
    output = Path(project.write(script, maxTrialNumber=2).run()["best"]["output"])
    assert os.readlink(output / "best") == "checkpoint-500"
    assert files_in(output) == {
        "checkpoint-500/w": "0",
        "weights": "0",
        "labels": "a b",
        "model": "there",
        "working-folder/model": "here",
    }


def test_local_trials_have_private_copies_of_credentials_which_end_with_them(project):
    names = [".env", "prod.env", "conf/.env"]
    originals = [project.add(name, f"API_KEY=FAKE-in-dotenv-{number}\n") for number, name in enumerate(names)]
    script = f"""
        for name in {names}:
            print(open(name).read().strip(), oct(os.stat(name).st_mode & 0o777))
        subprocess.run("echo LR=1 >> .env", shell=True)
        nni.report_final_result(1)
    """
    project.write(script, maxTrialNumber=2, setupCommand="echo >> prod.env").run()
    assert project.log(1) == "API_KEY=*** 0o600\n" * 3
    assert [path.read_text().count("\n") for path in originals] == [1, 1, 1]
    assert not [path for path in project.root.rglob("*") if path.is_file() and b"in-dotenv" in path.read_bytes()]


@pytest.mark.slow
def test_large_data_behind_a_link_is_whole_though_parts_of_it_are_ignored(project, tmp_path):
    for name in ("data/tmp/a", "data/.git/HEAD"):
        project.add(name, "")
    large(project, "data/train.bin"), project.add(".nniignore", "tmp/")
    (project.folder / "data").symlink_to((project.folder / "data").rename(tmp_path / "outside"))
    assert (
        project.write("nni.report_final_result(len(os.listdir('data')))", maxTrialNumber=1).run()["best"]["value"] == 3
    )


@pytest.mark.parametrize("mode", MODES)
def test_a_path_through_the_code_folders_own_name_leads_to_the_trials_copy(project, mode):
    script = f"""
        with open({f"../{project.folder.name}/best.ckpt"!r}, "a") as file:
            file.write(str(number))
        nni.report_final_result(1)
    """
    project.write(script, maxTrialNumber=2, trialReuse=mode).run()
    assert [files_in(trial["output"]) for trial in project.trials()] == [{"best.ckpt": "0"}, {"best.ckpt": "1"}]


def test_what_trials_make_or_replace_in_shared_places_reaches_the_user_and_later_trials(project):
    project.add("../table.csv", "head"), project.add("results.csv", "head")
    script = """
        os.makedirs("../models", exist_ok=True)
        open(f"../models/{number}", "w").write(str(len(os.listdir("../models"))))
        for path in ("../table.csv", "results.csv"):
            open("draft", "w").write(f"{open(path).read()} {number}")
            os.replace("draft", path)
        nni.report_final_result(1)
    """
    project.write(script, maxTrialNumber=2, sharedPaths=["results.csv"]).run()
    assert files_in(project.folder.parent / "models") == {"0": "1", "1": "2"}
    assert [(project.folder / name).read_text() for name in ("../table.csv", "results.csv")] == ["head 0 1"] * 2
    assert [files_in(trial["output"]) for trial in project.trials()] == [{}, {}]


def test_of_two_trials_that_make_one_outside_file_at_once_neither_loses_it(project):
    script = "open('../log.csv', 'a').write(str(number)); note('wrote'); wait_for('go'); nni.report_final_result(1)"
    process = project.write(script, maxTrialNumber=2, trialConcurrency=2).start()
    project.await_notes("wrote", 2)
    project.signal("go")
    assert process.wait(60) == 0
    (aside,) = project.root.rglob("output/outside/log.csv")
    assert {aside.read_text(), (project.folder.parent / "log.csv").read_text()} == {"0", "1"}
    assert "../log.csv" in process.errors()


@pytest.mark.slow
def test_the_full_name_that_a_trial_gives_a_shared_path_lasts_after_its_run_is_pruned(project):
    script = """
        if not os.path.exists("mlruns/location"):  # as MLflow records where an experiment's artifacts go
            open("mlruns/location", "w").write(os.path.abspath("mlruns/artifacts"))
        os.makedirs(location := open("mlruns/location").read(), exist_ok=True)
        open(os.path.join(location, os.environ["NNI_EXP_ID"]), "w").close()
        nni.report_final_result(1)
    """
    project.write(script, maxTrialNumber=1, sharedPaths=["mlruns/"], keepRuns=1)
    for run_id in "abc":
        project.run(run_id=run_id)
    assert len(os.listdir(project.folder / "mlruns/artifacts")) == 3
