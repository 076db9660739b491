"""Sweeps on a real Slurm of two nodes."""

import ast
import json
import os
import shlex
import stat
import time
from pathlib import Path

import pytest
import yaml

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.engine.dispatch.watches import DecisionWatch, ReadyWatch
from nni_airflow.engine.environments import durations, environment
from nni_airflow.engine.environments.provisioning import provision
from nni_airflow.engine.environments.services import Services
from nni_airflow.engine.stored.run import FIRST_WAIT
from nni_airflow.platforms.slurm.config import seconds_of
from nni_airflow.platforms.slurm.service import Job
from nni_airflow.runner.folders.written_files import MANIFEST
from nni_airflow.testing import PlatformContract, eventually
from tests.clusters.test_kubernetes import SAVES
from tests.support import needs
from tests.support.hosts import machine
from tools.local_slurm import LocalSlurm
from tools.local_sshd import LocalSshd

pytestmark = pytest.mark.xdist_group("slurm")

CHECKPOINTS = """
    saved = os.path.join(os.environ["NNI_OUTPUT_DIR"], "checkpoint")
    if os.path.exists(saved):
        nni.report_final_result(7)
    else:
        save = lambda *_: (time.sleep(0.3), open(saved, "w").close(), os._exit(0))
        signal.signal(signal.SIGTERM, save)
        note("job", os.environ["SLURM_JOB_ID"])
        time.sleep(600)
"""


@pytest.fixture(scope="session")
def running_slurm():
    needs.program("slurmctld")
    if os.geteuid():
        needs.lacking("root, for Slurm's daemons")
    with LocalSlurm(settings="SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1") as slurm:
        yield slurm


@pytest.fixture
def slurm(running_slurm, monkeypatch):
    monkeypatch.setenv("PATH", f"{running_slurm.bin}:{os.environ['PATH']}")
    yield running_slurm
    running_slurm.clear()


def block(**keys):
    return {"platform": "slurm", "pollInterval": 0.5, **keys}


def assert_no_job_is_left(slurm):
    eventually(lambda: not slurm.jobs())


class TestContract(PlatformContract):
    @pytest.fixture
    def training_service(self, slurm):
        return block()


def test_one_key_is_enough_and_jobs_are_reused_at_a_polite_rate(project, slurm):
    project.variables = {"AIRFLOW_VAR_KEY": "pa55-$(HOME)", "AWS_SECRET_ACCESS_KEY": "of the worker"}
    script = SAVES + "    note('seen', json.dumps(dict(os.environ)))\n"
    keys = {"trialConcurrency": 2, "maxTrialNumber": 6, "env": {"KEY": "<% $variables.key %>"}}
    slurm.calls.write_text("")
    summary = project.write(script, trainingService={"platform": "slurm", "partition": "main"}, **keys).run()
    calls = slurm.calls.read_text().split()
    assert calls.count("sbatch") == 2
    assert calls.count("squeue") <= 6
    assert Path(summary["best"]["output"], "model").read_text() == str(summary["best"]["number"])
    assert {project.log(number) for number in range(6)} == {"training ***\n"}
    for seen in map(json.loads, project.notes("seen")):
        assert (seen["SLURM_JOB_PARTITION"], seen["PATH"], seen["KEY"]) == ("main", os.environ["PATH"], "pa55-$(HOME)")
        assert not [name for name in seen if name.startswith(("AIRFLOW", "AWS"))]
    stored = list(project.root.rglob("*"))
    assert not [path for path in stored if path.is_file() and b"pa55" in path.read_bytes()]
    assert not [path for path in stored if stat.S_IMODE(path.stat().st_mode) & 0o007]
    assert_no_job_is_left(slurm)


def test_through_a_login_node(project, slurm, tmp_path):
    needs.program("sshd")
    with LocalSshd(tmp_path / "login") as host:
        path = f"{slurm.bin}:{Path(needs.python38()).parent}:/usr/bin:/bin"
        (host.home / ".bash_profile").write_text(f"echo Welcome; export PATH={path} SQUEUE_PARTITION=urgent\n")
        service = block(**machine(host, "login", project.variables), prologue=["cd /", "export KEY='a b'"])
        best = project.write(SAVES, trainingService=service).run()["best"]
        assert (Path(best["output"], "model").read_text(), project.log(2)) == (str(best["number"]), "training a b\n")
        assert not list((host.home / ".nni-airflow").iterdir())
    assert_no_job_is_left(slurm)


