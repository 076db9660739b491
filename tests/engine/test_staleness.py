"""Which changes make a resumed stage start over. Planning alone decides that, so these tests run no trial."""

import json
import os
import shutil
import time

import pytest

from nni_airflow.config.loading import load_sweep, sweep_from
from nni_airflow.engine.planning import baseline
from nni_airflow.engine.planning.planner import Resumption, plan_run
from nni_airflow.engine.stored import records as r
from nni_airflow.engine.stored.journal import Journal

GLOB = "import glob\nrows = [open(path).read() for path in glob.glob('data/*.csv')]"
COMMON = {"../common/scoring.py": "BONUS = 1", "../common/unused.py": "", "../common/README.md": ""}
IGNORED = {".nniignore": "data\nplots\n*.log", "data/a.csv": "1", "plots/a.png": ""}
TABLE = "stage,number,state,value,environment,attempts\nsearch,0,SUCCEEDED,1,local-0,1\n"


def change(project, files):
    for name, text in files.items():
        if text is None:
            (project.folder / name).unlink()
        else:
            project.add(name, text)


def begin(run):
    """Gives each stage a trial that has begun."""
    journal = Journal(run.storage)
    journal.take_over(time.time())
    journal.record(r.EnvironmentOpened("box-0", "box", True, time.time()))
    for name in run.pipeline:
        journal.record(r.Offered(name, [{"upstream": {}}], True))
        journal.record(r.Suggested(name, 0, {"x": 1}, None, 0, 0))
        journal.record(r.Assigned(name, 0, "box-0", name, None, "folder", 0, ""))
        journal.record(r.Began(name, 0, time.time()))
        journal.record(r.Finished(name, 0, "SUCCEEDED", [1], 1, None, time.time()))
    journal.record(r.EnvironmentClosed("box-0"))
    journal.record(r.Concluded("SUCCEEDED", None))
    journal.commit()
    return run


@pytest.fixture
def resume(project, caplog):
    """Returns why stages start over, by stage."""

    def resume(file=None, **options):
        caplog.clear()
        plan_run(file or load_sweep(project.file), str(project.root), "one", resumption=Resumption(**options))
        found = (message.partition(" starts over, because ") for message in caplog.messages)
        return {stage.removeprefix("The stage "): reason for stage, _, reason in found if reason}

    return resume


def as_the_first_release_stored_it(run):
    for name in run.pipeline:
        run.storage.remove(f"code/{name}-0.json")
    probe = run.storage.root / "clock"  # file times are coarser than the clock
    now = time.time()
    while probe.touch() or probe.stat().st_ctime <= now:
        pass


