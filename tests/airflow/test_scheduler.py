"""Sweeps under a real scheduler with `parallelism = 2`."""

import json
import os
import signal
from pathlib import Path

import httpx
import pytest

from nni_airflow import load_trials
from nni_airflow.cli.main import main
from nni_airflow.testing import eventually, is_alive
from tests.support.hosts import bare_host
from tools.local_sshd import LocalSshd

pytestmark = pytest.mark.xdist_group("airflow")


def instances(airflow, run):
    found = airflow.api("GET", f"{run}/taskInstances?limit=100")["task_instances"]
    return {(ti["task_id"], ti["map_index"]): ti for ti in found}


def states(airflow, run, task_id):
    return [ti["state"] for (id, _), ti in sorted(instances(airflow, run).items()) if id == task_id]


def await_state(airflow, run, task_id, state):
    airflow.wait_for(lambda: set(states(airflow, run, task_id)) == {state}, f"{task_id} to be {state}")


def run_id(run):
    return run.rpartition("/")[2]


@pytest.mark.oldest
def test_trials_show_as_tasks_and_a_failed_one_leaves_the_run_green(airflow):
    airflow.api("POST", "connections", connection_id="vault", conn_type="generic", password="pa55-of-the-vault")
    airflow.api("POST", "variables", key="suffix", value="text-of-the-variable")
    run = airflow.trigger("mixed", conf={"trialCommand": "touch $NOTES/chosen"})
    assert airflow.final_state(run) == "success"
    assert states(airflow, run, "search.trial") == ["success", "failed", "success", "skipped"]
    labels = [instances(airflow, run)["search.trial", n]["rendered_map_index"] for n in range(3)]
    assert labels == ["#00 score 0.5: x=0.5", "#01 failed: x=nan", "#02 score 0.25: x=0.25"]
    assert "the trial speaks ***-***" in airflow.log(run, "search.trial", 0)
    assert "not a finite number" in airflow.log(run, "search.trial", 1)
    assert "Trial 2 succeeded with 0.25" in airflow.log(run, "dispatch")

    summary, trials = airflow.xcom(run, "result"), [airflow.xcom(run, "search.trial", n) for n in range(3)]
    assert (summary["best"]["value"], summary["best"]["parameters"]) == (0.5, {"x": 0.5})
    assert [trial["value"] for trial in trials] == [0.5, None, 0.25]
    json.dumps([summary, trials], allow_nan=False)
    stored = [*airflow.root.rglob("*"), *(airflow.home / "logs").rglob("*.log*"), *airflow.home.glob("airflow.db*")]
    assert not [path for path in stored if path.is_file() and b"pa55-of-the-vault" in path.read_bytes()]


@pytest.mark.parametrize(
    ("dag_id", "culprit", "reason"),
    [("failing", "dispatch", "ZeroDivisionError"), ("bad_setup", "ready", "no such package")],
)
def test_a_failed_sweep_is_red_though_its_teardown_succeeds(airflow, dag_id, culprit, reason):
    run = airflow.trigger(dag_id)
    assert airflow.final_state(run) == "failed"
    assert [states(airflow, run, task) for task in (culprit, "release", "result")] == [
        ["failed"],
        ["success"],
        ["failed"],
    ]
    assert reason in airflow.log(run, "result")
    if culprit == "dispatch":
        error = airflow.log(run, "search.trial", 0, level="error").splitlines()[0]
        assert error.endswith("It raised ZeroDivisionError: division by zero")
    assert airflow.xcom(run, "result")["status"] == "FAILED"


def test_the_right_trial_wins(airflow):
    killed, directed = (airflow.trigger(dag_id) for dag_id in ("killed_behind_tee", "directed_once"))
    assert [airflow.final_state(run) for run in (killed, directed)] == ["success"] * 2
    summary = airflow.xcom(killed, "result")
    assert (summary["best"]["value"], summary["trials"]["FAILED"]) == (0.3, 1)
    assert "killed by SIGKILL" in airflow.log(killed, "dispatch")
    assert airflow.xcom(directed, "result")["best"]["parameters"] == {"optimizer": {"kind": "sgd", "lr": 0.3}}