def test_a_trial_runs_on_two_nodes(project, slurm, tmp_path):
    names = ["SLURMD_NODENAME", "RANK", "WORLD_SIZE", "MASTER_PORT"]
    script = f"note('node', json.dumps([os.environ[name] for name in {names}])); nni.report_final_result(1)"
    (folder := tmp_path / "100% shared").mkdir()
    service = block(nodes=2, trialCpuNumber=2, workDirectory=str(folder))
    assert project.write(script, trainingService=service, maxTrialNumber=2).run()["trials"]["SUCCEEDED"] == 2
    first, second = sorted(map(json.loads, set(project.notes("node"))))
    assert (first[:3], second) == (["n1", "0", "2"], ["n2", "1", "2", first[3]])
    assert not list(folder.iterdir())


@pytest.mark.parametrize("ending", ["pre-emption", "requeue", "time limit", "node failure"])
def test_a_trial_that_is_cut_off_gets_its_signal_and_goes_on_from_its_checkpoint(project, slurm, ending):
    keys = {"trainingService": block(nodes=1 + (ending == "pre-emption")), "maxTrialNumber": 1, "stopGracePeriod": 5}
    process = project.write(CHECKPOINTS, **keys).start()
    (job, *_) = project.await_notes("job", 1 + (ending == "pre-emption"))
    if ending == "pre-emption":
        slurm.call("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    elif ending == "requeue":
        slurm.call("scontrol", "update", f"JobId={job}", "Requeue=1")
        slurm.call("scontrol", "requeue", job)
    elif ending == "time limit":
        slurm.call("scontrol", "update", f"JobId={job}", "EndTime=now+2")
    else:
        node = slurm.call("squeue", "-h", "-j", job, "-o", "%N")
        for state in ("DOWN", "RESUME"):
            slurm.call("scontrol", "update", f"NodeName={node}", f"State={state}", "Reason=broken")
    assert process.wait(200) == 0, process.errors()
    assert [(trial["value"], trial["attempts"]) for trial in project.trials()] == [(7, 2)]
    assert_no_job_is_left(slurm)


def test_a_trial_that_slurm_has_signalled_gets_no_second_signal_from_us(project, slurm):
    """Slurm itself may send more than one."""
    script = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if not os.path.exists(began := os.environ["NNI_OUTPUT_DIR"] + "/began"):
            open(began, "w").close()
            note("job", os.environ["SLURM_JOB_ID"])
            while sent := signal.sigwaitinfo([signal.SIGTERM]):
                note("sender", open(f"/proc/{sent.si_pid}/comm").read().strip())
        nni.report_final_result(1)
    """
    process = project.write(script, trainingService=block(), maxTrialNumber=1, stopGracePeriod=2).start()
    slurm.call("scancel", *project.await_notes("job"))
    assert (process.wait(200), set(project.notes("sender"))) == (0, {"slurmstepd"})


@pytest.mark.parametrize("command", ["python trial.py", "python trial.py | cat"])
def test_a_trial_gets_no_second_signal_though_slurm_is_slow_to_reach_the_runner(project, slurm, command):
    """Slurm signals one process after another, from the youngest. Here the trial does so, with a pause."""
    script = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if not os.path.exists(began := os.environ["NNI_OUTPUT_DIR"] + "/began"):
            open(began, "w").close()
            parent_of = lambda pid: int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
            leader = os.getppid()
            while b"NNI_AIRFLOW_OWNER" in open(f"/proc/{parent_of(leader)}/environ", "rb").read():
                leader = parent_of(leader)
            runner = parent_of(leader)
            os.kill(leader, signal.SIGTERM)
            time.sleep(0.2)
            os.kill(runner, signal.SIGTERM)
            note("signalled", bool(signal.sigtimedwait([signal.SIGTERM], 1.5)))
        nni.report_final_result(1)
    """
    project.write(script, trialCommand=command, trainingService=block(), maxTrialNumber=1, stopGracePeriod=20).run()
    assert project.notes("signalled") == ["False"]


def test_a_job_waits_for_a_partition_that_is_down(project, slurm):
    slurm.call("scontrol", "update", "PartitionName=main", "State=DOWN")
    try:
        reason = project.write(trainingService=block(), queueTimeout=5).run(code=1)["reason"]
    finally:
        slurm.call("scontrol", "update", "PartitionName=main", "State=UP")
    assert "after queueTimeout" in reason


HOLDS_THE_SECOND = "note('job', os.environ['SLURM_JOB_ID']); number == 1 and wait_for('go'); nni.report_final_result(1)"


def test_a_job_near_its_limit_takes_no_trial_and_has_its_successor_queued_before(project, slurm, monkeypatch):
    monkeypatch.setattr(durations, "_duration_of", lambda trial: 4)
    run = project.write(HOLDS_THE_SECOND, trainingService=block(time="1h"), maxTrialNumber=3).plan()
    monkeypatch.setattr(environment, "_with_a_margin", lambda seconds: 3600 * (len(project.notes("job")) > 1))

    def await_the_successor():
        if len(slurm.jobs()) == 2:
            project.signal("go")

    assert Dispatcher(run, None).dispatch(on_turn=await_the_successor)
    assert [job == project.notes("job")[0] for job in project.notes("job")] == [True, True, False]
    assert {trial["attempts"] for trial in project.trials()} == {1}


@pytest.mark.parametrize("trials", [2, 3])
def test_a_deferred_run_is_woken_for_a_successor_only_if_one_is_of_use(project, slurm, monkeypatch, trials):
    monkeypatch.setattr(durations, "_duration_of", lambda trial: 600)
    run = project.write(HOLDS_THE_SECOND, trainingService=block(time="12m"), maxTrialNumber=trials).plan()
    dispatcher = Dispatcher(run, None)

    def leave_once_the_limit_is_known():
        if len(project.notes("job")) == 2 and all(
            one.whole_seconds for one in dispatcher.active.pool.environments.values()
        ):
            dispatcher.interrupt()

    assert not dispatcher.dispatch(on_turn=leave_once_the_limit_is_known)
    arguments = dispatcher.watch_arguments()
    assert len(slurm.jobs()) == 1
    if trials == 2:
        assert arguments["successor_due"] is None
    else:
        assert arguments["successor_due"] == pytest.approx(time.time() + 600, abs=60)
        assert DecisionWatch(run, **arguments | {"successor_due": time.time()}).poll() == {}


def test_a_long_stage_does_not_cost_each_short_trial_a_job(project, slurm, monkeypatch):
    monkeypatch.setattr(durations, "_duration_of", lambda trial: 3400 if trial.stage == "prepare" else 1)
    stages = {
        "prepare": {"searchSpace": {"x": [1]}},
        "train": {"searchSpace": {"x": [1, 2, 3]}, "inputs": {"v": "<% $stages.prepare.value %>"}},
    }
    keys = {
        "stages": stages,
        "objective": {"mode": "maximize"},
        **dict.fromkeys(["searchSpace", "tuner", "maxTrialNumber"]),
    }
    assert Dispatcher(project.write(trainingService=block(time="1h"), **keys).plan(), None).dispatch()
    assert len({trial["environment"] for trial in project.trials()}) == 1


def test_a_job_that_one_of_its_partitions_can_run_is_waited_for(project, slurm):
    service = Services(project.write(trainingService=block(partition=["urgent", "main"])).plan())["slurm"]
    job = Job("1", "PENDING", "3:00:00", "urgent,main", service._name("e"), "PartitionTimeLimit")
    assert service.workload_status("e", {job.name: job}).is_queued


def test_a_controller_that_fails_is_asked_no_more_often(project, slurm, monkeypatch):
    service, calls = Services(project.write(trainingService={"platform": "slurm"}).plan())["slurm"], []
    service._listing()
    service._last_asked -= 60
    monkeypatch.setattr(service, "list_workloads", lambda: calls.append(1) or open("/"))  # noqa: SIM115
    for _ in range(10):
        service._listing()
    assert len(calls) == 1


@pytest.mark.parametrize("forged", [None, "own", "trial.py"])
def test_a_rerun_gets_back_only_the_files_that_a_runner_has_kept(project, slurm, forged):
    script = """
        if os.path.exists("own"):
            nni.report_final_result(int(open("own").read()))
        else:
            open("own", "w").write("1")
            note("out", os.environ["NNI_OUTPUT_DIR"])
            time.sleep(600)
    """
    process = project.write(script, trainingService=block(), maxTrialNumber=1).start()
    output = Path(project.await_notes("out")[0])
    slurm.call("scontrol", "update", "PartitionName=main", "State=DOWN")
    try:
        slurm.call("scancel", *(jobs := slurm.jobs()))
        eventually(lambda: not set(jobs) & set(slurm.jobs()))
        if forged:
            manifest = json.loads((output / MANIFEST).read_text())
            manifest["files"][forged] = [forged, None]
            (output / forged).write_text("42" if forged == "own" else "import nni; nni.report_final_result(42)")
            (output / MANIFEST).write_text(json.dumps(manifest))
    finally:
        slurm.call("scontrol", "update", "PartitionName=main", "State=UP")
    process.wait(200)
    (trial,) = project.trials()
    assert "its file own is not signed" in trial["reason"] if forged == "own" else trial["value"] == 1


def test_the_queues_reason_is_shown_and_only_queue_timeout_limits_the_wait(project, slurm):
    keys = {"startTimeout": 2, "capacityTimeout": 1, "queueTimeout": 7}
    reason = (process := project.write(trainingService=block(options="--hold"), **keys).cli("--json", code=1)).json()
    assert "(JobHeldUser) after queueTimeout, 7s" in reason["reason"]
    assert "Trials are waiting: slurm is waiting in Slurm's queue as job" in process.errors()
    assert_no_job_is_left(slurm)


def test_while_its_first_job_is_queued_a_run_says_why_and_needs_no_worker(project, slurm):
    run = project.write(trainingService=block(options=["--hold"])).plan()
    provision(run, Services(run)["slurm"], None)
    watch = ReadyWatch(run, "slurm")
    eventually(lambda: watch.poll() or b"JobHeldUser" in (run.storage.read(FIRST_WAIT) or b""))
    assert not Dispatcher(run, None).dispatch(defer_after=0)
    slurm.call("scontrol", "release", *slurm.jobs())
    assert Dispatcher(run, None).dispatch()
    assert len({trial["environment"] for trial in project.trials()}) == 1


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"partition": "gpu; touch x"}, "invalid partition specified: gpu; touch x"),
        ({"trialGpuNumber": 1}, "Invalid generic resource"),
        ({"time": "1-00"}, "PartitionTimeLimit"),
        ({"nodes": 3}, "PartitionNodeLimit"),
        ({"prologue": "module load nothing"}, "module: command not found"),
        ({"prologue": ["export A=1", "test -d /nowhere"]}, "at: test -d /nowhere"),
    ],
)
def test_what_can_never_run_fails_at_once_in_slurms_words(project, slurm, keys, words):
    assert words in project.write(trainingService=block(**keys)).run(code=1)["reason"]
    assert_no_job_is_left(slurm)


