"""What `--resume` keeps, and what it reruns."""

import signal
from collections import Counter

import pytest

from nni_airflow.testing import eventually, is_alive
from tests.support.project import choice, uniform
from tests.sweeps.test_pipelines import SUM, counts, link, of, pipeline, stage

NOTED = f"from trial import *\nnote('ran', os.environ['NNI_STAGE'])\n{SUM}\n"


@pytest.fixture
def chain(project):
    def write(**changes):
        stages = {
            "first": stage(A=[1, 2], reduce=1, inputs={"data": "<% $resources.data %>"}),
            "second": stage(B=[1, 2], inputs={"a": link("first.value")}),
            "third": stage(inputs={"b": link("second.value")}),
            "aside": stage(),
        }
        stages = {
            name: keys | {"trialCommand": f"python {name}.py"} | changes.get(name, {}) for name, keys in stages.items()
        }
        pipeline(project, stages, "", resources={"data": "data.csv"})

    def reran(*flags, says=""):
        before = len(project.notes("ran"))
        assert says in project.cli(*flags).errors()
        return dict(Counter(project.notes("ran")[before:]))

    for name in ("first", "second", "third", "aside"):
        project.add(f"{name}.py", NOTED)
    project.add("data.csv", "1")
    write()
    assert reran() == {"first": 2, "second": 2, "third": 2, "aside": 1}
    return write, reran


@pytest.mark.slow
def test_nothing_is_rerun_for_notes_logs_or_limits(project, chain):
    write, reran = chain
    for name in ("README.md", "run.log", "summary.json"):
        project.add(name, "new")
    write(first={"maxTrialDuration": "1h"})
    assert reran("--resume", says="The stage first keeps its 2 finished trials.") == {}


@pytest.mark.slow
def test_a_change_reruns_its_stage_and_those_after_it(project, chain):
    write, reran = chain
    old = of(project, "second")
    project.add("second.py", f"{NOTED}# better")
    assert reran("--resume", says="its code has changed: second.py is edited.") == {"second": 2, "third": 2}
    assert [trial["code"] for trial in of(project, "second")] != [trial["code"] for trial in old]
    assert not {trial["output"] for trial in of(project, "second")} & {trial["output"] for trial in old}
    write(third={"inputs": {"b": link("second.value"), "new": 1}})
    assert reran("--resume", says="third starts over, because its config has changed") == {"third": 2}
    project.add("data.csv", "2")
    assert reran("--resume", says="the resource data has changed") == {"first": 2, "second": 2, "third": 2}
    project.add("trial.py", (project.folder / "trial.py").read_text() + "# all of them import this")
    assert reran("--resume").keys() == {"first", "second", "third", "aside"}


@pytest.mark.slow
def test_the_files_that_make_a_stage_start_over_are_named(project):
    project.add("old.py", "")
    project.write(maxTrialNumber=1).run()
    (project.folder / "old.py").unlink()
    for number in range(6):
        project.add(f"plots/{number}.py", "")
    errors = project.cli("--resume").errors()
    assert "its code has changed: old.py is gone, plots/0.py is new," in errors
    assert "plots/3.py is new, and 2 more." in errors


@pytest.mark.slow
def test_a_script_that_another_imports_counts_for_both(project, chain):
    _, reran = chain
    project.add("aside.py", f"{NOTED}if False:\n    import third")
    reran("--resume")
    project.add("third.py", f"{NOTED}# changed")
    assert reran("--resume") == {"third": 2, "aside": 1}


@pytest.mark.slow
def test_named_stages_and_their_ancestors_are_kept_and_the_others_rerun(project, chain):
    write, reran = chain
    assert "Did you mean 'second'?" in project.refusal("--resume", "secnd")
    project.add("first.py", f"{NOTED}# kept all the same")
    assert reran("--resume", "second", says="--resume does not name it") == {"third": 2, "aside": 1}
    write(second={"searchSpace": {"B": choice(7)}})
    assert "cannot be kept: its config has changed" in project.refusal("--resume", "second")


@pytest.mark.slow
def test_passing_on_more_extends_what_follows_and_a_new_winner_restarts_it(project, chain):
    write, reran = chain
    write(first={"reduce": 2})
    assert reran("--resume") == {"second": 2, "third": 2}
    write(first={"reduce": 1})
    assert reran("--resume", says="second starts over, because what it builds on has changed") == {
        "second": 2,
        "third": 2,
    }
    assert counts(project) == {"first": 2, "second": 2, "third": 2, "aside": 1}


@pytest.mark.slow
def test_only_the_failures_of_a_grid_are_rerun_with_the_new_code(project):
    stages = {"grid": stage(A=[1, 2, 3], B=[0, 1]), "after": stage(inputs={"v": link("grid.value")})}
    pipeline(project, stages, f"assert parameters.get('A') != 2; {SUM}").run()
    before = of(project, "grid")
    pipeline(project, stages, f"note('ran', json.dumps(parameters)); {SUM}").run("--rerun-failed")
    assert sorted(project.notes("ran")) == ['{"A": 2, "B": 0}', '{"A": 2, "B": 1}', '{"v": 2.0}', '{"v": 3.0}']
    assert project.states() == ["SUCCEEDED"] * 12
    for old, new in zip(before, of(project, "grid"), strict=True):
        assert new == old if old["state"] == "SUCCEEDED" else (new["attempts"], new["code"] != old["code"]) == (2, True)