@pytest.mark.matrix
def test_a_bad_value_is_refused_by_the_form_or_else_fails_the_plan_by_name(airflow):
    with pytest.raises(httpx.HTTPStatusError) as refusal:
        airflow.trigger("form", conf={"maxExperimentDuration": "soon"})
    assert (refusal.value.response.status_code, "'soon'" in refusal.value.response.text) == (400, True)
    run = airflow.trigger("form", conf={"searchSpace": {"x": {"_type": "unform", "_value": [0, 1]}}})
    assert airflow.final_state(run) == "failed"
    assert "The trigger form: searchSpace" in airflow.log(run, "plan")


def test_a_broken_file_shows_its_problem_and_spares_the_others(airflow):
    airflow.unpause("broken")
    assert "Did you mean 'tuner'?" in airflow.api("GET", "dags/broken")["description"]
    airflow.unpause("sound")
    assert airflow.api("GET", "importErrors")["total_entries"] == 0


def test_without_deferral_sensors_reschedule(airflow, projects):
    run = airflow.trigger("rescheduling")
    await_state(airflow, run, "search.trial", "up_for_reschedule")
    projects["rescheduling"].signal("go")
    assert airflow.final_state(run) == "success"


def test_a_large_sweep_has_as_many_tasks_as_a_smaller_one(airflow):
    runs = {budget: airflow.trigger("large", conf={"maxTrialNumber": budget}) for budget in (200, 2000)}
    for budget, run in runs.items():
        assert airflow.final_state(run) == "success"
        summary = airflow.xcom(run, "result")
        assert summary["trials"]["SUCCEEDED"] == budget
        assert len(json.dumps(summary)) < 16_000
        assert airflow.xcom(run, "search.trial", 0)["number"] == summary["best"]["number"]
        assert len(instances(airflow, run)) == 9 + 10


def test_a_retry_adopts_the_trials_of_a_killed_dispatch_task(airflow, projects):
    project, run = projects["killed"], airflow.trigger("killed")
    eventually(lambda: len(project.notes("pids")) == 2, timeout=300)
    os.kill(instances(airflow, run)["dispatch", -1]["pid"], signal.SIGKILL)
    airflow.wait_for(lambda: "1 to adopt" in airflow.log(run, "dispatch"), "the retry")
    project.signal("go")
    assert airflow.final_state(run) == "success"
    assert [trial["attempts"] for trial in project.trials(run_id(run))] == [1, 1, 1]


def test_a_dispatch_task_that_is_killed_on_every_try_is_recorded_as_a_failure(airflow, projects):
    project, run = projects["killed_for_good"], airflow.trigger("killed_for_good")
    eventually(lambda: len(project.notes("pids")) == 2, timeout=300)
    for attempt in range(1, 5):
        eventually(lambda attempt=attempt: project.open(run_id(run)).read_state().epoch == attempt, timeout=300)
        os.kill(instances(airflow, run)["dispatch", -1]["pid"], signal.SIGKILL)
    assert airflow.final_state(run) == "failed"
    summary = airflow.xcom(run, "result")
    assert (summary["status"], "its last try was killed" in summary["reason"]) == ("FAILED", True)
    assert not project.processes()


def test_a_dispatch_task_that_crashes_on_every_try_is_recorded_with_its_cause(airflow, projects):
    project, run = projects["crashing"], airflow.trigger("crashing")
    eventually(lambda: len(project.notes("pids")) == 2, timeout=300)
    Path(project.open(run_id(run)).address, "inbox", "not-a-request").mkdir(parents=True)
    assert airflow.final_state(run) == "failed"
    summary = airflow.xcom(run, "result")
    assert (summary["status"], "Is a directory" in summary["reason"]) == ("FAILED", True)
    assert not project.processes()


