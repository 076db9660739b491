"""The guarantees of docs/architecture.md, by number, with real processes and real signals."""

import json
import os
import pickle
import random
import signal
import time
from base64 import b64encode
from collections import Counter

import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.stored.batches import Batches
from nni_airflow.engine.stored.format import FORMAT
from nni_airflow.engine.stored.records import Finished
from nni_airflow.runner.messages import PROTOCOL
from nni_airflow.testing import eventually, is_alive
from tests.support.project import choice, uniform

HOLD_FROM = """
    note("began", f"{number} {os.getpid()}")
    if number >= %d:
        wait_for("go")
    nni.report_final_result(parameters["x"])
"""


def results_in_journal(project):
    return [record for record in Batches(project.open().storage).read() if isinstance(record, Finished)]


def pids(project):
    return [line.split()[1] for line in project.notes("began")]


@pytest.mark.slow
def test_1_2_a_dispatcher_killed_at_any_moment_loses_and_repeats_nothing(project):
    script = "note('began', number); nni.report_intermediate_result(1); nni.report_final_result(parameters['x'])"
    project.write(script, maxTrialNumber=150, trialConcurrency=3)
    moments, recorded = random.Random(0), []
    for _ in range(12):
        dispatcher = project.start("--resume")
        eventually(lambda dispatcher=dispatcher: "Results:" in dispatcher.errors())
        time.sleep(moments.uniform(0, 0.35))
        dispatcher.kill()
        dispatcher.wait()
        results = results_in_journal(project)
        assert results[: len(recorded)] == recorded
        recorded = results
    project.run("--resume")
    assert sorted(record.number for record in results_in_journal(project)) == list(range(150))
    assert sorted(map(int, project.notes("began"))) == list(range(150))
    assert all(t["value"] == t["parameters"]["x"] and t["intermediates"] == [1] for t in project.trials())
    assert not project.processes()


def test_2_the_next_dispatcher_adopts_running_trials(project):
    first = project.write(HOLD_FROM % 4, maxTrialNumber=10, trialConcurrency=2).start()
    project.await_notes("began", 6)
    first.kill()
    second = project.start("--resume")
    eventually(lambda: "4 finished trials, with 2 to adopt" in second.errors())
    project.signal("go")
    assert second.wait() == 0
    assert [(trial["state"], trial["attempts"]) for trial in project.trials()] == [("SUCCEEDED", 1)] * 10
    assert len(project.notes("began")) == 10


def test_2_a_stale_dispatcher_is_fenced_off(project):
    stale = project.write(HOLD_FROM % 0, maxTrialNumber=4).start()
    project.await_notes("began")
    stale.send_signal(signal.SIGSTOP)
    fresh = project.start("--resume")
    eventually(lambda: "to adopt" in fresh.errors())
    fresh.send_signal(signal.SIGSTOP)
    project.signal("go")  # the stale one now sees a free slot first
    eventually(lambda: not is_alive(pids(project)[0]))
    stale.send_signal(signal.SIGCONT)
    assert stale.wait() == 1
    assert "taken over" in stale.errors()
    assert len(project.notes("began")) == 1
    fresh.send_signal(signal.SIGCONT)
    assert fresh.wait() == 0
    assert len(project.notes("began")) == 4


@pytest.mark.parametrize(
    "tuner", [("TPE", {}), ("Hyperband", {"R": 9}), ("Evolution", {"population_size": 4})], ids=lambda t: t[0]
)
@pytest.mark.slow
def test_3_an_interrupted_run_suggests_what_an_unbroken_one_does(project, tuner):
    name, arguments = tuner
    script = "note('began'); number in (6, 12) and wait_for(f'go{number}'); nni.report_final_result(parameters['x'])"
    space = {"x": uniform(), "c": choice(1, 2, 3)}
    project.write(
        script, searchSpace=space, tuner={"name": name, "classArgs": {"seed": 3, **arguments}}, maxTrialNumber=16
    )
    for began, number, how in ((7, 6, signal.SIGKILL), (13, 12, signal.SIGINT)):
        process = project.start("--resume")
        project.await_notes("began", began)
        process.send_signal(how)
        process.wait()
        project.signal(f"go{number}")
    project.run("--resume")
    project.run(run_id="unbroken")
    assert [t["parameters"] for t in project.trials()] == [t["parameters"] for t in project.trials("unbroken")]


