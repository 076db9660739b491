"""Changing a run while it goes, from the command line."""

import json
import signal
import textwrap
import time
from pathlib import Path

import pytest

from nni_airflow.engine.dispatch.closing import release
from nni_airflow.engine.searches.attempts import judge
from nni_airflow.engine.steering.inbox import INBOX, submit
from nni_airflow.engine.stored.trial import Attempt, Trial
from nni_airflow.errors import InputError
from nni_airflow.runner.messages import Ended
from nni_airflow.testing import eventually
from tests.support.hosts import machine, remote
from tests.support.project import choice, uniform
from tests.sweeps.test_pipelines import counts, link, pipeline, stage

GATED = """
    print("began", number)
    note("began", json.dumps(parameters))
    if number >= int(os.environ.get("FREE", 0)):
        wait_for("go")
    print("ended")
    nni.report_final_result(parameters["x"])
"""


def going(project, began=1, script=GATED, free=0, **keys):
    process = project.write(script, env={"FREE": free}, **keys).start("--json")
    project.await_notes("began", began)
    return process


def finish(project, process):
    project.signal("go")
    assert process.wait(120) == 0, process.errors()
    return process.json()


@pytest.mark.slow
def test_a_stopped_trial_is_cancelled_with_who_did_it_and_the_sweep_goes_on(project):
    process = going(project)
    project.cli("--trial", "0", command="stop")
    eventually(lambda: project.states()[0] == "CANCELED")
    assert "neither running nor waiting" in project.refusal("--trial", "0", command="stop")
    finish(project, process)
    (request,) = project.open().read_state().requests.values()
    assert project.states() == ["CANCELED", "SUCCEEDED", "SUCCEEDED"]
    assert project.trials()[0]["reason"] == f"{request.by} stopped it"
    assert "The run has ended" in project.refusal("--max-trial-number", "9", command="update")


@pytest.mark.slow
def test_budget_concurrency_and_added_trials_outlast_the_dispatcher(project):
    process = going(project, tuner={"name": "TPE"})
    project.cli("--max-trial-number", "5", "--trial-concurrency", "3", "--add-trial", "{x: -7}", command="update")
    project.await_notes("began", 3)
    project.cli("--add-trial", '{"x": 1e-5}', command="update")
    process.kill()
    project.signal("go")
    assert project.run("--resume")["best"]["parameters"] == {"x": -7}
    assert project.states() == ["SUCCEEDED"] * 7
    assert (
        project.write(GATED, env={"FREE": 0}, tuner={"name": "TPE"}, maxTrialNumber=6).run("--resume")["trials"][
            "SUCCEEDED"
        ]
        == 8
    )


@pytest.mark.parametrize("name", ["Auto", "TPE", "GridSearch", "CMA-ES", "Hyperband"])
@pytest.mark.slow
def test_a_new_search_space_holds_for_later_trials_also_after_a_crash(project, name):
    keys = {"tuner": {"name": name}, "objective": {"mode": "minimize"}, "maxTrialNumber": 8, "free": 2}
    process = going(project, 3, **keys)
    space = project.add("space.json", json.dumps({"x": uniform(5, 6), "new": choice("a", "b")}))
    project.cli("--search-space", str(space), command="update")
    project.cli("--trial", "2", command="stop")
    project.await_notes("began", 4)
    process.kill()
    project.signal("go")
    project.run("--resume")
    assert [trial["parameters"]["x"] >= 5 for trial in project.trials()] == [False] * 3 + [True] * 5


def test_finishing_early_succeeds_with_the_best_so_far_and_later_stages_run(project):
    script = (
        "note('began'); parameters.get('A') == 3 and wait_for('never'); nni.report_final_result(parameters.get('A', 0))"
    )
    stages = {"first": stage(A=[1, 2, 3, 4], reduce=1), "second": stage(inputs={"best": link("first.value")})}
    process = pipeline(project, stages, script, trialConcurrency=1).start("--json")
    project.await_notes("began", 3)
    project.cli("--finish", command="stop")
    assert finish(project, process)["best"]["parameters"] == {"best": 2}
    project.run("--resume")
    assert counts(project) == {"first": 3, "second": 1}


