"""Constraints, `failIf`, stop rules, pacing and warnings."""

import itertools
import signal

import pytest

from nni_airflow import load_champion, load_study
from nni_airflow.config.loading import load_sweep
from nni_airflow.engine.stored.batches import Batches
from nni_airflow.engine.stored.records import Assigned, Elapsed
from nni_airflow.errors import InputError
from tests.support.project import choice, uniform
from tests.sweeps import test_optuna_objectives as objectives

pytestmark = pytest.mark.slow

GRID = {"tuner": {"name": "GridSearch"}, "objective": {"mode": "maximize"}, "maxTrialNumber": None}
SLOWER_IF_BETTER = "x = parameters['x']; nni.report_final_result({'default': x, 'latency': 10 * x, 'size': {'mb': 5}})"


def grid(project, values, script=SLOWER_IF_BETTER, **keys):
    """`x` goes through `values` in order, and they may repeat."""
    space = {"sets": choice(*({"x": value} for value in values))}
    return project.write(script, **GRID | {"searchSpace": space, "tuner": {"name": "Batch"}} | keys)


def test_a_trial_that_breaks_a_constraint_cannot_win_or_be_on_the_front(project):
    objective = [{"mode": "maximize"}, {"metric": "latency", "mode": "minimize"}]
    summary = grid(project, [1, 2, 3], constraints=["latency < 30", "size.mb<=5e0"], objective=objective).run()
    assert ([trial["value"] for trial in summary["pareto"]], summary["best"]["value"]) == ([2, 1], 2)
    assert (project.trials()[2]["value"], project.trials()[2]["reason"]) == (3, "it breaks latency < 30 with 30")
    assert [trial.number for trial in load_study(summary).best_trials] == [0, 1]


def test_it_is_not_passed_on_and_a_stage_without_a_search_need_not_report_the_metric(project):
    project.add("last.py", "import nni; nni.report_final_result(nni.get_next_parameter()['x'])")
    stages = {
        "first": {"searchSpace": {"x": [1, 2, 3]}},
        "last": {"trialCommand": "python last.py", "inputs": {"x": "<% $stages.first.value %>"}},
    }
    summary = project.write(
        SLOWER_IF_BETTER, searchSpace=None, stages=stages, constraints="latency <= 20", failIf="value < 2", **GRID
    ).run()
    assert (summary["best"]["value"], summary["stages"]["last"]["trials"]["SUCCEEDED"]) == (2, 2)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"constraints": "latency < 5"}, "The nearest miss is trial 1 (x=1): it breaks latency < 5 with 10."),
        ({"constraints": "latancy < 5"}, "no 'latancy', which constraints names. Report it. Did you mean 'latency'?"),
        ({"failIf": ["latency > 99", "default < 2.5"]}, "The best trial, 0, has default = 2, which is not good enough"),
        ({"failIf": "auc < 1"}, "cannot be checked"),
        ({"stop": {"total": {"cost": 5}}}, "The budget cannot be kept to. Trial 0: it reported no 'cost'"),
    ],
)
def test_a_sweep_that_cannot_keep_a_limit_fails_with_the_cause(project, keys, words):
    assert words in grid(project, [2, 1], **keys).run(code=1)["reason"]


