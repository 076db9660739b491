"""Stages: how variants multiply, what reaches a trial, and what a failure stops."""

import json
import os
import pty
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from nni_airflow.testing import eventually
from tests.support.hosts import bare_host, machine, remote
from tests.support.project import choice, uniform

SUM = "nni.report_final_result(sum(value for value in parameters.values() if isinstance(value, (int, float))))"
HIGH = {"mode": "maximize"}


def link(path):
    return f"<% $stages.{path} %>"


def stage(*parents, **keys):
    """Capitalised keys are parameters, with their options."""
    space = {name: choice(*keys.pop(name)) for name in list(keys) if name.isupper()}
    inputs = {parent: link(f"{parent}.output") for parent in parents} | keys.pop("inputs", {})
    return {"searchSpace": space, "inputs": inputs, **keys}


def pipeline(project, stages, script=SUM, **keys):
    defaults = {"searchSpace": None, "tuner": None, "maxTrialNumber": None, "trialConcurrency": 3, "objective": HIGH}
    return project.write(script, stages=stages, **defaults | keys)


def counts(project):
    return dict(Counter(trial["stage"] for trial in project.trials()))


def of(project, name):
    return [trial for trial in project.trials() if trial["stage"] == name]


@pytest.mark.parametrize(("reduce", "evaluations"), [(None, 12), (2, 2)])
def test_a_chain_multiplies_and_reduce_passes_on_the_best(project, reduce, evaluations):
    stages = {
        "model": stage(LAYERS=[1, 2, 3], SIZE=[10, 20]),
        "trainer": stage(RATE=[0.1, 0.2], inputs={"base": link("model.value")}, reduce=reduce),
        "evaluator": stage(inputs={"score": link("trainer.value"), "text": f"at {link('trainer.parameters.RATE')}"}),
    }
    summary = pipeline(project, stages).run()
    assert counts(project) == {"model": 6, "trainer": 12, "evaluator": evaluations}
    assert (summary["best"]["stage"], summary["best"]["parameters"]) == ("evaluator", {"score": 23.2, "text": "at 0.2"})
    assert summary["best"]["upstream"] == {
        name: summary["stages"][name]["best"]["number"] for name in ("model", "trainer")
    }
    assert summary["trials"]["SUCCEEDED"] == 18 + evaluations


def diamond(left=None, right=None, sign=1):
    return {
        "join": stage("left", "right"),  # a stage may stand before those that it needs
        "data": stage(D=[10, 20]),
        "left": stage(L=[1, 2, 3], inputs={"data": link("data.value")}, reduce=left),
        "right": stage(R=[1, 2], inputs={"data": link("data.value")}, reduce=right, objective={"mode": MODES[sign]}),
    }


MODES = {1: "maximize", -1: "minimize"}


@pytest.mark.parametrize(("reduce", "joins"), [({}, 12), ({"left": 1}, 2), ({"left": 1, "right": 1}, 1)])
def test_a_diamond_is_joined_on_its_common_ancestor(project, reduce, joins):
    pipeline(project, diamond(**reduce)).run()
    assert counts(project) == {"data": 2, "left": 6, "right": 4, "join": joins}
    for trial in of(project, "join"):
        sides = [of(project, side)[trial["upstream"][side]] for side in ("left", "right")]
        assert [side["upstream"]["data"] for side in sides] == [trial["upstream"]["data"]] * 2


def test_an_empty_join_is_an_error_that_says_why(project):
    reason = pipeline(project, diamond(left=1, right=1, sign=-1)).run(code=1)["reason"]
    assert "Stage join: It has nothing to run on: left passed on trial" in reason
    assert all(words in reason for words in ("(from data 1)", "(from data 0)", "Raise reduce"))


@pytest.mark.slow
def test_a_tuner_takes_the_variant_as_one_more_choice_within_one_budget(project):
    tuned = {"searchSpace": {"x": uniform()}, "inputs": {"base": link("first.value")}, "maxTrialNumber": 25}
    pipeline(project, {"first": stage(A=[0, 10, 20], reduce=2), "second": tuned}, trialConcurrency=1).run()
    assert {tuple(trial["parameters"]) for trial in of(project, "second")} == {("x", "base")}
    bases = Counter(trial["parameters"]["base"] for trial in of(project, "second"))
    assert (bases.keys(), bases.total()) == ({10, 20}, 25)


