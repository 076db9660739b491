"""A run whose sweep file is elsewhere, broken or gone, as when a task has another copy of the DAG bundle."""

import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.planning.root import check_root_lasts
from nni_airflow.engine.stored.run import Run
from nni_airflow.errors import InputError

SECRET = {"env": {"API_TOKEN": "hunter2-hunter2"}}
SCRIPT = "assert os.environ['API_TOKEN'] == 'hunter2-hunter2'; nni.report_final_result(1)"


def dispatch(address, sweep_file=None):
    (dispatcher := Dispatcher(Run.open(address, sweep_file and str(sweep_file)), None)).dispatch()
    return dispatcher.state


@pytest.mark.parametrize("through_a_link", [False, True], ids=["a version's folder", "git-sync's link"])
def test_secrets_resources_and_data_are_found_in_the_tasks_own_copy(project, tmp_path, through_a_link):
    project.add("data/rows.csv", "3"), project.add(".nniignore", "data/"), project.add("../table.txt", "4")
    script = f"{SCRIPT}; assert (open('data/rows.csv').read(), open(sys.argv[1]).read()) == ('3', '4')"
    keys = {"resources": {"table": "../table.txt"}, "trialCommand": "python trial.py <% $resources.table %>"}
    project.write(script, **SECRET, **keys)
    if through_a_link:
        (link := tmp_path / "current").symlink_to(project.folder)
        project.file = link / "config.yml"
    run = project.plan()
    (copy := tmp_path / "another worker").mkdir()
    file = project.folder.rename(copy / "bundle") / "config.yml"
    (tmp_path / "table.txt").rename(copy / "table.txt")
    if through_a_link:
        link.unlink(), link.symlink_to(file.parent)
    assert dispatch(run.address, project.file if through_a_link else file).status == "SUCCEEDED"
    assert project.states() == ["SUCCEEDED"] * 3


@pytest.mark.parametrize("typo", ["tunr: {}\n", "maxTrialNumber: [\n"])
def test_a_typo_does_not_hide_the_secrets(project, typo):
    run = project.write(SCRIPT, **SECRET).plan()
    project.file.write_text(typo + project.file.read_text())
    assert dispatch(run.address).status == "SUCCEEDED"


def test_without_the_file_an_environment_goes_on_and_only_a_new_one_fails(project):
    runs = [project.write(SCRIPT, **SECRET).plan(run_id) for run_id in ("one", "two")]
    project.environments.add(provision(runs[0], Services(runs[0])["local"], None).environment)
    project.file.unlink()
    cleared = Run.open(runs[0].address)
    assert not provision(cleared, Services(cleared)["local"], None).error
    assert dispatch(runs[0].address).status == "SUCCEEDED"
    state = dispatch(runs[1].address)
    assert state.status == "FAILED"
    assert "env.API_TOKEN is written out in the sweep file" in state.reason
    assert "config.yml: cannot be read" in state.reason


def test_a_secret_that_the_file_has_lost_is_not_given_as_empty(project):
    run = project.write(**SECRET).plan()
    project.write()
    assert "config.yml no longer has it" in dispatch(run.address).reason


def test_a_root_inside_a_version_of_the_bundle_is_refused(project):
    with pytest.raises(InputError, match="inside one version of the DAG bundle"):
        check_root_lasts(str(project.folder / "results"), in_a_pod=False, versioned=project.folder)
    check_root_lasts(str(project.root), in_a_pod=False, versioned=project.folder)
