"""Ordinary commands and scripts, in which the wrong trial would have the best number."""

from tests.support.project import choice

GRID = {"name": "GridSearch"}


def test_a_trial_whose_program_fails_in_mid_command_cannot_win(project):
    script = """
        print("loss=0.3" if parameters["x"] == "fits" else "loss=0.1")
        if parameters["x"] == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif parameters["x"] == "raises":
            raise MemoryError
    """
    summary = project.write(
        script,
        setupCommand="sleep 600 &\necho ready",
        trialCommand="python trial.py 2>&1 | tee train.log\necho finished\n",
        searchSpace={"x": choice("fits", "killed", "raises")},
        objective={"pattern": r"loss=(\S+)", "mode": "minimize"},
        tuner=GRID,
    ).run()
    fits, killed, raises = project.trials()
    assert (summary["best"]["value"], fits["state"]) == (0.3, "SUCCEEDED")
    assert killed["reason"].startswith("it was killed by SIGKILL")
    assert raises["reason"].startswith("it exited with code 1")
    assert raises["reason"].endswith("MemoryError")


def test_a_failure_on_an_earlier_line_fails_the_set_up(project):
    reason = project.write(setupCommand="sh -c 'echo no download; exit 4' | cat\necho ready").run(code=1)["reason"]
    assert "setupCommand exited with code 4.\nno download" in reason
    assert "ready" not in reason.partition("setupCommand")[2]


def test_a_pattern_never_scores_another_number(project):
    lines = ["loss=0.3", "loss=2e-05", "loss=NaN", "train_loss=0.0 loss=0.9"]
    summary = project.write(
        trialCommand="printf '%s\\n' loss=0.1 <% $parameters.x %>",
        searchSpace={"x": choice(*lines)},
        objective={"pattern": r"loss=([\d.]+)", "mode": "minimize"},
        tuner=GRID,
        maxTrialNumber=4,
    ).run(code=1)
    _, cut, diverged, double = project.trials()
    assert summary["reason"].startswith("No trial can be called the best, since not all had a fair run. Trial 1")
    assert (diverged["value"], diverged["reason"].startswith("it diverged")) == (None, True)
    assert 'matches only a part of a number: "loss=2e-05"' in cut["reason"]
    assert 'has two different matches: "train_loss=0.0 loss=0.9"' in double["reason"]


def test_rank_0_has_the_score(project):
    script = """
        rank = int(os.environ["RANK"])
        nni.report_intermediate_result(parameters["x"])
        nni.report_final_result(1 - parameters["x"] if rank else parameters["x"])
    """
    command = "for rank in 0 1; do RANK=$rank WORLD_SIZE=2 python trial.py; done"
    keys = {"searchSpace": {"x": choice(0.6, 0.9)}, "objective": {"mode": "maximize"}, "tuner": GRID}
    assert project.write(script, trialCommand=command, **keys).run()["best"]["value"] == 0.9
    assert [trial["intermediates"] for trial in project.trials()] == [[0.6], [0.9]]