@pytest.mark.parametrize("state", ["running", "deferred"])
@pytest.mark.matrix
def test_mark_failed_leaves_nothing_running_and_clear_goes_on(airflow, projects, state):
    dag_id = f"failed_{state}"
    project, run = projects[dag_id], airflow.trigger(dag_id)
    eventually(lambda: len(project.notes("pids")) == 2, timeout=300)
    await_state(airflow, run, "dispatch", state)
    airflow.api("PATCH", f"{run}/taskInstances/dispatch", new_state="failed")
    await_state(airflow, run, "release", "success")
    assert not any(map(is_alive, project.notes("pids")))
    assert airflow.final_state(run) == "failed"
    assert project.states(run_id(run)) == ["SUCCEEDED", "CANCELED"]
    assert airflow.xcom(run, "result")["status"] == "CANCELED"

    project.signal("go")
    clear = {"dry_run": False, "only_failed": False, "include_downstream": True}
    airflow.api("POST", f"dags/{dag_id}/clearTaskInstances", dag_run_id=run_id(run), task_ids=["dispatch"], **clear)
    assert airflow.final_state(run) == "success"
    assert project.notes("finished") == ["0", "1", "2"]
    assert states(airflow, run, "search.trial") == ["success"] * 3 * (state == "deferred")
    assert not project.processes()


@pytest.mark.matrix
def test_a_dag_run_that_is_marked_failed_stays_failed_with_nothing_running(airflow, projects):
    project, sweeping, preparing = projects["ended"], airflow.trigger("ended"), airflow.trigger("ended_early")
    eventually(lambda: len(project.notes("pids")) == 2, timeout=300)
    await_state(airflow, preparing, "prepare", "running")
    for run in (sweeping, preparing):
        airflow.api("PATCH", run, state="failed")
    assert [airflow.final_state(run) for run in (sweeping, preparing)] == ["failed"] * 2
    assert states(airflow, sweeping, "release") == ["success"]
    assert not project.processes()


@pytest.mark.matrix
def test_a_paused_dag_lets_running_trials_finish_and_keeps_their_results(airflow, projects):
    project, run = projects["paused"], airflow.trigger("paused")
    project.await_notes("pids", 2)
    await_state(airflow, run, "dispatch", "deferred")
    airflow.api("PATCH", "dags/paused", is_paused=True)
    project.signal("go0")
    await_state(airflow, run, "dispatch", "scheduled")
    (status,) = project.root.glob("paused/*/environments/*/status.json")
    lease_end = status.with_name("lease").stat().st_mtime + 30
    eventually(lambda: (now := json.loads(status.read_text()))["time"] > lease_end + 2 or now["state"] != "ready")
    project.signal("go1")
    eventually(lambda: not project.processes())
    airflow.unpause("paused")
    assert airflow.final_state(run) == "success"
    assert [(trial["state"], trial["attempts"]) for trial in project.trials(run_id(run))] == [("SUCCEEDED", 1)] * 2


@pytest.mark.matrix
def test_a_typo_in_the_sweep_file_leaves_the_run_that_is_going_alone(airflow, projects):
    project, run = projects["mistyped"], airflow.trigger("mistyped")
    eventually(lambda: len(project.notes("pids")) == 2, timeout=300)
    project.file.write_text(project.file.read_text().replace("trialCommand: ", "trialCommand: ["))
    airflow.api("PUT", f"parseDagFile/{airflow.api('GET', 'dags/mistyped')['file_token']}")
    airflow.wait_for(lambda: "not valid YAML" in airflow.api("GET", "dags/mistyped")["description"], "a new parse")
    project.signal("go")
    assert airflow.final_state(run) == "success"
    assert states(airflow, run, "search.trial") == ["success"] * 2
    assert not project.processes()


def test_a_quiet_dispatch_defers_and_a_triggerer_restart_kills_nothing(airflow, projects):
    project, run = projects["quiet"], airflow.trigger("quiet")
    eventually(lambda: len(project.notes("pids")) == 2, timeout=300)
    await_state(airflow, run, "dispatch", "deferred")
    (lease,) = project.root.glob("quiet/*/environments/*/lease")
    airflow.stop("triggerer")
    before = lease.read_bytes()
    airflow.start("triggerer")
    airflow.wait_for(lambda: lease.read_bytes() != before, "the new triggerer to renew the lease")
    assert all(map(is_alive, project.notes("pids")))
    project.signal("go")
    assert airflow.final_state(run) == "success"
    assert [trial["attempts"] for trial in project.trials(run_id(run))] == [1, 1, 1]