@pytest.mark.parametrize("with_guardian", [False, True])
@pytest.mark.slow
def test_4_a_killed_runner_is_replaced_and_its_trials_rerun_for_free(project, with_guardian):
    process = project.write(HOLD_FROM % 1, maxTrialNumber=4, trialConcurrency=2, maxFailedTrials=1).start()
    project.await_notes("began", 3)
    first_attempts, runner = pids(project), project.runner()
    for victim in [runner.parent(), runner] if with_guardian else [runner]:
        victim.kill()
    project.await_notes("began", 5)
    assert not any(map(is_alive, first_attempts))
    project.signal("go")
    assert process.wait() == 0
    assert [(t["state"], t["attempts"]) for t in project.trials()] == [("SUCCEEDED", n) for n in (1, 2, 2, 1)]


@pytest.mark.slow
def test_4_a_frozen_runners_late_result_counts_once(project):
    process = project.write(HOLD_FROM % 0, maxTrialNumber=2, orphanTimeout=3, stopGracePeriod=30).start()
    project.await_notes("began")
    runner = project.runner()
    runner.suspend()
    eventually(lambda: "silent for 3s" in process.errors())
    project.signal("go")
    runner.resume()
    assert process.wait() == 0
    assert [record.number for record in results_in_journal(project)] == [0, 1]


@pytest.mark.slow
def test_4_a_runner_that_stays_frozen_is_killed_and_its_trial_rerun(project):
    process = project.write(HOLD_FROM % 0, maxTrialNumber=1, orphanTimeout=3).start()
    project.await_notes("began")
    project.runner().suspend()
    project.await_notes("began", 2)
    project.signal("go")
    assert process.wait() == 0
    assert project.trials()[0]["attempts"] == 2
    assert not project.processes()


@pytest.mark.slow
def test_4_a_failed_poll_is_not_a_lost_environment(project):
    run = project.write(HOLD_FROM % 0, maxTrialNumber=1).plan()
    service, failures = (services := Services(run))["local"], Counter()
    status = service.status

    def flaky_status(environments):
        if project.notes("began") and failures["polls"] < 3:
            failures["polls"] += 1
            raise TimeoutError
        if failures:
            project.signal("go")
        return status(environments)

    service.status = flaky_status
    assert Dispatcher(run, lookup=None, services=services).dispatch()
    assert [(trial["state"], trial["attempts"]) for trial in project.trials()] == [("SUCCEEDED", 1)]


@pytest.mark.slow
def test_4_a_trial_that_kills_its_machine_does_not_loop(project):
    keys = {"maxTrialNumber": 1, "maxTrialLosses": 2, "trialReuse": "environment"}  # then its parent is the runner
    project.write("os.kill(os.getppid(), 9); time.sleep(600)", **keys).run(code=1)
    (trial,) = project.trials()
    assert (trial["state"], trial["attempts"]) == ("FAILED", 3)
    assert "killed by signal 9" in trial["reason"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_5_an_interrupt_leaves_nothing_running_and_keeps_finished_trials(project, how):
    process = project.write(HOLD_FROM % 2, maxTrialNumber=4).start("--json")
    project.await_notes("began", 3)
    process.send_signal(how)
    assert process.wait() == 1
    assert not project.processes()
    assert json.loads(process.output())["status"] == "CANCELED"
    assert project.states() == ["SUCCEEDED", "SUCCEEDED", "CANCELED"]
    project.signal("go")
    project.run("--resume", run_id=None)
    assert [line.split()[0] for line in project.notes("began")] == ["0", "1", "2", "2", "3"]


@pytest.mark.slow
def test_5_without_a_dispatcher_all_ends_with_the_lease(project):
    process = project.write(HOLD_FROM % 0, orphanTimeout=3).start()
    project.await_notes("began")
    process.kill()
    eventually(lambda: not project.processes())
    project.signal("go")
    assert project.run("--resume")["trials"]["SUCCEEDED"] == 3


@pytest.mark.slow
def test_6_runs_on_one_root_share_no_script_settings_or_id(project):
    script = "note('ids', nni.get_trial_id()); wait_for('go'); nni.report_final_result(float(os.environ['RUN']))"
    processes = []
    for run in (1, 2):
        project.write(
            script, env={"RUN": run}, maxTrialNumber=2, trialConcurrency=2, trainingService=[{"platform": "local"}] * 2
        )
        processes.append(project.start(run_id=f"run{run}"))
        project.await_notes("ids", 2 * run)
    project.signal("go")
    assert [process.wait() for process in processes] == [0, 0]
    assert [trial["value"] for run in ("run1", "run2") for trial in project.trials(run)] == [1, 1, 2, 2]
    assert len(set(project.notes("ids"))) == 4
    folders = list(project.root.glob("*/*/environments/*"))
    assert len({json.loads((folder / "settings.json").read_text())["environment"] for folder in folders}) == 4
    assert len({(folder / "runner.zip").stat().st_ino for folder in folders}) == 4


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"setupCommand": "echo no space left; false"}, "no space left"),
        ({"setupCommand": "true", "trialCommand": "pyhton trial.py"}, "'pyhton', which is not on PATH"),
        ({"setupCommand": "sleep 600", "startTimeout": 4}, "still running setupCommand after startTimeout, 4s"),
    ],
)
@pytest.mark.slow
def test_7_what_cannot_be_met_fails_before_the_first_trial(project, keys, reason):
    assert reason in project.write(**keys).run(code=1)["reason"]
    assert not project.trials()
    assert not project.processes()
    assert project.write().run("--resume")["trials"]["SUCCEEDED"] == 3