def test_failures_and_missing_scores_take_no_place_and_start_no_trial(project):
    script = """
        if "A" in parameters:
            nni.report_final_result({1: -5, 2: float("nan"), 3: -7, 5: -9}[parameters["A"]])
    """
    summary = pipeline(project, {"a": stage(A=[1, 2, 3, 4, 5], reduce=2), "export": stage("a")}, script).run()
    assert sorted(trial["upstream"]["a"] for trial in of(project, "export")) == [0, 2]
    assert (summary["status"], summary["best"], summary["trials"]["FAILED"]) == ("SUCCEEDED", None, 2)


FAILS = "assert parameters.get('A') != 0; " + SUM


def test_by_default_what_survives_goes_on_and_a_failed_stage_fails_the_run_at_its_end(project):
    stages = {"bad": stage(A=[0]), "after": stage("bad"), "good": stage(A=[0, 1]), "last": stage("good")}
    summary = pipeline(project, stages, FAILS).run(code=1)
    statuses = {name: found["status"] for name, found in summary["stages"].items()}
    assert statuses == {"bad": "FAILED", "after": "CANCELED", "good": "SUCCEEDED", "last": "SUCCEEDED"}
    assert counts(project) == {"bad": 1, "good": 2, "last": 1}
    assert summary["reason"].startswith("Stage bad: AssertionError\nNo trial gave a result.")


@pytest.mark.parametrize(("tolerated", "code", "later"), [(None, 1, 0), (2, 0, 1)])
def test_stop_on_failure(project, tolerated, code, later):
    stages = {"first": stage(A=[1, 0]), "second": stage("first")}
    pipeline(project, stages, FAILS, stopOnFailure=True, maxFailedTrials=tolerated).run(code=code)
    assert len(of(project, "second")) == later


@pytest.mark.slow
def test_stages_overlap_within_one_concurrency_and_do_not_wait_for_the_slowest_trial(project):
    script = """
        note("running", os.environ["NNI_STAGE"])
        if os.environ["NNI_STAGE"] != "slow" or number:
            wait_for("go")
    """
    stages = {"slow": stage(A=[1, 2]), "apart": stage(), "child": stage("slow"), "more": stage("slow")}
    process = pipeline(project, stages, script).start()
    assert Counter(project.await_notes("running", 4)) == {"slow": 2, "apart": 1, "child": 1}
    eventually(lambda: project.states().count("RUNNING") == 3)
    assert not of(project, "more")
    project.signal("go")
    assert process.wait(120) == 0
    assert len({trial["environment"] for trial in project.trials()}) == 1
    assert "slow: 1 of 2 trials done" in process.errors()


def test_each_stage_has_its_own_command_objective_and_gpus(project, set_gpus):
    set_gpus(*["16384 0 0 ok"] * 2)
    show = "echo gpus=[$CUDA_VISIBLE_DEVICES] loss=<% $parameters.A %> from <% $resources.mounted %>"
    stages = {
        "cpu": stage(A=[2, 1], trialCommand=show, trialGpuNumber=0, reduce=1)
        | {"objective": {"pattern": r"loss=(\S+)", "mode": "minimize"}},
        "gpu": stage(inputs={"a": [{"deep": link("cpu.parameters.A")}]}, trialGpuNumber=2),
    }
    script = "print(os.environ['CUDA_VISIBLE_DEVICES'], parameters)"
    pipeline(project, stages, script, resources={"mounted": {"remote": "/mnt/a b"}}).run()
    assert project.log(0, stage="cpu") == "gpus=[] loss=2 from /mnt/a b\n"
    assert project.log(0, stage="gpu") == "0,1 {'a': [{'deep': 1}]}\n"


HANDS_ON = """
    from pathlib import Path
    output, host = Path(os.environ["NNI_OUTPUT_DIR"]), os.environ["HOME"]
    assert Path(parameters["corpus"], "deep", "words").read_text() == "corpus" and not Path("data").exists()
    if "A" in parameters:
        (output / "sub").mkdir()
        (output / "sub" / "weights").write_text(str(parameters["A"]))
        note(f"first-{number}"), wait_for("first-0"), wait_for("first-1")
        nni.report_final_result(-parameters["A"])
    else:
        note(f"second-{number}"), wait_for("second-0"), wait_for("second-1")
        found = sorted(path.read_text() for path in (output.parents[2] / "first").rglob("weights"))
        note("seen", json.dumps([host, Path(parameters["first"], "sub", "weights").read_text(), found]))
        nni.report_final_result(1)
"""