def test_two_sweeps_share_a_dag_but_not_a_history(airflow):
    run = airflow.trigger("two_sweeps", conf={"twice__1_maxTrialNumber": 2, "maxTrialNumber": 5})
    assert airflow.final_state(run) == "success"
    assert "Did you mean 'twice_maxTrialNumber'?" in airflow.log(run, "twice.plan")
    first, second = airflow.xcom(run, "twice.result"), airflow.xcom(run, "twice__1.result")
    assert (first["trials"]["SUCCEEDED"], second["trials"]["SUCCEEDED"]) == (1, 2)
    assert [Path(summary["run"]).parent.name for summary in (first, second)] == ["twice", "again"]
    assert (second["best"]["parameters"]["earlier"], second["best"]["parameters"]["day"]) == (first, run_id(run))


def announced(airflow, dag_id):
    events = airflow.api("GET", f"assets/events?source_dag_id={dag_id}")["asset_events"]
    return [(event["name"], event["extra"]["parameters"]) for event in events]


def test_two_dags_on_one_unnamed_file_have_a_champion_and_an_asset_each(airflow):
    for dag_id in ("customer_b", "customer_a"):
        assert airflow.final_state(airflow.trigger(dag_id)) == "success"
    assert announced(airflow, "customer_b") == [("customers_config.champion", {"x": 2})]
    assert announced(airflow, "customer_a") == [("customers_config--customer_a.tune.champion", {"x": 1})]


def test_a_staging_copy_is_refused_or_only_reads_and_a_pruned_run_can_be_cleared(airflow):
    first = airflow.trigger("guarded")
    assert airflow.final_state(first) == "success"
    production = airflow.xcom(first, "result")
    refused, reading = airflow.trigger("staging"), airflow.trigger("reading")
    assert (airflow.final_state(refused), states(airflow, refused, "guarded.plan")) == ("failed", ["failed"])
    assert airflow.final_state(reading) == "success"
    assert airflow.xcom(reading, "guarded.result")["champion"]["parameters"] == production["champion"]["parameters"]
    assert announced(airflow, "staging") == announced(airflow, "reading") == []
    assert Path(production["best"]["output"]).exists()

    assert airflow.final_state(airflow.trigger("guarded")) == "success"
    assert not list(Path(production["run"]).rglob("*.zip"))
    chosen = {"dag_run_id": run_id(first), "task_ids": ["provision"], "include_downstream": True}
    airflow.api("POST", "dags/guarded/clearTaskInstances", **chosen, dry_run=False, only_failed=False)
    assert airflow.final_state(first) == "success"
    assert states(airflow, first, "ready") == ["success"]


@pytest.mark.matrix
@pytest.mark.parametrize("dag_id", ["skipped", "cut_short"])
def test_a_sweep_after_a_skipped_task_is_skipped(airflow, dag_id):
    run = airflow.trigger(dag_id)
    assert airflow.final_state(run) == "success"
    assert states(airflow, run, "twice.result") == ["skipped"]


def test_the_hand_written_example_hands_its_winner_on(airflow):
    run = airflow.trigger("upstream", conf={"tune_maxTrialNumber": 2})
    assert airflow.final_state(run) == "success"
    assert Path(airflow.xcom(run, "register")).stat().st_size > 1000