def test_a_search_that_was_finished_early_goes_on_once_it_is_given_other_limits(project):
    process = going(project, 2, free=1)
    project.cli("--finish", command="stop")
    finish(project, process)
    assert project.run("--resume")["trials"]["SUCCEEDED"] == 1
    project.write(GATED, env={"FREE": 1}, maxTrialNumber=4).run("--resume")
    assert project.states() == ["SUCCEEDED", "CANCELED", "SUCCEEDED", "SUCCEEDED"]


@pytest.mark.slow
def test_in_a_pipeline_what_follows_is_spared_a_finish_and_keeps_what_it_refers_to(project):
    script = """
        note("began")
        if parameters.get("A") != 1:
            wait_for("go")
        nni.report_final_result(1)
    """
    stages = {"first": stage(A=[1, 2]), "second": stage(inputs={"a": link("first.parameters.A")})}
    process = pipeline(project, stages, script, trialConcurrency=2).start("--json")
    project.await_notes("began", 3)
    space = project.add("space.json", json.dumps({"B": choice(1)}))
    assert "stages.second" in project.refusal("--stage", "first", "--search-space", str(space), command="update")
    project.cli("--finish", command="stop")
    eventually(lambda: project.open().read_state().searches["first"].status == "SUCCEEDED")
    assert finish(project, process)["best"]["parameters"] == {"a": 1}


@pytest.mark.parametrize(
    ("name", "before", "after", "expected"),
    [
        ("Grid", {"x": choice(1, 2)}, {"x": choice(1, 2, 3)}, [{"x": 3}]),
        (
            "Grid",
            {"x": choice(1, 2)},
            {"x": choice(1), "y": choice("a", "b")},
            [{"x": 1, "y": "a"}, {"x": 1, "y": "b"}],
        ),
        ("Batch", {"s": choice({"x": 1}, {"x": 2})}, {"s": choice({"x": 3}, {"x": 2}, {"x": 1})}, [{"x": 3}]),
    ],
)
@pytest.mark.slow
def test_a_grid_with_a_new_space_runs_each_new_point_and_no_old_one(project, name, before, after, expected):
    keys = {"tuner": {"name": name}, "maxTrialNumber": None, "trialConcurrency": 2}
    process = going(project, 2, free=1, searchSpace=before, **keys)
    project.cli("--search-space", str(project.add("space.json", json.dumps(after))), command="update")
    project.await_notes("began", 3)
    process.kill()
    project.signal("go")
    project.run("--resume")
    assert [trial["parameters"] for trial in project.trials()] == [{"x": 1}, {"x": 2}, *expected]


@pytest.mark.slow
def test_a_space_that_a_custom_tuner_chokes_on_is_refused_and_the_run_goes_on(project):
    tuner = """
        from nni.tuner import Tuner

        class Lowest(Tuner):
            def update_search_space(self, space):
                self.x = space["x"]["_value"][0]

            def generate_parameters(self, parameter_id, **_):
                return {"x": self.x}

            def receive_trial_result(self, *_, **__):
                pass
    """
    project.add("lowest.py", textwrap.dedent(tuner))
    process = going(project, tuner={"className": "lowest.Lowest", "codeDirectory": "."})
    space = project.add("space.json", json.dumps({"x": {"value": [5]}}))
    assert "KeyError('_value')" in project.refusal("--search-space", str(space), command="update")
    space.write_text(json.dumps({"x": choice(5)}))
    project.cli("--search-space", str(space), command="update")
    finish(project, process)
    assert [trial["parameters"]["x"] for trial in project.trials()] == [0, 5, 5]


@pytest.mark.slow
def test_requests_that_are_made_before_any_dispatcher_take_effect(project):
    keys = {"searchSpace": {"x": choice(1, 2, 3, 4)}, "tuner": {"name": "Grid"}, "maxTrialNumber": None}
    run = project.write("import time; time.sleep(1); nni.report_final_result(1)", **keys).plan()
    submit(run, run.read_state(), {"action": "import", "trials": [[{"x": 1}, 9]]}, "me")
    submit(run, run.read_state(), {"action": "update", "maxExperimentDuration": "1s"}, "me")
    project.run("--resume")
    assert [trial["parameters"] for trial in project.trials()] == [{"x": 2}]


def test_a_request_that_the_run_ends_before_taking_in_fails_and_is_taken_back(project):
    run = project.write().plan()
    process = project.start("--max-trial-number", "5", "--wait", "90", command="update")
    eventually(lambda: run.storage.names(INBOX))
    release(run, "Its DAG run was marked as failed.")
    assert process.wait(90) == 1
    assert "has ended before it could take the request in" in process.errors()
    assert not run.storage.names(INBOX)