STALE = {
    "a glob": (GLOB, {"data/a.csv": "1"}, {"data/a.csv": "2"}, "data/a.csv is edited"),
    "one more match": (GLOB, {"data/a.csv": "1"}, {"data/b.csv": "2"}, "data/b.csv is new"),
    "one match less": (GLOB, {"data/a.csv": "1", "data/b.csv": ""}, {"data/a.csv": None}, "data/a.csv is gone"),
    "a library's own file": ("", {"vocab.json": "1"}, {"vocab.json": "2"}, "vocab.json is edited"),
    "a name that is put together": ("open(f'part-{n}.csv')", {}, {"part-2.csv": "1"}, "part-2.csv is new"),
    "a listed folder": ("os.listdir('.')", {}, {"more.csv": "1"}, "more.csv is new"),
    "notes as a corpus": ("load('corpus')", {"corpus/a.md": "1"}, {"corpus/a.md": "2"}, "corpus/a.md is edited"),
    "a setting in .env": ("", {".env": "SPLIT=1\nAPI_KEY=a"}, {".env": "SPLIT=2\nAPI_KEY=a"}, ".env is edited"),
    "a new file under any name": ("open(name())", {}, {"best.png": "1"}, "best.png is new"),
    "data named like a key": ("", {"answers.key": "1"}, {"answers.key": "2"}, "answers.key is edited"),
    "logs as data": ("", {"hdfs/a.log": "1"}, {"hdfs/a.log": "2"}, "hdfs/a.log is edited"),
    "a module that is loaded by its path": (
        "spec_from_file_location('s', Path(__file__).parent.parent / 'common/scoring.py')",
        COMMON,
        {"../common/scoring.py": "BONUS = 22"},
        "../common/scoring.py is edited",
    ),
    "ignored data": (GLOB, IGNORED, {"data/a.csv": "22"}, "data/a.csv is edited"),
    "an ignored module": ("import own", {".nniignore": "own.py", "own.py": ""}, {"own.py": "1"}, "own.py is edited"),
    "data beside it": ("open('../data/a.csv')", {"../data/a.csv": "1"}, {"../data/a.csv": "22"}, "../data/a.csv"),
    "data beside it, by pathlib": (
        "Path(__file__).parent.parent / 'data'",
        {"../data/a.csv": "1"},
        {"../data/a.csv": "22"},
        "../data/a.csv is edited",
    ),
    **{
        f"a module by {way}": (
            f"{line}\nfrom scoring import BONUS",
            COMMON,
            {"../common/scoring.py": "BONUS = 2"},
            "../common/scoring.py is edited",
        )
        for way, line in {
            "a literal": "sys.path.insert(0, '../common')",
            "os.path": "sys.path.append(os.path.join(os.path.dirname(__file__), '..', 'common'))",
            "pathlib": "ROOT = Path(__file__).parents[1]\nsys.path += [str(ROOT / 'common')]",
        }.items()
    },
    "a package in the folder above": (
        "sys.path.append('..')\nimport numpy, common.scoring as scoring",
        COMMON,
        {"../common/scoring.py": "BONUS = 2"},
        "../common/scoring.py is edited",
    ),
    "what such a module imports": (
        "sys.path.append('../common')\nimportlib.import_module('scoring')",
        COMMON | {"../common/scoring.py": "import unused"},
        {"../common/unused.py": "1"},
        "../common/unused.py is edited",
    ),
}
FRESH = {
    "nothing": (GLOB, {"data/a.csv": "1"}, {}),
    "the same content again": (GLOB, {"data/a.csv": "1"}, {"data/a.csv": "1"}),
    "logs and notes": (
        GLOB,
        {"out.log": "", "nohup.out": "", "NOTES.md": ""},
        {"out.log": "1", "nohup.out": "1", "NOTES.md": "1", ".idea/workspace.xml": "", ".trial.py.swp": ""},
    ),
    "a new table": (GLOB, {"data/a.csv": "1"}, {"t.csv": TABLE}),
    "a longer table": ("Path('data').glob('*.csv')", {"t.csv": TABLE}, {"t.csv": TABLE * 2}),
    "a table that is gone": (GLOB, {"t.csv": TABLE}, {"t.csv": None}),
    "a log that a script names": (
        "",
        {"go.sh": "nni-airflow run config.yml > out.txt", "out.txt": ""},
        {"out.txt": "Trials: 3 succeeded.\n"},
    ),
    "secrets in files": (
        "load_dotenv('.env')",
        {".env": "SPLIT=1\nAPI_KEY=a", "client.pem": "PRIVATE KEY a"},
        {".env": "SPLIT=1\nAPI_KEY=b", "client.pem": "PRIVATE KEY b"},
    ),
    "what is ignored and unread": (GLOB, IGNORED, {"plots/a.png": "1", "out.log": "1"}),
    "a neighbour that is not imported": (
        "sys.path.insert(0, '../common')\nimport scoring",
        COMMON,
        {
            "../common/unused.py": "1",
            "../common/README.md": "1",
            "../common/__pycache__/scoring.pyc": "",
            "../a.csv": "",
        },
    ),
}


@pytest.mark.parametrize("is_old", [False, True], ids=["", "stored without a baseline"])
@pytest.mark.parametrize("case", STALE | FRESH)
def test_a_stage_starts_over_for_what_it_may_read_and_for_nothing_else(project, resume, monkeypatch, case, is_old):
    script, before, after, *reason = (STALE | FRESH)[case]
    change(project.write(script), before)
    with monkeypatch.context() as patch:
        if is_old:  # that release shipped credentials
            patch.setattr("nni_airflow.engine.planning.snapshot._is_a_credential", lambda *_: False)
        run = begin(project.plan())
    if is_old:
        as_the_first_release_stored_it(run)
    change(project, after)
    found = resume()
    assert list(found) == ["search"] * len(reason)
    assert all(words in found["search"] for words in reason)
    assert (resume(), project.open().plan.revisions) == ({}, {"search": 1} if reason else {})


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"PYTHONPATH": "../common"}},
        {"env": {"LIB": "../common"}},
        {"trialCommand": "PYTHONPATH=$PYTHONPATH:$PWD/../common python trial.py"},
        {"trialCommand": "python ../common/main.py"},
        {"setupCommand": "pip install -e ../common"},
        "inherited",
    ],
    ids=str,
)
def test_a_module_is_found_by_the_sweeps_own_settings(project, resume, monkeypatch, keys):
    if keys == "inherited":
        monkeypatch.setenv("PYTHONPATH", str(project.folder.parent / "common"))
    project.write("import scoring", **{} if keys == "inherited" else keys)
    change(project, COMMON | {"../common/main.py": "import scoring"})
    begin(project.plan())
    change(project, {"../common/scoring.py": "BONUS = 2"})
    assert resume() == {"search": "its code has changed: ../common/scoring.py is edited."}


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"env": {"SPLIT": "hard", "API_TOKEN": "a"}}, "its env has changed: SPLIT is edited."),
        ({"env": {"API_TOKEN": "a", "FAST": "1"}}, "its env has changed: FAST is new, SPLIT is gone."),
        ({"setupCommand": "pip install xgboost==3"}, "setupCommand has changed."),
        ({"env": {"SPLIT": "easy", "API_TOKEN": "rotated"}}, None),
        ({"env": {"SPLIT": "easy", "API_TOKEN": "<% $variables.token %>"}}, None),
        ({"maxTrialNumber": 9}, None),
    ],
)
def test_variables_and_set_up_count_and_secrets_and_budgets_do_not(project, resume, keys, reason):
    first = {"env": {"SPLIT": "easy", "API_TOKEN": "a"}}
    begin(project.write("load('config.yml')", **first).plan())
    project.write("load('config.yml')", **first | keys)
    assert resume().get("search") == reason


