"""`repeats`: several trials for each parameter set."""

import csv
import io
import signal
import statistics

import pytest

from nni_airflow import load_study, load_trials
from nni_airflow.config.loading import load_sweep
from nni_airflow.errors import InputError
from tests.support.project import choice, uniform

pytestmark = pytest.mark.slow

GRID = {"tuner": {"name": "GridSearch"}, "objective": {"mode": "maximize"}, "maxTrialNumber": None, "repeats": 3}
PRELUDE = "x, repeat = parameters['x'], int(os.environ['NNI_TRIAL_REPEAT'])\n"


def scored(project, table, **keys):
    """`table` has each `x`'s result in each repeat. None fails."""
    script = f"{PRELUDE}result = {table}[x][repeat]\nassert result is not None\nnni.report_final_result(result)"
    return project.write(script, **GRID | {"searchSpace": {"x": choice(*table)}} | keys)


def test_the_mean_wins_over_a_lucky_repeat_and_the_spread_is_shown(project):
    summary = scored(project, {1: [9, 0, 0], 2: [3, 4, 5]}, trialConcurrency=3).run()
    best = summary["best"]
    assert (best["parameters"], best["value"], best["spread"], best["metrics"]) == ({"x": 2}, 4, 1, {"default": 4})
    assert [(one["number"], one["value"]) for one in best["repeats"]] == [(3, 3), (4, 4), (5, 5)]
    rows = list(csv.DictReader(io.StringIO(project.cli("--format", "csv", command="trials").output())))
    assert [(row["repeat"], row["value"], row["mean"]) for row in rows[:2]] == [
        ("0", "9.0", "3.0"),
        ("1", "0.0", "3.0"),
    ]
    assert "4 ± 1" in project.cli(command="trials").output()
    assert (load_study(summary).best_trial.number, load_study(summary).best_value) == (3, 4)


def test_a_set_with_a_failed_repeat_cannot_win_until_that_is_mended(project):
    check = "assert (x, repeat) != (2, 1) or 'mended' in os.listdir(os.environ['NOTES'])"
    script = f"{PRELUDE}{check}\nnni.report_final_result(x)"
    project.write(script, searchSpace={"x": [1, 2]}, **GRID)
    assert project.run()["best"]["value"] == 1
    project.signal("mended")
    assert project.run("--rerun-failed")["best"]["value"] == 2
    assert [trial["attempts"] for trial in project.trials()] == [1, 1, 1, 1, 2, 1]


@pytest.mark.parametrize(
    ("table", "keys", "words"),
    [
        ({1: [1, None, 1]}, {}, "No parameter set has a result in all its 3 repeats. Trial 1:"),
        ({1: [1, 1, 4]}, {"constraints": "value < 3"}, "in repeat 2, it breaks value < 3 with 4"),
        ({1: [{"default": 1, "auc": auc} for auc in (9, 0, 0)]}, {"failIf": "auc < 4"}, "has auc = 3,"),
    ],
)
def test_limits_hold_for_the_whole_set(project, table, keys, words):
    assert words in scored(project, table, **keys).run(code=1)["reason"]


def test_repeats_run_at_once_and_each_has_the_same_seed_in_every_set_and_in_a_replay(project):
    script = """
    note('began', ' '.join(sys.argv[1:]))
    while len(open(os.path.join(os.environ['NOTES'], 'began')).readlines()) < 3:
        time.sleep(0.01)
    assert sys.argv[2] == os.environ['NNI_TRIAL_SEED']
    nni.report_final_result(parameters['x'])"""
    command = "python trial.py <% $trial.repeat %> <% $trial.seed %>"
    project.write(script, trialCommand=command, repeats=3, maxTrialNumber=2, trialConcurrency=3).run()
    seen = sorted(project.notes("began"))
    assert (seen[::2], [line[0] for line in seen[::2]]) == (seen[1::2], ["0", "1", "2"])
    assert len({line.split()[1] for line in seen}) == 3
    project.cli("--trial", "4", command="replay")
    assert project.notes("began")[-1] == seen[2]


