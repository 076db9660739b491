"""What becomes of a trial, for each thing that its script may do."""

import json

import pytest

from nni_airflow.testing import is_alive
from tests.support.project import choice

GRID = {"name": "GridSearch", "classArgs": {"optimize_mode": "minimize"}}


def outcomes(project, *scripts, **keys):
    """Runs each script as one trial of a sweep, after a good one."""
    scripts = ("nni.report_final_result(100)", *scripts)
    keys = {"searchSpace": {"code": choice(*scripts)}, "tuner": GRID, "maxTrialNumber": None, **keys}
    summary = project.write("exec(parameters['code'])", **keys).run()
    return summary, project.trials()[1:]


@pytest.mark.slow
def test_a_misbehaving_trial_fails_alone_and_says_why(project):
    expected = {
        "print('some context'); 1 / 0": "exited with code 1. Its log ends:\nsome context\nTraceback",
        "os.kill(os.getpid(), signal.SIGSEGV)": "killed by SIGSEGV",
        "nni.report_final_result(0); sys.exit(3)": "exited with code 3",
        "nni.report_intermediate_result(0.16)": "no final metric",
        "nni.report_final_result('good')": "'good' is not a finite number",
        "nni.report_final_result(None)": "None is not a finite number",
        "nni.report_final_result(10**400)": "is not a finite number",
        "nni.report_final_result({'acc': 1})": "no key 'default'",
        "nni.report_final_result({'default': 1, 'blob': 'x' * 100_000})": "above the limit",
        "nni.report_final_result(eval('[' * 50 + ']' * 50))": "nested deeper",
        "open(os.environ['NNI_SYS_DIR'] + '/.nni/metrics', 'w').write('ME000002{}')": "cannot be read",
        "open(os.environ['NNI_SYS_DIR'] + '/.nni/metrics', 'w').write('sheer rubbish')": "other than NNI's records",
        "while True: print('flood' * 99)": "maxTrialLogSize, which is 5 MB. Its log ends:\n",
        "sys.stdout.buffer.write(b'\\xff\\xfe'); sys.exit(1)": "\ufffd",
    }
    summary, trials = outcomes(project, *expected, maxTrialLogSize="5mb")
    assert (summary["status"], summary["best"]["value"]) == ("SUCCEEDED", 100)
    for trial, reason in zip(trials, expected.values(), strict=True):
        assert (trial["state"], trial["value"]) == ("FAILED", None)
        assert reason in trial["reason"]


@pytest.mark.slow
def test_nan_and_infinity_cannot_win_and_numpy_numbers_can(project):
    reports = ["float('nan')", "-float('inf')", "np.float32(0.5)", "{'default': np.array(0.75), 'f1': np.nan}"]
    summary, trials = outcomes(project, *(f"import numpy as np; nni.report_final_result({r})" for r in reports))
    assert summary["best"]["value"] == 0.5
    assert [trial["value"] for trial in trials] == [None, None, 0.5, 0.75]
    json.dumps([summary, trials], allow_nan=False)


@pytest.mark.slow
def test_a_hung_trial_fails_a_slow_one_is_stopped_and_may_save_a_checkpoint(project):
    script = "signal.signal(15, lambda *_: sys.exit(print('saved'))); print('stuck'); time.sleep(600)"
    slow = f"nni.report_intermediate_result(1); {script}"
    _, trials = outcomes(project, script, slow, maxTrialDuration=3, stopGracePeriod=30, trialConcurrency=2)
    assert [trial["state"] for trial in trials] == ["FAILED", "EARLY_STOPPED"]
    assert {trial["reason"] for trial in trials} == {"it ran past maxTrialDuration, 3s. Its log ends:\nstuck\nsaved"}


def test_last_value_scoring_is_opt_in(project):
    objective = {"mode": "minimize", "scoreLastIntermediate": True}
    summary, _ = outcomes(project, "nni.report_intermediate_result(0.16)", objective=objective)
    assert (summary["best"]["state"], summary["best"]["value"]) == ("SUCCEEDED", 0.16)


