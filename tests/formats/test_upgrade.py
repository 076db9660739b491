"""The last release itself, taken from git, writes runs that today's code goes on with."""

import runpy
import sys

import pytest

from nni_airflow import load_champion
from nni_airflow.engine.comparing.runs import compare_runs
from nni_airflow.web.pages import offline_page
from nni_airflow.web.run_view import RunView
from tests.support.release import check_out

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    check_out("nni_airflow", folder)
    # As if it were installed, since it finds its platforms by their entry points.
    (info := folder / "nni_airflow-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: nni-airflow\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(
        "[nni_airflow.environments]\nlocal = nni_airflow.environments.local:LocalService"
    )
    return folder


@pytest.fixture
def old(release):
    """The release's command line."""
    code = f"import sys; sys.path.insert(0, {str(release)!r}); import nni_airflow.spec, nni_airflow.cli.main as cli"
    return [sys.executable, "-c", f"{code}; sys.exit(cli.main())"]


def test_its_finished_run_opens_and_its_champion_defends(project, old):
    script = """
        open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").write(os.environ["NNI_EXP_ID"])
        nni.report_final_result(parameters["x"])
    """
    before = project.write(script, champion={"repeats": 2, "candidates": 1}, warmStart=True).run(program=old)
    assert [trial["value"] for trial in project.trials()].count(before["best"]["value"]) == 3
    assert load_champion(project.name, project.root)["parameters"] == before["champion"]["parameters"]
    assert "snapshot" in offline_page(RunView(project.open()))
    after = project.run(run_id="two")["champion"]
    assert (after["version"], after["defender"]["parameters"]) == (2, before["champion"]["parameters"])
    assert project.trials("two")[0]["parameters"] == before["best"]["parameters"]
    comparison = compare_runs(project.open(), project.open("two"))
    assert (comparison["code"]["files"], comparison["searchSpace"]) == ([], [])
    assert comparison["config"] == [{"key": "trialReuse", "values": ["environment", "imports"]}]  # a new default


def test_its_run_that_was_killed_in_mid_sweep_is_resumed(project, old):
    script = "note('began', number); number < 2 or wait_for('go'); nni.report_final_result(parameters['x'])"
    process = project.write(script, maxTrialNumber=4).start(program=old)
    project.await_notes("began", 3)
    process.kill()
    process.wait()
    finished = project.trials()[:2]
    project.signal("go")
    assert project.run("--resume")["trials"]["SUCCEEDED"] == 4
    assert project.trials()[:2] == finished
    assert [project.notes("began").count(number) for number in "01"] == [1, 1]


def test_its_example_dags_build(tmp_path):
    for file in check_out("dags", tmp_path).glob("*.py"):
        built = runpy.run_path(str(file))
        assert not [dag for dag in built.get("dags", [built.get("dag")]) if "broken" in getattr(dag, "tags", ())]