def test_what_only_another_stage_reads_or_runs_concerns_only_that_one(project, resume):
    stages = {name: {"trialCommand": f"python {name}.py"} for name in "ab"}
    files = {"a.py": "", "b.py": f"{GLOB}\nsys.path.append('../common')\nimport scoring", "data/x.csv": "1"}
    change(project.write(stages=stages), files | COMMON)
    begin(project.plan())
    for edit in ({"data/x.csv": "2"}, {"../common/scoring.py": "2"}, {"b.py": files["b.py"] + "\n# better"}):
        before = project.open().plan.revisions.get("b", 0)
        change(project, edit)
        resume()
        assert project.open().plan.revisions == {"b": before + 1}


def test_a_stages_script_that_set_up_runs_too_concerns_all(project, resume):
    stages = {name: {"trialCommand": f"python {name}.py"} for name in "ab"}
    change(project.write(stages=stages, setupCommand="python b.py --prepare"), {"a.py": "", "b.py": ""})
    begin(project.plan())
    change(project, {"b.py": "1"})
    assert list(resume()) == ["a", "b"]


@pytest.mark.parametrize("options", [{"only": ["search"]}, {"rerun_failed": True}], ids=str)
def test_what_is_kept_despite_a_change_counts_as_current(project, resume, caplog, options):
    change(project.write(GLOB), {"data/a.csv": "1"})
    begin(project.plan())
    change(project, {"data/a.csv": "2"})
    assert resume(**options) == {}
    assert "although its data has changed: data/a.csv is edited" in caplog.text
    assert resume() == {}
    change(project, {"data/a.csv": "1"})
    assert list(resume()) == ["search"]


def test_a_change_is_found_in_more_linked_files_than_are_listed(project, resume, monkeypatch):
    monkeypatch.setattr(baseline, "MOST_LISTED", 2)
    change(project.write(GLOB), IGNORED | {"data/b.csv": "1", "data/c.csv": "1"})
    run = begin(project.plan())
    assert len(json.loads(run.storage.read("code/search-0.json"))["linked"]) == 2
    assert resume() == {}
    change(project, {"data/c.csv": "2"})
    assert resume() == {"search": "its data has changed: data/c.csv is edited."}


def test_linked_data_that_is_gone_or_swapped_for_an_older_file_counts(project, resume):
    change(project.write(GLOB), IGNORED | {"data/b.csv": "1"})
    begin(project.plan())
    change(project, {"data/a.csv": None})
    os.utime(project.add("data/b.csv", "2"), (1, 1))
    assert resume() == {"search": "its data has changed: data/b.csv is edited, data/a.csv is gone."}


def test_a_project_that_has_moved_keeps_a_run_that_has_no_baseline(project, resume, tmp_path):
    change(project.write("sys.path.append('../common')\nimport scoring"), COMMON)
    as_the_first_release_stored_it(begin(project.plan()))
    for folder in (project.folder, tmp_path / "common"):
        shutil.copytree(folder, tmp_path / "elsewhere" / folder.name)
    assert resume(load_sweep(tmp_path / "elsewhere" / project.folder.name / "config.yml")) == {}


def test_a_functions_sweep_ignores_the_rest_of_the_dag_folder(project, resume):
    keys = {"experimentName": "test", "trialFunction": "_dag.a:fit", "searchSpace": {"x": [1]}, "maxTrialNumber": 1}
    keys |= {"tuner": {"name": "Random", "classArgs": {"optimize_mode": "maximize"}}}

    def file(padding):
        made = {"_dag/a.py": b"\n" * padding + b"def fit(x):\n    return len(glob('data/*.csv'))"}
        return sweep_from(keys, project.add("a.py", ""), made, ships_folder=False)

    begin(plan_run(file(1), str(project.root), "one"))
    change(project, {"data/a.csv": "1", "other_dag.py": "1"})
    assert resume(file(2)) == {}