@pytest.mark.parametrize(
    "keys",
    [
        *(
            {"constraints": text}
            for text in ("0 < x < 5", "x < 10ms", "x < 0,5", "__import__('os') < 1", "x < y", "x = 1")
        ),
        {"stop": {}},
        {"stop": {"total": {"cost": 1}}, "stages": {"one": {}, "two": {}}},
        {"stop": {"total": {"cost": 0}}},
        {"retryOn": ["TimeoutError"]},
        {"retryOn": ["rate limit"], "maxTrialRetries": 1},
    ],
    ids=str,
)
def test_a_limit_that_cannot_be_meant_is_refused_by_its_key(project, keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        load_sweep(project.write(**keys).file)


@pytest.mark.parametrize("is_an_objective", [False, True])
def test_the_tuner_learns_where_the_boundary_is(project, is_an_objective):
    keys = {
        "constraints": "latency <= 2",
        "maxTrialNumber": 60,
        "objective": {"mode": "maximize"},
        "trialReuse": "process",
    }
    if is_an_objective:
        source = """
            def objective(trial):
                trial.set_user_attr("latency", 10 * trial.suggest_float("x", 0, 1))
                return trial.params["x"]
        """
        objectives.write(project, source, **keys)
    else:
        project.write(SLOWER_IF_BETTER, tuner={"name": "TPE", "classArgs": {"seed": 1}}, **keys)
    assert 0.19 < project.run()["best"]["value"] <= 0.2
    assert sorted(trial["value"] for trial in project.trials()[30:])[15] < 0.3  # without the constraint, it is near 1


def test_a_tuner_that_knows_no_constraints_is_not_drawn_beyond_them(project):
    space, tuner = {"x": uniform(), "y": uniform()}, {"name": "CMA-ES", "classArgs": {"seed": 1}}
    keys = {"constraints": "latency <= 5", "maxTrialNumber": 90, "objective": {"mode": "maximize"}}
    project.write(SLOWER_IF_BETTER, searchSpace=space, tuner=tuner, trialReuse="process", **keys).run()
    assert sorted(trial["value"] for trial in project.trials()[60:])[15] < 0.6


def test_a_champion_stays_through_a_bad_run_and_yields_once_it_breaks_a_constraint(project):
    keys = {"champion": {"repeats": 2, "candidates": 1}}
    grid(project, [3], **keys).run()
    grid(project, [4], failIf="default < 5", **keys).run(run_id="two", code=1)
    grid(project, [2, 9], constraints="latency < 50", **keys).run(run_id="three")
    assert load_champion("test", project.root)["parameters"] == {"x": 3}
    champion = grid(project, [2], constraints="latency < 25", **keys).run(run_id="four")["champion"]
    assert (champion["parameters"], "The champion breaks the constraints" in champion["reason"]) == ({"x": 2}, True)


@pytest.mark.parametrize(
    ("keys", "count", "rule"),
    [
        ({"stop": {"target": 3}}, 4, "target"),
        ({"stop": {"target": 3}, "constraints": "latency < 30"}, 8, None),
        ({"stop": {"target": 0}, "objective": {"mode": "minimize"}}, 3, "target"),
        ({"stop": {"patience": 3}}, 7, "patience"),
        ({"stop": {"total": {"latency": 95}}}, 5, "total"),
        ({"stop": {"target": 9}}, 8, None),
    ],
)
def test_a_stop_rule_ends_the_sweep_as_a_success_and_is_named(project, keys, count, rule):
    summary = grid(project, [1, 2, 0, 3, 3, 1, 2, 9], **keys).run()
    assert (len(project.trials()), summary["stoppedBy"], summary["stages"]["search"]["stoppedBy"]) == (
        count,
        rule,
        rule,
    )
    assert project.run("--resume") == summary


def test_a_budget_counts_running_and_failed_trials_and_outlasts_a_crash(project):
    script = """
        note("began"), nni.report_intermediate_result({"cost": 0.1})
        number and wait_for("go")
        assert number != 1
        nni.report_final_result(1)
    """
    process = project.write(script, stop={"total": {"cost": 0.3}}, trialConcurrency=8, maxTrialNumber=None).start()
    project.await_notes("began", 3)
    process.send_signal(signal.SIGKILL)
    process.wait()
    project.signal("go")
    assert (project.run("--resume")["stoppedBy"], project.states()) == ("total", ["SUCCEEDED", "FAILED", "SUCCEEDED"])


def test_a_cheap_failure_does_not_let_many_trials_start(project):
    script = "nni.report_intermediate_result({'cost': 0}); nni.report_final_result({'default': 1 / number, 'cost': 1})"
    project.write(script, stop={"total": {"cost": 2}}, trialConcurrency=6, maxTrialNumber=None).run()
    assert project.states() == ["FAILED", "SUCCEEDED", "SUCCEEDED"]


def test_patience_ends_a_sweep_that_comes_no_nearer_to_its_constraints(project):
    summary = grid(project, [3, 4, 2, 2, 5, 1], constraints="latency < 0", stop={"patience": 2}).run(code=1)
    assert (len(project.trials()), "nearest miss is trial 2" in summary["reason"]) == (5, True)


def test_a_script_that_asks_for_more_gets_none_beyond_the_target(project):
    script = "while parameters: nni.report_final_result(parameters['x']); parameters = nni.get_next_parameter()"
    grid(project, [1, 2, 3], script, stop={"target": 2}).run()
    assert len(project.trials()) == 2


def test_a_candidate_for_which_fail_if_holds_is_not_promoted(project):
    script = """
        x, is_a_repeat = parameters["x"], "NNI_TRIAL_SEED" in os.environ
        nni.report_final_result({"default": -x if is_a_repeat else x, "recall": x})
    """
    champion = grid(project, [1, 2], script, failIf="recall < 2", champion={"repeats": 2}).run()["champion"]
    assert champion["parameters"] == {"x": 2}


def test_a_last_stage_that_reports_the_metric_is_held_to_the_constraint(project):
    stages = {
        "first": {"searchSpace": {"x": [1, 2]}, "constraints": []},
        "last": {"inputs": {"x": "<% $stages.first.value %>"}},
    }
    project.write(SLOWER_IF_BETTER, searchSpace=None, stages=stages, constraints="latency < 20", **GRID)
    assert project.run()["best"]["value"] == 1


def test_a_budget_pays_for_the_contest_too_or_the_sweep_fails_before_that(project):
    script, champion = (
        "nni.report_final_result({'default': parameters['x'], 'cost': 1})",
        {"repeats": 2, "candidates": 1},
    )
    for run_id in ("one", "two"):
        grid(
            project,
            range(9) if run_id == "one" else range(9, 18),
            script,
            stop={"total": {"cost": 7}},
            champion=champion,
        )
        project.run(run_id=run_id)
    assert [len(project.trials(run_id)) for run_id in ("one", "two")] == [5, 7]
    summary = grid(project, range(9), script, stop={"total": {"cost": 4}}, champion=champion).run(
        run_id="three", code=1
    )
    assert (len(project.trials("three")), "does not pay for the contest's 4 trials" in summary["reason"]) == (1, True)


def assigned_at(project):
    """A batch's time is taken just after its assignments, by the dispatcher's own clock."""
    times, due = [], 0
    for record in Batches(project.open().storage).read():
        due += isinstance(record, Assigned)
        if isinstance(record, Elapsed):
            times, due = times + [record.at] * due, 0
    return times


def test_trials_start_no_faster_than_their_rate_and_the_wait_is_no_lack_of_capacity(project):
    project.write(maxTrialsPerMinute=40, trialConcurrency=3, capacityTimeout=1).run()
    assert [later - earlier > 1 for earlier, later in itertools.pairwise(assigned_at(project))] == [True] * 2


def test_only_a_passing_error_is_retried_and_each_retry_waits_longer(project):
    script = """
        note(f"tries-{number}", time.time())
        class RateLimitError(Exception): ...
        if number == 3: sys.exit(75)
        raise [RateLimitError("429"), ConnectionResetError(), KeyError("RateLimitError"), None, SystemExit(2)][number]
    """
    keys = {"retryOn": ["openai.RateLimitError", "ConnectionError", "75"], "maxTrialRetries": 2, "trialRetryDelay": 0.2}
    project.write(script, maxTrialNumber=5, **keys).run(code=1)
    assert [trial["attempts"] for trial in project.trials()] == [3, 3, 1, 3, 1]
    first, second, third = map(float, project.notes("tries-0"))
    assert (second - first >= 0.2, third - second >= 0.4) == (True, True)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("nni.report_final_result(-abs(parameters['x'] - 2))", None),
        ("nni.report_final_result(parameters['x'])", "at the edge of its range, in x = 4 (from 0 to 4)"),
        ("nni.report_final_result(7)", "All 5 scores are equal"),
        ("nni.report_final_result(-abs(parameters['x'] - 2) / (parameters['x'] % 4 > 0))", "2 of 5 trials failed"),
    ],
)
def test_a_summary_warns_of_what_a_careful_person_would(project, script, words):
    summary = project.write(script, searchSpace={"x": {"_type": "randint", "_value": [0, 5]}}, **GRID).run()
    assert [words in text for text in summary["warnings"]] == [True] * bool(words)