@pytest.mark.parametrize(
    ("signature", "keys", "expected"),
    [
        ("x, repeat, seed", {"repeats": 2}, [0, 1]),
        ("x, repeat=7, **others", {"repeats": 2}, [0, 1]),
        ("x, repeat", {"repeats": 2, "inputs": {"repeat": 5}}, [5, 5]),
        ("x, repeat=7", {}, [7]),
    ],
)
def test_a_function_gets_the_parameters_that_nothing_else_fills(project, signature, keys, expected):
    project.add("fit.py", f"def fit({signature}):\n    assert not locals().get('others')\n    return repeat")
    project.write(trialCommand=None, trialFunction="fit:fit", maxTrialNumber=1, **keys).run()
    assert [trial["value"] for trial in project.trials()] == expected


def test_all_repeats_of_an_optuna_objective_get_the_same_values(project):
    body = "x = trial.suggest_float('x', 0, 1)\n    return x + trial.suggest_float('y', 0, x + 1) + repeat"
    project.add("fit.py", f"def fit(trial, repeat):\n    {body}")
    keys = {"trialCommand": None, "trialFunction": "fit:fit", "searchSpace": None, "tuner": {"name": "TPE"}}
    summary = project.write(
        **keys, objective={"mode": "maximize"}, repeats=3, maxTrialNumber=4, trialConcurrency=2
    ).run()
    sets = [tuple(trial["parameters"].values()) for trial in load_trials(summary)]
    assert (sets[::3], len(set(sets))) == (sets[1::3], 4)
    assert sets[::3] == sets[2::3]
    assert summary["best"]["value"] == pytest.approx(max(map(sum, sets)) + 1)


def test_the_tuner_sees_one_mean_for_each_set_also_after_a_crash(project):
    keys = {"searchSpace": {"x": uniform()}, "maxTrialNumber": 13, "trialConcurrency": 1}
    keys["tuner"] = {"name": "TPE", "classArgs": {"optimize_mode": "maximize", "seed": 1}}
    project.write("nni.report_final_result(round(parameters['x'] * 1024))", **keys).run(run_id="plain")
    script = f"""{PRELUDE}if nni.get_sequence_id() == 23: note('there'); wait_for('go')
nni.report_final_result(round(x * 1024) + (1 - 2 * repeat) * round(900 - 900 * x))"""
    dispatcher = project.write(script, repeats=2, **keys).start()
    project.await_notes("there")
    dispatcher.send_signal(signal.SIGKILL)
    dispatcher.wait(300)
    project.signal("go")
    project.run("--resume")
    assert [t["parameters"] for t in project.trials()[::2]] == [t["parameters"] for t in project.trials("plain")]


def test_a_hard_fold_is_not_stopped_for_being_hard(project):
    script = f"""{PRELUDE}for _ in range(3):
    nni.report_intermediate_result(x - 100 * repeat); time.sleep(0.1)
nni.report_final_result(x - 100 * repeat)"""
    keys = GRID | {"repeats": 2, "assessor": {"name": "Medianstop"}, "trialConcurrency": 1}
    assert project.write(script, searchSpace={"x": [1, 2, 3]}, **keys).run()["trials"]["SUCCEEDED"] == 6


def test_a_budget_pays_for_whole_sets_and_patience_counts_them(project):
    table = {x: [{"default": -x, "cost": 1}] * 3 for x in range(6)}
    assert scored(project, table, stop={"total": {"cost": 8}}).run()["trials"]["SUCCEEDED"] == 6
    summary = scored(project, table, stop={"patience": 2}, trialConcurrency=1).run(run_id="two")
    assert (summary["stoppedBy"], summary["trials"]["SUCCEEDED"]) == ("patience", 9)