@pytest.mark.slow
def test_force_deletes_only_its_own_run(project):
    project.write().run(run_id="other")
    project.run()
    other = project.trials("other")
    project.run("--force")
    assert project.trials("other") == other
    assert sorted(entry["runId"] for entry in project.open().history.runs(until=2e9)) == ["one", "other"]


@pytest.mark.slow
def test_a_pipeline_that_is_killed_again_and_again_runs_each_trial_once(project):
    script = f"note('ran', os.environ['NNI_TRIAL_JOB_ID']); time.sleep(0.05); {SUM}"
    tuned = {"searchSpace": {"x": uniform()}, "inputs": {"b": link("b.value")}, "maxTrialNumber": 6, "reduce": 2}
    stages = {"a": stage(A=[1, 2, 3]), "b": stage("a", B=[1, 2]), "c": tuned, "d": stage("c", "a")}
    pipeline(project, stages, script, champion={"repeats": 2, "candidates": 2})
    for seen in range(2, 21, 3):
        process = project.start("--resume")
        eventually(lambda: len(project.notes("ran")) >= seen or process.poll() is not None)  # noqa: B023
        process.send_signal(signal.SIGKILL)
        process.wait()
    summary = project.run("--resume")
    assert counts(project) | {"champion": 0} == {"a": 3, "b": 6, "c": 6, "d": 2, "champion": 0}
    assert len(set(project.notes("ran"))) == len(project.notes("ran")) == len(project.trials())
    assert (summary["champion"]["promoted"], summary["champion"]["promotion"]) == (True, 1)


@pytest.mark.parametrize("harm", ["a gap", "a damaged batch"])
@pytest.mark.slow
def test_force_starts_over_a_run_whose_journal_cannot_be_read_and_ends_its_trials(project, harm):
    process = project.write("note('pids', os.getpid()); wait_for('never')").start()
    (pid,) = project.await_notes("pids")
    process.kill()
    process.wait()
    project.environments |= set(project.open().read_state().environments)
    batch = project.root / "test/one/journal/000000001.json"
    batch.unlink() if harm == "a gap" else batch.write_text("{")
    assert project.write().run("--force")["trials"]["SUCCEEDED"] == 3
    assert not is_alive(pid)
    assert not project.processes()


SCORING = """
    import glob
    sys.path.insert(0, "../common")
    from scoring import BONUS
    leak = sum(int(open(path).read()) for path in glob.glob("data/*.csv"))
    nni.report_final_result(parameters["x"] + BONUS + leak + 100 * (os.environ["SPLIT"] == "easy"))
"""
GRID = {"searchSpace": {"x": [1, 2, 3]}, "tuner": {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}}


@pytest.mark.parametrize(("changed", "value"), [("data", 113), ("env", 1013), ("module", 1103)])
@pytest.mark.slow
def test_no_stale_result_wins_after_a_change(project, changed, value):
    project.add("../common/scoring.py", "BONUS = 10")
    project.add("data/part-0.csv", "1000")
    project.write(SCORING, **GRID, maxTrialNumber=1, env={"SPLIT": "easy"}).run()
    project.add("../common/scoring.py", "BONUS = 0" if changed == "module" else "BONUS = 10")
    project.add("data/part-0.csv", "0" if changed == "data" else "1000")
    best = project.write(SCORING, **GRID, env={"SPLIT": "hard" if changed == "env" else "easy"}).run("--resume")["best"]
    assert (best["parameters"], best["value"]) == ({"x": 3}, value)


@pytest.mark.slow
def test_what_our_commands_print_and_what_trials_write_through_links_is_no_new_data(project):
    script = """
        os.listdir(".")
        for name in ("checkpoints/last.ckpt", f"checkpoints/{number}.ckpt", "data/downloaded.bin"):
            open(name, "a").write("more")
        nni.report_final_result(1)
    """
    for name, text in {".nniignore": "checkpoints\ndata", "checkpoints/last.ckpt": "", "data/a.csv": ""}.items():
        project.add(name, text)
    process = project.write(script, maxTrialNumber=1).cli()
    project.add("output.txt", process.output())
    project.add("errors.txt", process.errors())
    for budget in (2, 3):
        for format in ("table", "csv", "json", "nni"):
            project.add(f"trials.{format}", project.cli("--format", format, command="trials").output())
        project.cli("--output", str(project.folder / "report.html"), command="report")
        process = project.write(script, maxTrialNumber=budget).cli("--resume", "--json")
        assert f"keeps its {budget - 1} finished trials." in process.errors()
        project.add("result.json", process.output())


def test_linked_data_that_is_mended_while_trials_run_starts_the_stage_over(project):
    script = """
        rows = int(open("data/a.csv").read())
        number and (note("began"), wait_for("go"))
        nni.report_final_result(rows)
    """
    project.add(".nniignore", "data")
    project.add("data/a.csv", "100")
    process = project.write(script, maxTrialNumber=2).start()
    project.await_notes("began")
    project.add("data/a.csv", "1")
    process.kill()
    process.wait()
    project.signal("go")
    assert project.run("--resume")["best"]["value"] == 1


def test_a_stage_that_is_kept_by_name_goes_on_with_the_new_variables(project):
    script = "number and (note('began'), wait_for('go')); nni.report_final_result(int(os.environ['SIZE']))"
    process = project.write(script, maxTrialNumber=2, env={"SIZE": "1"}).start()
    project.await_notes("began")
    process.kill()
    process = project.write(script, maxTrialNumber=2, env={"SIZE": "2"}).start("--resume", "search")
    project.await_notes("began", 2)
    project.signal("go")
    assert (process.wait(), [trial["value"] for trial in project.trials()]) == (0, [1, 2])