@pytest.mark.matrix
def test_the_nightly_example_deploys_its_promotion_its_refresh_and_a_restore(airflow):
    def runs_of(dag_id):
        return airflow.api("GET", f"dags/{dag_id}/dagRuns")["dag_runs"]

    def next_deployment():
        (found,) = airflow.wait_for(
            lambda: {run["dag_run_id"] for run in runs_of("nightly_deploy")} - seen, "a deployment"
        )
        seen.add(found)
        deployment = f"dags/nightly_deploy/dagRuns/{found}"
        assert airflow.final_state(deployment) == "success"
        deployed = airflow.xcom(deployment, "deploy")
        assert Path(deployed["output"], "model.pickle").exists()
        return deployed

    seen = set()
    airflow.unpause("nightly_deploy")
    airflow.unpause("overdue")  # the nightly example, with a start date in the past
    (found,) = airflow.wait_for(lambda: runs_of("overdue"), "a scheduled run")
    run = f"dags/overdue/dagRuns/{found['dag_run_id']}"
    assert (found["run_type"], airflow.final_state(run)) == ("scheduled", "success")
    summary = airflow.xcom(run, "result")
    assert sum(summary["trials"].values()) == 8
    first = next_deployment()
    assert first == first | {key: summary["champion"][key] for key in ("version", "parameters", "value", "output")}

    again = airflow.trigger("overdue", conf={"maxTrialNumber": 1})
    assert airflow.final_state(again) == "success"
    assert airflow.xcom(again, "search.trial", 0)["parameters"] == summary["best"]["parameters"]
    second = next_deployment()
    assert (second["version"], second["change"], second["parameters"]) == (2, "refreshed", first["parameters"])

    headers = {"X-Requested-With": "nni-airflow", "Authorization": f"Bearer {airflow.token('admin')}"}
    address, restore = f"{airflow.url}/nni/dags/overdue/api/history?sweep=plan", {"action": "restore", "version": 1}
    httpx.post(address, json=restore, headers=headers, trust_env=False, timeout=120).raise_for_status()
    third = next_deployment()
    assert (third["version"], third["change"], third["output"]) == (3, "restored", first["output"])

    assert main(["champion", str(Path(summary["run"]).parent), "--restore", "2", "--pin"]) == 0
    assert airflow.final_state(airflow.trigger("overdue", conf={"maxTrialNumber": 1})) == "success"
    fourth = next_deployment()
    assert (fourth["version"], fourth["change"], fourth["output"]) == (4, "restored", second["output"])
    assert airflow.api("GET", "assets/events?source_dag_id=overdue")["total_entries"] == 3


def test_a_sweep_runs_on_an_asset_or_for_a_date_which_its_trials_see(airflow, projects):
    airflow.unpause("on_data")
    (asset,) = airflow.api("GET", "assets?name_pattern=fresh-data")["assets"]
    airflow.api("POST", "assets/events", asset_id=asset["id"])
    (found,) = airflow.wait_for(lambda: airflow.api("GET", "dags/on_data/dagRuns")["dag_runs"], "a run")
    assert airflow.final_state(f"dags/on_data/dagRuns/{found['dag_run_id']}") == "success"
    days = {"data_interval_start": "2020-01-01T00:00:00Z", "data_interval_end": "2020-01-02T00:00:00Z"}
    assert airflow.final_state(airflow.trigger("on_data", logical_date="2020-01-01T06:00:00Z", **days)) == "success"
    assert projects["on_data"].notes("dates")[-1] == "2020-01-01T06:00:00+00:00 2020-01-01 2020-01-02"


def test_the_pipeline_example_has_a_group_for_each_stage_and_clearing_has_its_meanings(airflow):
    def clear(task_id, **options):
        chosen = {"dag_run_id": run_id(run), "task_ids": [task_id], "dry_run": False, "only_failed": False}
        airflow.api("POST", "dags/pipeline/clearTaskInstances", **chosen, **options)
        assert airflow.final_state(run) == "success"
        return {name: stage["best"] for name, stage in airflow.xcom(run, "result")["stages"].items()}

    run = airflow.trigger("pipeline")
    assert airflow.final_state(run) == "success"
    assert [len(states(airflow, run, f"{stage}.trial")) for stage in ("features", "train", "test")] == [3, 4, 1]
    assert "train.begin" in airflow.api("GET", "dags/pipeline/tasks/features.begin")["downstream_task_ids"]
    assert "from features" in instances(airflow, run)["test.trial", 0]["rendered_map_index"]
    first = clear("test.trial", include_downstream=True)
    assert first["test"]["value"] > 0.9
    assert first["test"]["attempts"] == 1

    with (airflow.home / "dags" / "pipeline" / "test.py").open("a") as script:
        script.write("print('a new version')")
    second = clear("plan", include_downstream=True)
    assert "The stage test starts over, because its code has changed: test.py is edited." in airflow.log(run, "plan")
    assert "a new version" in airflow.log(run, "test.trial", 0)
    assert [second[stage] == first[stage] for stage in ("features", "train", "test")] == [True, True, False]