def test_a_later_stage_builds_once_on_each_set_and_a_contest_takes_the_folds_in_turn(project):
    project.add("last.py", "import nni; nni.report_final_result(nni.get_next_parameter()['mean'])")
    last = {"trialCommand": "python last.py", "inputs": {"mean": "<% $stages.first.value %>"}}
    stages = {"first": {"searchSpace": {"x": [1, 2]}}, "last": last}
    summary = scored(project, {1: [9, 0, 0], 2: [3, 4, 5]}, searchSpace=None, stages=stages).run()
    assert sorted(trial["value"] for trial in load_trials(summary) if trial["stage"] == "last") == [3, 4]
    summary = scored(project, {1: [1, 2, 6]}, champion={"repeats": 6}).run(run_id="two")
    contest = [trial["value"] for trial in load_trials(summary) if trial["stage"] == "champion"]
    assert (contest, summary["champion"]["value"]) == ([1, 2, 6] * 2, statistics.mean(contest))


def test_another_number_of_repeats_starts_the_search_over(project):
    scored(project, {1: [1, 2, 6]}, repeats=2).run()
    assert scored(project, {1: [1, 2, 6]}).run("--resume")["best"]["value"] == 3


def test_one_bad_set_is_not_taken_for_a_broken_script(project):
    assert scored(project, {1: [None] * 5, 2: [2] * 5}, repeats=5).run()["best"]["value"] == 2


def test_a_text_among_the_metrics_is_that_of_the_repeat_whose_output_is_given(project):
    best = scored(project, {1: [{"default": n, "uri": f"runs/{n}"} for n in range(3)]}).run()["best"]
    assert best["metrics"] == {"default": 1, "uri": "runs/0"}


def test_a_contest_gives_each_fold_the_same_weight(project):
    champion = scored(project, {1: [9, 9, 3], 2: [7.5] * 3}, champion={"candidates": 2}).run()["champion"]
    assert (champion["parameters"], len(champion["challenger"]["values"])) == ({"x": 2}, 6)


def test_fail_if_goes_by_the_mean_in_a_contest_too(project):
    champion = scored(project, {1: [9, 9, 3]}, failIf="value < 5", champion={"repeats": 3}).run()["champion"]
    assert (champion["version"], champion["value"]) == (1, 7)


def test_a_champions_value_does_not_leave_out_a_repeat_that_breaks_a_constraint(project):
    script = """
    is_bad = "bad" in os.listdir(os.environ["NOTES"]) and int(os.environ.get("NNI_TRIAL_SEED", 0)) % 2
    open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").write(str(time.time()))
    nni.report_final_result(1 if is_bad else 5)"""
    project.write(script, searchSpace={"x": [1]}, constraints="value > 2", champion={"repeats": 2}).run()
    project.signal("bad")
    assert project.run(run_id="two")["champion"]["value"] == 3


def test_a_function_gets_a_contests_seeds_without_repeats_too(project):
    project.add("fit.py", "def fit(x, seed=0):\n    return seed")
    project.write(trialCommand=None, trialFunction="fit:fit", maxTrialNumber=1, champion={"repeats": 2}).run()
    own, *contest = (trial["value"] for trial in project.trials())
    assert (own, contest[1] - contest[0]) == (0, 1)


@pytest.mark.parametrize(
    ("table", "keys", "words"),
    [
        ({1: [1, 2, 3], 2: [9, None, 9]}, {}, "1 of 2 parameter sets cannot win"),
        ({1: [1, 1, 1], 2: [2, 2, 2]}, {}, "All repeats of each parameter set have the same score"),
        ({1: [{"default": n, "cost": 3} for n in range(3)]}, {"stop": {"total": {"cost": 7}}}, "spent 9 of cost"),
    ],
)
def test_what_repeats_can_hide_is_pointed_out(project, table, keys, words):
    (warning,) = scored(project, table, **keys).run()["warnings"]
    assert words in warning


def test_pbt_cannot_be_repeated(project):
    project.write(repeats=2, tuner={"name": "PBT", "classArgs": {"optimize_mode": "maximize"}})
    with pytest.raises(InputError, match="repeats: a trial of PBT goes on from a checkpoint"):
        load_sweep(project.file)