@pytest.mark.slow
def test_7_a_wait_says_what_it_is_for(project):
    process = project.write(setupCommand='until [ -e "$NOTES/go" ]; do sleep 0.1; done').start()
    eventually(lambda: "Trials are waiting: local is running setupCommand" in process.errors())
    project.signal("go")
    assert process.wait() == 0


def test_8_secrets_reach_trials_and_nothing_else(project):
    secrets = ["pa55-from-connection", "extra-from-connection", "value-of-variable", "written-in-the-file"]
    project.variables = {
        "AIRFLOW_CONN_DB": json.dumps(
            {"conn_type": "a", "host": "db", "password": secrets[0], "extra": {"k": secrets[1]}}
        ),
        "AIRFLOW_VAR_KEY": secrets[2],
    }
    env = {
        "A": "<% $connections.db.host %>:<% $connections.db.password %>",
        "B": "<% $connections.db.k %>",
        "C": "<% $variables.key %>",
        "API_TOKEN": secrets[3],
    }
    script = """
        values = " ".join(os.environ[name] for name in ("A", "B", "C", "API_TOKEN"))
        note("inherited", [name for name in os.environ if "AIRFLOW_" in name and not name.startswith("NNI_")])
        note("seen", values)
        wait_for("go")
        print(values)
        nni.report_final_result({"default": 1, "leak": values})
        sys.exit(number)
    """
    process = project.write(script, env=env, maxTrialNumber=2, setupCommand="echo $A").start("--json")
    assert project.await_notes("seen") == ["db:" + " ".join(secrets)]
    everything = [" ".join(p.cmdline()).encode() for p in project.processes()]
    project.signal("go")
    assert process.wait() == 0
    assert project.log() == "db:*** *** *** ***\n"
    assert project.notes("inherited") == ["[]"] * 2
    stored = [path for path in project.root.rglob("*") if path.is_file()]
    everything += [process.output().encode(), process.errors().encode(), *(path.read_bytes() for path in stored)]
    assert not [secret for secret in secrets for data in everything if secret.encode() in data]


def test_8_nothing_from_a_worker_is_unpickled(project):
    class Bomb:
        def __reduce__(self):
            return os.mkdir, (str(project.notes_folder / "exploded"),)

    metric = {"default": 1, "model": {"__nni_obj__": b64encode(pickle.dumps(Bomb())).decode()}}
    best = project.write(f"nni.report_final_result({metric})", maxTrialNumber=1).run()["best"]
    assert best["metrics"]["model"] == "<a pickled object>"
    assert not (project.notes_folder / "exploded").exists()


@pytest.mark.parametrize("run_id", ["../../escape", "..", "a b; touch $NOTES/ran", "é" * 300])
def test_9_run_ids_and_values_stay_text(project, run_id):
    value = '\'; touch "$NOTES/ran"; \'$(touch "$NOTES/ran")'
    project.write(
        "note('argv', sys.argv[1:]); nni.report_final_result(1)",
        trialCommand="python trial.py <% $parameters.x %> '<% $parameters.x %>' \"<% $parameters.x %>\"",
        searchSpace={"x": choice(value)},
    )
    summary = project.run(run_id=run_id)
    assert project.notes("argv") == [str([value] * 3)]
    assert not (project.notes_folder / "ran").exists()
    assert {str(path) for path in (project.root / "test").iterdir()} == {
        summary["run"],
        f"{project.root}/test/_history",
    }


def test_10_all_that_is_stored_or_sent_carries_a_version(project):
    project.write().run()
    run = project.root / "test" / "one"
    for pattern, key in (
        ("plan.json", "format"),
        ("journal/*.json", "format"),
        ("code/search-0.json", "format"),
        ("environments/*/s*.json", "protocol"),
        ("environments/*/**/*.jsonl", "protocol"),
    ):
        versions = {json.loads(path.read_text().splitlines()[0])[key] for path in run.glob(pattern)}
        assert versions == {FORMAT if key == "format" else PROTOCOL}
