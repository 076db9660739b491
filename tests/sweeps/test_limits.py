"""How many trials run, where, and when the sweep stops."""

import pytest

from nni_airflow.testing import eventually
from tests.support.project import choice, uniform


def most_at_once(trials):
    return max(sum(other["started"] <= trial["started"] < other["ended"] for other in trials) for trial in trials)


@pytest.mark.slow
def test_a_hundred_trials_share_one_environment_and_one_set_up(project):
    project.write(maxTrialNumber=100, trialConcurrency=4, setupCommand='echo ran >> "$NOTES/setup"')
    summary, trials = project.run(), project.trials()
    assert project.states() == ["SUCCEEDED"] * 100
    assert summary["best"]["value"] == max(trial["parameters"]["x"] for trial in trials)
    assert len({trial["environment"] for trial in trials}) == len(project.notes("setup")) == 1
    assert 1 < most_at_once(trials) <= 4
    assert not project.processes()


def test_without_reuse_each_trial_has_a_fresh_environment(project):
    project.write(
        "assert not os.path.exists('dirt'); open('dirt', 'w'); nni.report_final_result(1)",
        trainingService={"platform": "local", "reuseMode": False},
        setupCommand='echo ran >> "$NOTES/setup"',
        maxTrialNumber=5,
        trialConcurrency=2,
    ).run()
    assert project.states() == ["SUCCEEDED"] * 5
    assert len({trial["environment"] for trial in project.trials()}) == len(project.notes("setup")) == 5


def test_a_list_of_services_is_one_pool_and_a_bad_one_is_only_a_warning(project):
    services = [{"platform": "local"}, {"platform": "local", "trialCommand": "python missing.py"}]
    project.write("wait_for('go'); nni.report_final_result(1)", trainingService=services, setupCommand="true")
    process = project.start()
    eventually(lambda: "No environment could start on local_2" in process.errors())
    project.signal("go")
    assert process.wait() == 0
    assert project.states() == ["SUCCEEDED"] * 3


def test_a_finite_space_ends_the_sweep(project):
    project.write(searchSpace={"x": choice(1, 2, 2, 3)}, tuner={"name": "TPE"}, maxTrialNumber=50, trialConcurrency=2)
    assert project.run()["best"]["value"] == 1
    assert sorted(trial["value"] for trial in project.trials()) == [1, 2, 3]


@pytest.mark.slow
def test_after_the_time_limit_running_trials_finish_and_none_starts(project):
    script = "time.sleep(3); nni.report_final_result(1); os._exit(0)"  # so that one commit has its result and its end
    project.write(script, maxExperimentDuration=2, maxTrialNumber=None).run()
    assert project.states() == ["SUCCEEDED"]
    project.run("--resume")
    assert project.states() == ["SUCCEEDED"]


@pytest.mark.parametrize(
    ("script", "keys", "failed", "reason"),
    [
        ("1 / 0", {}, 5, "The first 5 trials all failed"),
        ("1 / 0", {"maxTrialNumber": 2}, 2, "No trial gave a result"),
        ("1 / 0", {"maxFailedTrials": 7}, 7, "maxFailedTrials is 7"),
        ("nni.report_final_result(1 / (number % 2))", {"maxFailedTrials": 2}, 2, "maxFailedTrials is 2"),
    ],
)
def test_too_many_failures_fail_the_sweep(project, script, keys, failed, reason):
    summary = project.write(script, **{"maxTrialNumber": 50} | keys).run(code=1)
    assert (summary["status"], summary["trials"]["FAILED"]) == ("FAILED", failed)
    assert reason in summary["reason"]
    assert "ZeroDivisionError" in summary["reason"]


def test_medianstop_stops_a_poor_trial(project):
    script = """
        nni.report_intermediate_result({"default": parameters["x"]})
        time.sleep(600 if parameters["x"] < 5 else 0)
        nni.report_final_result(parameters["x"])
    """
    project.write(script, searchSpace={"x": choice(5, 1, 9)}, tuner={"name": "Grid"}, assessor={"name": "Medianstop"})
    project.run()
    assert project.states() == ["SUCCEEDED", "EARLY_STOPPED", "SUCCEEDED"]
    assert project.trials()[1]["reason"] == "Medianstop stopped it at step 1"


def test_several_objectives_give_a_pareto_front(project):
    points = [[1, 9], [2, 9], [3, 5], [1, 1], [5, 9.5]]
    summary = project.write(
        "nni.report_final_result(dict(zip(['size', 'accuracy'], parameters['p'])))",
        searchSpace={"p": choice(*points)},
        objective=[{"metric": "size", "mode": "minimize"}, {"metric": "accuracy", "mode": "maximize"}],
        tuner={"name": "NSGA-II"},
        maxTrialNumber=None,
    ).run()
    assert [trial["parameters"]["p"] for trial in summary["pareto"]] == [[1, 9], [5, 9.5]]
    assert summary["best"]["metrics"] == {"size": 1, "accuracy": 9}


def test_pbt_trials_hand_on_their_checkpoints(project):
    script = """
        load, save = (os.path.join(parameters[f"{use}_checkpoint_dir"], "epochs") for use in ("load", "save"))
        epochs = int(open(load).read()) + 1 if os.path.exists(load) else 1
        os.makedirs(os.path.dirname(save))
        open(save, "w").write(str(epochs))
        nni.report_final_result(epochs + parameters["x"])
    """
    tuner = {"name": "PBTTuner", "classArgs": {"optimize_mode": "maximize", "population_size": 3}}
    project.write(script, searchSpace={"x": uniform(0, 0.5)}, tuner=tuner, maxTrialNumber=9, trialConcurrency=2).run()
    assert [int(trial["value"]) for trial in project.trials()] == [1, 1, 1, 2, 2, 2, 3, 3, 3]