def test_a_cancel_outlasts_the_dispatcher_that_took_it_in(project):
    script = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); note('began'); wait_for('go')"
    process = going(project, script=script, stopGracePeriod=600)
    run = project.open()
    submit(run, run.read_state(), {"action": "cancel"}, "me")
    eventually(lambda: run.read_state().requests)
    process.kill()
    project.signal("go")
    assert project.run("--resume", code=1)["reason"] == "me stopped it."
    assert len(project.trials()) == 1


def test_a_stopped_trial_is_not_rerun_if_it_fails_before_the_stop_reaches_it(project):
    stage = project.write(maxTrialRetries=3).plan().last
    attempt = Attempt("local", "e", "job", None, "folder", 0, "", stop_reason="me stopped it", stop_state="CANCELED")
    trial = Trial("search", 0, {}, {}, {}, None, "0", attempt=attempt)
    for end in (Ended("job", 0, "exit", 1), Ended("job", 0, "declined")):
        assert judge(trial, end, stage).state == "CANCELED"


@pytest.mark.parametrize("has_dispatcher", [True, False])
@pytest.mark.slow
def test_stop_leaves_nothing_running_and_the_run_can_be_resumed(project, has_dispatcher):
    process = going(project)
    if not has_dispatcher:
        process.kill()
    project.cli("--wait", "60" if has_dispatcher else "0", command="stop")
    assert process.wait(60) != 0
    eventually(lambda: not project.processes())
    assert project.open().read_state().status == "CANCELED"
    project.signal("go")
    assert project.run("--resume")["trials"]["SUCCEEDED"] == 3


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"action": "explode"}, "stopTrial"),
        ({"action": "update"}, "changes nothing"),
        ({"action": "update", "trialCommand": "rm"}, "unknown key 'trialCommand'"),
        ({"action": "update", "maxTrialNumber": 0}, "maxTrialNumber: 0"),
        ({"action": "update", "searchSpace": {"y": uniform()}}, "$parameters.x %> is in neither"),
        ({"action": "update", "searchSpace": {"x": uniform(2, 1)}}, "Swap them"),
        ({"action": "update", "searchSpace": {"x": choice("; rm")}}, "evaluates its parameters as code"),
        ({"action": "addTrial", "parameters": {"x": "0,01"}}, "is not a number"),
        ({"action": "addTrial", "parameters": {"x": 1, "data": "/etc"}}, "'data' is not in the search space"),
        ({"action": "addTrial", "parameters": {}}, "give a value for x"),
        ({"action": "finish", "stage": "serch"}, "Did you mean 'search'?"),
        ({"action": "finish"}, "has a result to finish with"),
        ({"action": "update", "trialConcurrency": 2, "stage": "serch"}, "Did you mean 'search'?"),
        ({"action": "update", "maxTrialNumber": 10**400}, "maxTrialNumber"),
        ({"action": "update", "searchSpace": {"x": {"_type": "layer_choice", "_value": [1]}}}, "nested choices"),
        ({"action": "import", "trials": [[{"y": 1}, 1]]}, "Each needs a value for x"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_at_once(project, request_, words):
    run = project.write(trialCommand="bash -c 'echo <% $parameters.x %>'", inputs={"data": "d"}).plan()
    state = run.read_state()
    state.searches["search"].variants.append({"upstream": {}})
    with pytest.raises(InputError) as refusal:
        submit(run, state, request_, "me")
    assert words in str(refusal.value)
    assert not run.storage.names("inbox")


@pytest.mark.parametrize(
    ("name", "request_", "words"),
    [
        ("PBT", {"action": "update", "searchSpace": {"x": uniform()}}, "only its limits"),
        ("PBT", {"action": "addTrial", "parameters": {"x": 1}}, "only its limits"),
        ("Hyperband", {"action": "import", "trials": [[{"x": 1}, 1]]}, "cannot take in trials"),
    ],
)
def test_what_would_upset_a_tuner_is_refused(project, name, request_, words):
    run = project.write(tuner={"name": name}).plan()
    with pytest.raises(InputError, match=words):
        submit(run, run.read_state(), request_, "me")


def test_an_added_trial_cannot_feed_code_to_a_command_that_evaluates_it(project):
    run = project.write(trialCommand="bash -c 'echo <% $parameters.x %>'", searchSpace={"x": ["a"]}).plan()
    state = run.read_state()
    state.searches["search"].variants.append({"upstream": {}})
    with pytest.raises(InputError, match="evaluates its parameters as code"):
        submit(run, state, {"action": "addTrial", "parameters": {"x": "$(rm)"}}, "me")


@pytest.mark.slow
def test_exported_trials_go_into_the_history_and_start_the_next_run(project):
    best = project.write("nni.report_final_result({'default': parameters['x'], 'more': 'text'})").run()["best"]
    exported = json.loads(project.cli("--format", "nni", command="trials").output())
    file = project.add("exported.json", json.dumps([*exported, {"parameter": {"x": 0}, "value": '"NaN"'}]))
    project.name = "other"
    project.write(warmStart=True)
    assert (
        "history of other: 3."
        in (done := project.cli(str(file), command="import", run_id=None)).errors() + done.output()
    )
    project.run()
    assert project.trials()[0]["parameters"] == best["parameters"]
    file.write_text('[{"parameter": 1}]')
    assert "entry 0" in project.refusal(str(file), command="import", run_id=None)


@pytest.mark.slow
def test_trials_that_are_imported_into_a_running_grid_are_not_run_again(project):
    process = going(project, searchSpace={"x": choice(1, 2, 3, 4)}, tuner={"name": "Grid"}, maxTrialNumber=None)
    file = project.add("exported.json", json.dumps([{"parameter": {"x": x}, "value": 99} for x in (2, 3)]))
    project.cli(str(file), command="import", run_id=None)
    assert finish(project, process)["best"]["value"] == 4
    assert [trial["parameters"]["x"] for trial in project.trials()] == [1, 4]


def test_logs_follow_a_trial_on_another_machine_and_the_run(project, host):
    process = going(project, trainingService=remote(machine(host, "box", project.variables)))
    trial, events = project.start("--trial", "0", "-f", command="logs"), project.start("--follow", command="logs")
    eventually(lambda: trial.output() == "began 0\n")
    tail = Path(project.open().storage.address("trials/search/0/tail.log"))
    eventually(lambda: tail.exists() and tail.read_text() == "began 0\n")
    finish(project, process)
    assert (trial.wait(60), trial.output()) == (0, "began 0\nended\n")
    assert (events.wait(60), events.output().count("succeeded with")) == (0, 3)
    assert "there is no trial 7" in project.refusal("--trial", "7", command="logs")


def test_doctor_checks_each_machine_and_says_how_to_fix_what_fails(project, host, set_gpus):
    set_gpus("16384 0 0 ok")
    machines = [
        machine(host, "good", project.variables),
        machine(host, "odd", project.variables, pythonPath="/nowhere"),
    ]
    project.write(trainingService=[{"platform": "local", "trialGpuNumber": 1}, remote(*machines)])
    airflow, root, local, good, odd = project.cli(command="doctor", run_id=None, code=1).output().splitlines()
    assert airflow.startswith("ok    Airflow 3.")
    assert [line.split()[0] for line in (root, local, good, odd)] == ["ok", "ok", "ok", "FAIL"]
    assert "MB free" in local
    assert "Python 3.8" in good
    assert "Name the one that holds python" in odd
    assert not list(host.home.iterdir())
    assert not list(project.root.rglob("plan.json"))


@pytest.mark.slow
def test_doctor_finds_and_removes_what_a_dead_run_left_and_spares_a_live_one(project):
    process = going(project, orphanTimeout=5)
    assert "the run one" not in project.cli("--clean", command="doctor", run_id=None).output()
    project.runner().send_signal(signal.SIGSTOP)  # so that its lease cannot end it
    process.kill()
    eventually(lambda: time.time() - project.open().read_state().heard_at > 5)
    eventually(
        lambda: (doctor := project.start(command="doctor", run_id=None)).wait(60) and "--clean" in doctor.output()
    )
    assert "removed" in project.cli("--clean", command="doctor", run_id=None).output()
    assert not project.processes()


def test_doctor_tells_of_a_clock_that_is_off(project, monkeypatch):
    from nni_airflow.config.loading import load_sweep
    from nni_airflow.engine.planning import checkup

    monkeypatch.setattr(checkup, "time", type("Late", (), {"time": lambda: time.time() - 3600, "sleep": time.sleep}))
    (finding,) = checkup.check_services(load_sweep(project.write().file), None, 60)
    assert (finding.is_fine, "ahead of" in finding.text) == (False, True)
