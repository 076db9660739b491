"""Brief trials that are sent ahead, and wait at the runner."""

import pytest

from nni_airflow.engine.dispatch import sending_ahead
from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.steering.inbox import submit
from nni_airflow.engine.stored import records as r
from nni_airflow.testing import eventually


@pytest.fixture(autouse=True)
def all_trials_are_brief(monkeypatch):
    monkeypatch.setattr(sending_ahead, "_BRIEF_SECONDS", 600)  # so that a busy machine makes no difference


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
    assert project.states()[42:45] == ["WAITING"] * 3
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


def test_those_beyond_a_lowered_budget_are_withdrawn_and_run_if_it_is_raised_again(project, lined_up):
    process = project.start("--resume")
    project.cli("--max-trial-number", "44", command="update")
    eventually(lambda: len(project.open().read_state().searches["search"].waiting) == 6)
    let_go(project)
    assert process.wait(120) == 0, process.errors()
    assert project.states()[40:] == ["SUCCEEDED"] * 4 + ["CANCELED"] * 6
    assert [trial["attempts"] for trial in project.trials()[44:]] == [0] * 6
    project.file.write_text(project.file.read_text().replace("maxTrialNumber: 50", "maxTrialNumber: 47"))
    project.run("--resume")
    assert sorted(map(int, project.notes("began"))) == list(range(40, 47))


def test_a_stop_rule_withdraws_those_that_have_not_begun(project):
    script = "if number >= 30: wait_for(f'go{number}')\nnni.report_final_result(100 if number == 30 else 0)"
    keys = {"trialConcurrency": 2, "maxTrialNumber": 40, "stop": {"target": 100}}
    dispatcher = Dispatcher(project.write(script, **keys).plan(), lookup=None)

    def steer():
        progress = dispatcher.state.searches["search"]
        if len(progress.trials) == 40:
            let_go(project, range(30, 40) if len(progress.waiting) == 7 else [30])

    assert dispatcher.dispatch(on_turn=steer)
    assert project.states()[30:] == ["SUCCEEDED"] * 3 + ["CANCELED"] * 7
    summary = project.run("--resume")
    assert (summary["status"], summary["stoppedBy"], summary["trials"]["SUCCEEDED"]) == ("SUCCEEDED", "target", 33)


@pytest.mark.parametrize(
    ("tuner", "concurrency", "is_sent_ahead"),
    [("Auto", 2, True), ("TPE", 2, True), ("TPE", 1, False), ("Anneal", 2, False)],
)
def test_a_tuner_that_learns_misses_few_results(project, tuner, concurrency, is_sent_ahead):
    keys = {"trialReuse": "process", "trialConcurrency": concurrency, "maxTrialNumber": 70}
    script = "time.sleep(0.03); nni.report_final_result(parameters['x'])"
    run = project.write(script, tuner={"name": tuner}, objective={"mode": "maximize"}, **keys).plan()
    dispatcher, queues = Dispatcher(run, lookup=None), []

    def note(record):
        if isinstance(record, r.Assigned):
            queues.append((dispatcher.state.running - concurrency, len(dispatcher.state.searches["search"].finished)))

    dispatcher.active.journal.subscribe(note)
    assert dispatcher.dispatch()
    assert all(queued <= results / 20 for queued, results in queues)
    assert (len(queues), max(queued for queued, _ in queues) > 0) == (70, is_sent_ahead)


def test_a_set_of_repeats_is_withdrawn_whole_or_not_at_all(project):
    script = "if number >= 40: wait_for('go')\nnni.report_final_result(number)"
    run = project.write(script, trialConcurrency=2, maxTrialNumber=30, repeats=4).plan()
    dispatcher, requests = Dispatcher(run, lookup=None), [{"action": "update", "maxTrialNumber": 10}]

    def steer():
        progress = dispatcher.state.searches["search"]
        if requests and len(progress.finished) == 40 and all(not progress.trials[n].is_queued for n in (40, 41)):
            submit(run, dispatcher.state, requests.pop(), "someone")
        if dispatcher.state.requests and len(progress.running) == 4:
            project.signal("go")

    assert dispatcher.dispatch(on_turn=steer)
    assert (project.states()[:44], set(project.states()[44:])) == (["SUCCEEDED"] * 44, {"CANCELED"})


def test_one_that_has_begun_shows_as_running_over_the_websocket_too(project):
    script = "if number >= 30: wait_for('go')\nnni.report_final_result(number)"
    service = {"platform": "local", "channel": "websocket"}
    dispatcher = Dispatcher(project.write(script, maxTrialNumber=31, trainingService=service).plan(), lookup=None)
    assert dispatcher.dispatch(on_turn=lambda: project.states()[30:] == ["RUNNING"] and project.signal("go"))
