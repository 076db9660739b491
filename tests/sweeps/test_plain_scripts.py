"""Scripts that know nothing of sweeps, and what is said when they go wrong."""

import argparse
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.config.flags import as_flags
from nni_airflow.config.loading import load_sweep
from nni_airflow.config.safety import refuse_code
from nni_airflow.errors import InputError
from tests.support.project import choice

GRID = {"tuner": {"name": "GridSearch"}, "maxTrialNumber": None}
FLAGS = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--shuffle", action="store_true")
    parser.add_argument("--limit", type=int, default=7)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--title")
    flags = parser.parse_args()
    assert flags.title == "-a b; $c"
    print("score:", 100 * flags.shuffle + flags.limit + sum(flags.sizes))
"""


@pytest.mark.parametrize("command", ["python trial.py {}", "python trial.py {} | cat"])
def test_an_argparse_script_gets_switches_lists_and_no_flag_for_null(project, command):
    keys = {
        "searchSpace": {"shuffle": [True, False], "limit": [None, 0], "sizes": [[10, 20]]},
        "inputs": {"title": "-a b; $c"},
    }
    objective = {"pattern": r"score: (\S+)", "mode": "maximize"}
    project.write(
        FLAGS, trialCommand=command.format("<% $argparse.flags %>"), objective=objective, **keys, **GRID
    ).run()
    assert [trial["value"] for trial in project.trials()] == [137, 130, 37, 30]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "--drop_last --net mlp --net.max_width 8"),
        ("hyphens negations", "--drop-last --no-use-amp --net mlp --net.max-width 8"),
        ("booleans equals flat", "--drop_last=true --use_amp=false --net=mlp --max_width=8"),
    ],
)
def test_other_spellings(options, expected):
    parameters = {"drop_last": True, "use_amp": False, "net": {"_name": "mlp", "max_width": 8}}
    assert " ".join(as_flags(parameters, options.split())) == expected


@given(st.floats(allow_nan=False, allow_infinity=False), st.text().filter(lambda text: text != "--"))
def test_argparse_reads_back_any_number_and_text(number, text):
    parser = argparse.ArgumentParser()
    for name, keywords in (("one", {"type": float}), ("many", {"type": float, "nargs": "+"}), ("text", {})):
        parser.add_argument(f"--{name}", **keywords)
    parameters = {"one": number, "many": [number, 1.0], "text": text}
    assert vars(parser.parse_args(list(as_flags(parameters, [])))) == parameters


@pytest.mark.parametrize("space", [{"x": [1], "output": ["/etc"]}, {"x": [[1, "--output"]]}])
def test_the_trigger_form_cannot_add_a_flag(project, space):
    file = load_sweep(project.write(trialCommand="python trial.py <% $argparse.flags %>").file)
    with pytest.raises(InputError, match="is refused"):
        refuse_code(file.pipeline.values(), space)


def test_a_log_is_followed_so_that_the_assessor_can_stop_its_trial(project):
    script = """
        with open("log.csv", "a", buffering=1) as log:
            for epoch in range(3):
                print(f"{epoch},9,", f"{epoch},,{parameters['x'] + epoch}", sep="\\n", file=log)
            number and wait_for("never")
    """
    project.add("log.csv", "epoch,loss,val\n0,,1000\n")
    objective = {"file": "log.csv", "metric": "val", "mode": "maximize"}
    summary = project.write(
        script, searchSpace={"x": choice(10, 0)}, objective=objective, assessor={"name": "Medianstop"}, **GRID
    ).run()
    assert (summary["best"]["metrics"], project.trials()[0]["intermediates"]) == ({"val": 12, "epoch": 2}, [10, 11, 12])
    assert project.states() == ["SUCCEEDED", "EARLY_STOPPED"]


def test_objectives_come_from_the_output_folder_and_from_printed_lines_together(project):
    script = """print("ms=4.5"); open(os.environ["NNI_OUTPUT_DIR"] + "/m.json", "w").write('{"auc": 0.5, "ms": 0}')"""
    objective = [
        {"file": "m.json", "metric": "auc", "mode": "maximize"},
        {"pattern": r"ms=(\S+)", "metric": "ms", "mode": "minimize"},
    ]
    assert project.write(script, objective=objective, maxTrialNumber=1).run()["best"]["metrics"] == {
        "auc": 0.5,
        "ms": 4.5,
    }


@pytest.mark.parametrize("is_there", [False, True])
def test_a_log_that_trials_share_fails_the_sweep(project, is_there):
    if is_there:
        project.add("logs/log.csv", "val\n")
    objective = {"file": "logs/log.csv", "metric": "val", "mode": "maximize"}
    project.write(
        "open('logs/log.csv', 'a').write('val\\n1\\n')", objective=objective, sharedPaths="logs/", maxTrialNumber=1
    )
    assert "in common with other trials" in project.run(code=1)["reason"]


@pytest.mark.parametrize(
    ("objective", "words"),
    [
        ({"file": "/tmp/log.csv", "metric": "val"}, "all trials would share it"),
        ({"file": "log.csv"}, "like metric: val_loss"),
        ({"file": "log.csv", "pattern": "x", "metric": "val"}, "both say where"),
    ],
)
def test_an_objective_that_cannot_be_read_is_refused(project, objective, words):
    with pytest.raises(InputError, match=words):
        load_sweep(project.write(objective=objective).file)


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("print('epoch 3: train_loss=0.9 val_acc: 0.25 took 1.5')", "It printed 'val_acc: 0.25'"),
        ("print({'eval_loss': 0.25})", "It printed"),
        ("open('my log.csv', 'w').write('epoch,val_auc,lr\\n1,0.25,3\\n')", "It wrote my log.csv"),
        ("nni.report_intermediate_result({'step': 1, 'acc': 0.25})", "Its last intermediate is"),
    ],
)
def test_the_line_that_a_missing_score_asks_for_reads_it(project, script, shown):
    reason = project.write(script, maxTrialNumber=1).run(code=1)["reason"]
    assert shown in reason
    line = yaml.safe_load(re.search(r"objective: \{.*?mode: maximize\}", reason)[0])
    assert project.write(script, maxTrialNumber=1, **line).run(run_id="two")["best"]["value"] == 0.25


def test_a_misspelt_column_gets_the_right_one(project):
    objective = {"file": "log.csv", "metric": "val_los", "mode": "maximize"}
    project.write("open('log.csv', 'w').write('val_loss\\n1\\n')", objective=objective, maxTrialNumber=1)
    assert "Did you mean 'val_loss'?" in project.run(code=1)["reason"]


def test_a_nested_key_gets_its_whole_name_and_no_parameter_is_taken_for_a_score(project):
    script = """print("x=0.5"); json.dump({"train": {"loss": 1}, "test": {"acc": 0.5}}, open("m.json", "w"))"""
    project.write(script, objective={"file": "m.json", "metric": "acc", "mode": "maximize"}, maxTrialNumber=1)
    reason = project.run(code=1)["reason"]
    assert ("Did you mean 'test.acc'?" in reason, "metric: test.acc" in reason, "pattern" in reason) == (
        True,
        True,
        False,
    )


def test_flags_that_are_left_out_or_spelt_otherwise_are_pointed_out(project):
    project.add(
        "train.py",
        "import argparse; parser = argparse.ArgumentParser(); parser.add_argument('--batch-size'); parser.parse_args()",
    )
    keys = {"searchSpace": {"batch_size": [4]}, "objective": {"file": "log.csv", "metric": "val", "mode": "maximize"}}
    project.write(trialCommand="python train.py", **keys)
    (project.folder / "trial.py").unlink()
    assert "Add <% $argparse.flags %>" in project.refusal()
    project.write(trialCommand="python train.py <% $argparse.flags %>", **keys)
    assert "write <% $argparse.flags.hyphens %>" in project.run(code=1)["reason"]


def test_a_failure_that_all_trials_share_is_said_once_with_the_exception_first(project):
    process = project.write("raise KeyError(f'no column at {time.time()}')", maxTrialNumber=9).cli("--json", code=1)
    first, second = process.json()["reason"].splitlines()[:2]
    assert (first[:20], second[:35]) == ("KeyError: 'no column", "Every trial failed in the same way.")
    assert process.errors().count("the same as trial 0") == 4


def test_imports_are_reused_by_default_and_a_stored_plan_keeps_its_mode(project):
    assert project.write().plan("new").sweep.trial_reuse == "imports"
    project.write(trialReuse="environment").plan()
    assert project.write().plan().sweep.trial_reuse == "environment"
    assert project.write(trialReuse="process").plan().sweep.trial_reuse == "process"