def test_outputs_and_resources_reach_two_hosts_without_a_common_folder(project, tmp_path):
    project.add("data/deep/words", "corpus")
    with bare_host(tmp_path / "one") as one, bare_host(tmp_path / "two") as two:
        hosts = {"one": one, "two": two}
        service = remote(*(machine(host, name, project.variables, trialConcurrency=1) for name, host in hosts.items()))
        stages = {"first": stage(A=[1, 2], reduce=1), "second": stage("first", B=[1, 2])}
        keys = {"resources": {"corpus": "data"}, "inputs": {"corpus": "<% $resources.corpus %>"}}
        pipeline(project, stages, HANDS_ON, trainingService=service, trialConcurrency=2, **keys).run()
        seen = list(map(json.loads, project.notes("seen")))
        assert {host for host, *_ in seen} == {str(host.home) for host in hosts.values()}
        # The loser's weights stayed on the host that made them, and the winner's went to the other.
        assert sorted(rest for _, *rest in seen) == [["1", ["1"]], ["1", ["1", "2"]]]
        assert not [path for host in hosts.values() for path in host.home.iterdir()]

        project.add("trial.py", (project.folder / "trial.py").read_text() + "# the sites are gone by now")
        project.run("--resume", "first")
        assert len(project.notes("seen")) == 4


def test_locally_a_resource_keeps_its_name_and_is_not_stored(project):
    data = project.add("data/words", "corpus")
    command = "basename <% $resources.words %>; cat <% $resources.words %>; python trial.py"
    project.write(trialCommand=command, resources={"words": "data/words"}).run()
    assert project.log() == f"{data.name}\ncorpus"
    assert not list(project.root.rglob("words"))


@pytest.mark.parametrize(
    ("stages", "words"),
    [
        ({"a": stage("b"), "b": stage("a")}, "wait for each other"),
        (
            {"train": stage(), "b": stage("trian")},
            "stages.b: <% $stages.trian.output %> names no stage. Did you mean 'train'?",
        ),
        ({"a": stage(A=[1]), "b": stage(inputs={"x": [link("a.parameters.B")]})}, "in neither the search space nor"),
        ({"a": stage(), "b": stage(inputs={"x": link("a.outptu")})}, "is not a whole reference"),
        ({"a": stage(), "b": stage(X=[link("a.output")])}, "Put the reference in inputs"),
        ({"a": stage(trialCommand="cat <% $resources.none %>")}, "names no resource"),
        ({"a": stage(reduce=0)}, "stages.a.reduce: 0"),
        ({"a": stage(redcue=1)}, "Did you mean 'reduce'?"),
        ({"a": stage(env={})}, "Move it to the top level"),
        ({"result": stage()}, "Rename the stage"),
        ({"a": stage(trialCommand="python nowhere.py")}, "stages.a: trialCommand: runs 'nowhere.py'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_deleted(project, stages, words):
    project.write().plan()
    before = project.open().plan
    assert words in pipeline(project, stages).refusal("--force")
    assert project.open().plan == before


@pytest.mark.slow
def test_debug_gives_a_breakpoint_the_terminal(project):
    block = remote({"host": "elsewhere", "user": "me"})
    script = "answer = 1; breakpoint()\nnni.report_final_result(answer)"
    project.write(script, trainingService=block, trialConcurrency=4, maxTrialNumber=2, maxTrialDuration=0.01)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "nni_airflow", "run", project.file, "--root", project.root, "--debug", "--json"]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE) as process:
        for value in (41, 42):
            screen = b""
            while b"(Pdb) " not in screen:
                screen += os.read(ours, 4096)
            os.write(ours, b"answer = %d\n" % value)
            while screen.count(b"(Pdb) ") < 2:
                screen += os.read(ours, 4096)
            os.write(ours, b"continue\n")
        summary = json.load(process.stdout)
    assert (summary["best"]["value"], summary["trials"]["SUCCEEDED"]) == (42, 2)
    assert not Path(summary["run"]).with_name("_history").exists()
