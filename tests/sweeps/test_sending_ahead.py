"""Brief trials that are sent ahead, and wait at the runner."""

import pytest

from nni_airflow.engine.dispatch import placement
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.testing import eventually


@pytest.fixture(autouse=True)
def all_trials_are_brief(monkeypatch):
    monkeypatch.setattr(placement, "_BRIEF_SECONDS", 600)  # so that a busy machine makes no difference


@pytest.fixture
def lined_up(project):
    """Without a dispatcher, trials 40 and 41 wait for a signal each, and 42 to 49 for their turn."""
    script = "if number >= 40: note('began', number), wait_for(f'go{number}')\nnni.report_final_result(number)"
    run = project.write(script, trialReuse="process", trialConcurrency=2, maxTrialNumber=50, maxTrialLosses=0).plan()
    provision(run, Services(run)["local"], lookup=None)
    dispatcher = Dispatcher(run, lookup=None)
    dispatcher.dispatch(
        on_turn=lambda: len(dispatcher.state.searches["search"].trials) == 50 and dispatcher.interrupt()
    )
    project.await_notes("began", 2)
    return run


def let_go(project, numbers=range(40, 50)):
    for number in numbers:
        project.signal(f"go{number}")


def test_they_keep_to_the_concurrency_and_can_be_stopped_or_adopted(project, lined_up):
    process = project.start("--resume")
    project.cli("--trial", "45", command="stop")
    eventually(lambda: project.states()[45] == "CANCELED")
    assert sorted(project.notes("began")) == ["40", "41"]
    let_go(project)
    assert process.wait(120) == 0, process.errors()
    assert [trial["value"] for trial in project.trials()] == [*range(45), None, *range(46, 50)]
    assert sorted(map(int, project.notes("began"))) == [*range(40, 45), *range(46, 50)]


@pytest.mark.slow
def test_they_follow_a_concurrency_that_is_changed(project, lined_up):
    process = project.start("--resume")
    project.cli("--trial-concurrency", "3", command="update")
    assert sorted(project.await_notes("began", 3)) == ["40", "41", "42"]
    project.cli("--trial-concurrency", "1", command="update")
    project.cli("--trial", "49", command="stop")
    eventually(lambda: project.states()[49] == "CANCELED")  # so the runner has heard what came before
    let_go(project)
    assert process.wait(120) == 0, process.errors()
    trials = project.trials()
    assert all(trials[n]["started"] >= max(t["ended"] for t in trials[:n]) for n in range(43, 49))


@pytest.mark.slow
def test_a_lost_environment_does_not_count_against_them(project, lined_up):
    project.runner().kill()
    eventually(lambda: not project.processes())
    let_go(project)
    project.run("--resume")
    assert project.states()[40:] == ["FAILED"] * 2 + ["SUCCEEDED"] * 8
    assert {trial["attempts"] for trial in project.trials()} == {1}


@pytest.mark.slow
def test_nor_does_a_sweep_that_is_stopped(project, lined_up):
    release(lined_up, "It was stopped.")
    let_go(project)
    project.run("--resume")
    assert [trial["attempts"] for trial in project.trials()[40:]] == [2] * 2 + [1] * 8


def test_none_is_sent_to_wait_behind_a_process_that_takes_trial_after_trial(project):
    script = "while parameters: nni.report_final_result(os.getpid()); parameters = nni.get_next_parameter()"
    run = project.write(script, trialReuse="imports", maxTrialNumber=30).plan()
    Dispatcher(run, lookup=None).dispatch()
    assert len({trial["value"] for trial in project.trials()}) == 1