def test_a_submission_whose_answer_is_lost_makes_one_job(project, slurm, tmp_path, monkeypatch):
    (lossy := tmp_path / "sbatch").write_text(
        f'#!/bin/sh\n{slurm.bin}/sbatch "$@" >/dev/null\necho "Socket timed out on send/recv operation" >&2; exit 1\n'
    )
    lossy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    slurm.calls.write_text("")
    assert project.write(trainingService=block()).run()["trials"]["SUCCEEDED"] == 3
    assert slurm.calls.read_text().count("sbatch") == 1
    assert_no_job_is_left(slurm)


def test_render_keeps_text_as_text_and_doctor_starts_a_job(project, slurm):
    keys = {"account": "a'; b", "qos": "q\n#SBATCH", "constraint": "x|y", "trialMemorySize": "1.5gb", "time": "90s"}
    service = block(**keys, gpuType="a100", trialGpuNumber=2, options=["--comment=$(id) é"])
    rendered = yaml.safe_load(project.write(trainingService=service).cli(command="render").output())
    wanted = ["--account=a'; b", "--qos=q\n#SBATCH", "--constraint=x|y", "--mem=1536M", "--time=2", "--gres=gpu:a100:2"]
    assert {*wanted, "--comment=$(id) é"} <= set(shlex.split(rendered["command"]))
    assert "SBATCH" not in rendered["script"]
    doctor = project.write(trainingService=block()).start(command="doctor", run_id=None)
    doctor.wait(120)
    assert "ok    slurm: reachable and writable" in doctor.output()
    assert_no_job_is_left(slurm)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"time": 30}, "could be minutes or seconds"),
        ({"options": ["--mem 4G"]}, "Write it like --mail-type=END"),
        ({"options": ["--export=NONE"]}, "cannot be changed"),
        ({"prologue": ["export HF_TOKEN=hf_abcdefgh12345678ABCDEFGH"]}, "holds a secret"),
        ({"options": ["--job=mine"]}, "--job-name decides"),
        ({"prologue": ["#SBATCH --mem=4G"]}, "Move it to options"),
        ({"trialMemorySize": 4}, "Write it like 4gb"),
        ({"trialMemorySize": "4G", "options": "--mem-per-cpu=2G"}, "Remove one"),
        ({"cpus": 4}, "Write trialCpuNumber"),
    ],
)
def test_a_mistake_is_named_with_its_fix(project, keys, words):
    assert words in project.write(trainingService=block(**keys)).refusal(command="validate")


def test_times_are_read_as_slurm_reads_them():
    times = {"5:30": 330, "4:00:00": 14400, "1-12": 129600, "1-00:30": 88200, "2-00:00:01": 172801, "UNLIMITED": None}
    assert {text: seconds_of(text) for text in times} == times


def test_it_needs_only_the_public_interface():
    files = (needs.REPOSITORY / "nni_airflow/platforms/slurm").glob("*.py")
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    ours = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and "nni_airflow" in node.module}
    assert {name for name in ours if ".slurm." not in name} == {"nni_airflow.platforms.sdk"}