@pytest.fixture(scope="module")
def trial_box(airflow, tmp_path_factory):
    with bare_host(tmp_path_factory.mktemp("ssh") / "host") as host:
        airflow.add_connection("trial_box", json.dumps(host.connection()))
        yield host


def test_the_ssh_example_brings_back_its_logs_and_its_model(airflow, trial_box):
    run = airflow.trigger("ssh_pool", conf={"maxTrialNumber": 3})
    assert airflow.final_state(run) == "success"
    assert "epoch 9: loss" in airflow.log(run, "search.trial", 2)
    assert "slope" in Path(airflow.xcom(run, "result")["best"]["output"], "model.json").read_text()
    assert not list(trial_box.home.iterdir())


@pytest.mark.matrix
def test_triggers_poll_over_ssh_and_one_bad_host_does_not_fail_the_run(airflow, projects, trial_box, tmp_path):
    with LocalSshd(tmp_path / "host", 'PATH=/nowhere exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"') as no_python:
        airflow.add_connection("no_python", json.dumps(no_python.connection()))
        project, run = projects["remote"], airflow.trigger("remote")
        airflow.wait_for(lambda: states(airflow, run, "ready") == ["deferred", "failed"], "one host to be waited for")
        assert "python3: not found" in airflow.log(run, "ready", 1)
        project.signal("set-up")
        eventually(lambda: len(project.notes("pids")) == 2, timeout=300)
        await_state(airflow, run, "dispatch", "deferred")
        project.signal("go")
        assert airflow.final_state(run) == "success"
    assert [trial["attempts"] for trial in project.trials(run_id(run))] == [1, 1, 1]


@pytest.mark.matrix
def test_the_function_example_fits_in_20_lines_and_hands_its_winner_on(airflow):
    assert len((airflow.home / "dags" / "tune_function.py").read_text().splitlines()) <= 20
    run = airflow.trigger("tune_function", conf={"train_maxTrialNumber": 2})
    assert airflow.final_state(run) == "success"
    assert airflow.xcom(run, "use_winner").keys() == {"c", "kernel", "folds"}
    assert airflow.xcom(run, "train.result")["best"]["value"] > 0.8


@pytest.mark.oldest
def test_the_package_example_gets_arrays_from_one_task_and_gives_its_model_to_another(airflow):
    run = airflow.trigger("package_function", conf={"fit_maxTrialNumber": 1})
    assert airflow.final_state(run) == "success"
    assert [25 < value < 350 for value in airflow.xcom(run, "predict")] == [True] * 3


def test_an_optuna_objective_a_plain_script_and_a_function_of_a_table_run_unchanged(airflow):
    confs = {"optuna_objective": {"objective_maxTrialNumber": 2}, "plain_script": {"maxTrialNumber": 1}, "table": {}}
    objective, script, table = (airflow.trigger(dag_id, conf=conf) for dag_id, conf in confs.items())
    assert [airflow.final_state(run) for run in (objective, script, table)] == ["success"] * 3
    assert (
        airflow.xcom(objective, "best_parameters") == airflow.xcom(objective, "objective.result")["best"]["parameters"]
    )
    assert airflow.xcom(script, "result")["best"]["metrics"].keys() == {"val_accuracy", "epoch", "loss"}
    assert airflow.xcom(table, "total.result")["best"]["value"] == 6