def test_a_rerun_finds_its_output_and_starts_a_fresh_curve(project):
    script = """
        nni.report_intermediate_result(1)
        print("attempt")
        checkpoint = os.path.join(os.environ["NNI_OUTPUT_DIR"], "checkpoint")
        if number == 1 or not os.path.exists(checkpoint):
            open(checkpoint, "w")
            sys.exit(1)
        nni.report_final_result(2)
    """
    project.write(script, maxTrialRetries=2, maxTrialNumber=2).run()
    assert [(t["state"], t["attempts"], t["intermediates"]) for t in project.trials()] == [
        ("SUCCEEDED", 2, [1]),
        ("FAILED", 3, [1]),
    ]
    assert project.log() == "attempt\n\n--- next attempt ---\nattempt\n"


def test_what_a_finished_trial_leaves_running_is_killed_before_the_next(project):
    script = """
        if number:
            note("alive", os.path.exists("/proc/" + open(os.environ["NOTES"] + "/pid").read().strip()))
        else:
            note("pid", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        nni.report_final_result(1)
    """
    project.write(script, maxTrialNumber=2).run()
    assert project.notes("alive") == ["False"]
    assert not is_alive(project.notes("pid")[0])


def test_a_program_that_knows_nothing_of_nni_is_tuned_through_flags(project):
    project.add("plain.sh", 'printf "[%s]" "$@"; printf "\\nloss=9\\rloss=1e-3 acc=0.7\\ndone"').chmod(0o755)
    command = "./plain.sh <% $parameters.a.b %> '<%$parameters.opt.lr%>' <% $parameters.data %> <% $trial.number %>"
    summary = project.write(
        trialCommand=f"{command} <% $parameters.opt.beta %> && touch <% $trial.output %>/model",
        searchSpace={
            "a.b": choice("x y; $(id)"),
            "opt": choice({"_name": "sgd", "lr": choice(1e-5)}, {"_name": "adam", "beta": choice(1)}),
        },
        inputs={"data": [True, None, "é"]},
        objective=[
            {"metric": "loss", "mode": "minimize", "pattern": r"loss=(\S+)"},
            {"mode": "maximize", "pattern": r"acc=(\S+)"},
        ],
        tuner={"name": "GridSearch"},
        maxTrialNumber=1,
    ).run()
    assert project.log().startswith('[x y; $(id)][1e-05][[true, null, "é"]][0][null]\n')
    assert summary["best"]["metrics"] == {"loss": 0.001, "default": 0.7}
    assert project.trials()[0]["intermediates"] == [9, 0.001]
    assert (project.root / summary["best"]["output"] / "model").exists()


def test_many_intermediates_all_arrive_in_order(project):
    script = "for step in range(30_000): nni.report_intermediate_result(step)\nnni.report_final_result(1)"
    project.write(script, maxTrialNumber=1).run()
    assert project.trials()[0]["intermediates"] == list(range(30_000))


def test_trials_run_a_snapshot_and_still_see_what_was_not_copied(project):
    project.add(".nniignore", "data/")
    project.add("rows.csv", "header")
    project.add("data/set.txt", "ignored ")
    project.add("../common/lib.txt", "neighbour")
    script = """
        note("read", open("data/set.txt").read() + open("../common/lib.txt").read())
        open("made.txt", "w"), open("rows.csv", "a").write("row")
        wait_for("edited")
        nni.report_final_result(1)
    """
    process = project.write(script).start()
    project.await_notes("read")
    project.add("trial.py", "raise SystemExit(1)")
    project.signal("edited")
    assert process.wait() == 0
    assert project.notes("read") == ["ignored neighbour"] * 3
    assert {path.name for path in project.root.glob("*/*/trials/search/2/output/[!.]*")} == {"made.txt", "rows.csv"}
    assert (project.folder / "data" / "set.txt").exists()


@pytest.mark.parametrize(("number", "visible"), [(None, "3"), (0, "")])
def test_gpus_are_left_alone_or_hidden(project, number, visible):
    project.variables["CUDA_VISIBLE_DEVICES"] = "3"
    script = "note('cuda', os.environ['CUDA_VISIBLE_DEVICES']); nni.report_final_result(1)"
    project.write(script, trialGpuNumber=number, maxTrialNumber=1).run()
    assert project.notes("cuda") == [visible]