def test_a_sweep_ends_with_exactly_its_budget_though_each_part_is_killed_in_turn(airflow, projects):
    project, run = projects["battered"], airflow.trigger("battered")
    for number, victim in enumerate(("task", "triggerer", "scheduler", "runner")):
        eventually(lambda number=number: str(number) in project.notes("began"), timeout=300)
        if victim == "task":  # the first trial reports until then, which with an assessor keeps dispatch awake
            os.kill(instances(airflow, run)["dispatch", -1]["pid"], signal.SIGKILL)
        elif victim == "runner":
            project.runner().kill()
        else:
            await_state(airflow, run, "dispatch", "deferred")
            airflow.stop(victim, signal.SIGKILL)
            airflow.start(victim)
        project.signal(f"go{number}")
    assert airflow.final_state(run) == "success"
    assert project.states(run_id(run)) == ["SUCCEEDED"] * 4
    assert not project.processes()


@pytest.mark.matrix
def test_a_sweep_retries_times_out_and_notifies_as_one_task(airflow, projects, mailbox):
    def callbacks(dag_id, last):
        """Airflow calls the last one after it has recorded the task's state."""
        eventually(lambda: any(note.startswith(last) for note in projects[dag_id].notes("callbacks")), timeout=300)
        return projects[dag_id].notes("callbacks")

    endless, mended = airflow.trigger("endless"), airflow.trigger("mended")
    assert airflow.final_state(mended) == "success"
    retry, success = callbacks("mended", "success")
    assert (retry.startswith("retry"), "the service is down" in retry, success) == (True, True, "success ''")
    assert (projects["mended"].notes("began"), states(airflow, mended, "mended.search.trial")) == (
        ["0"] * 2,
        ["success"],
    )
    (event,) = airflow.api("GET", "assets/events?source_dag_id=mended")["asset_events"]
    assert (event["name"], event["source_task_id"]) == ("mended-model", "mended.result")

    assert airflow.final_state(endless) == "failed"
    (failure,) = callbacks("endless", "failure")
    assert "longer than its execution_timeout of 20s" in failure
    assert not projects["endless"].processes()
    for address, reason in (("mended@localhost", "the service is down"), ("endless@localhost", "execution_timeout")):
        (text,) = eventually(lambda address=address: mailbox.texts_for(address), timeout=300)
        assert reason in text


@pytest.mark.matrix
def test_the_store_example_has_a_summary_a_champion_and_a_report_for_each_store(airflow):
    run, stores = airflow.trigger("store_forecasts", conf={"forecast_maxTrialNumber": 2}), ["oslo", "lima", "accra"]
    assert airflow.final_state(run) == "success"
    summaries = airflow.xcom(run, "forecast.result")
    assert [summary["inputs"] for summary in summaries] == [{"store": store} for store in stores]
    assert [(one["best"]["parameters"]["horizon"], one["trials"]["SUCCEEDED"]) for one in summaries] == [(7, 2)] * 3
    assert [airflow.xcom(run, "order_stock", n)["store"] for n in range(3)] == stores
    assert len({summary["run"] for summary in summaries}) == 1
    assert len(instances(airflow, run)) == 1 + 7 + 3
    events = airflow.api("GET", "assets/events?source_dag_id=store_forecasts")["asset_events"]
    announced = {event["extra"]["item"]: event["extra"]["output"] for event in events}
    assert (len(events), announced) == (3, {one["item"]: one["champion"]["output"] for one in summaries})


def test_the_prompt_example_outlasts_a_refusal_and_keeps_to_its_budget(airflow):
    run = airflow.trigger("prompt_sweep")
    assert airflow.final_state(run) == "success"
    summary, bill = airflow.xcom(run, "answer.result"), airflow.xcom(run, "stop_service")
    trials = load_trials(summary)
    assert (summary["stoppedBy"], {trial["state"] for trial in trials}) == ("total", {"SUCCEEDED"})
    assert sum(trial["attempts"] - 1 for trial in trials) == bill["refused"] > 0
    assert bill["cents"] == sum(trial["metrics.cents"] for trial in trials) == 30
    assert airflow.xcom(run, "best_prompt").keys() == {"instruction", "temperature"}
