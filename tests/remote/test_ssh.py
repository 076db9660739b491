"""Sweeps over a real sshd, on a host that has a bare Python 3.8."""

import asyncio
import getpass
import json
import os
import shutil
import stat
import subprocess
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import psutil
import pytest

from nni_airflow.engine.dispatch.dispatcher import Dispatcher
from nni_airflow.testing import Harness, eventually, is_alive
from tests.support import needs, operators
from tests.support.hosts import bare_host, machine, remote
from tests.support.project import choice
from tools.local_sshd import SFTP_SERVER, LocalSshd

GRID = {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}
HOLD = "note('began', os.environ['HOME']); wait_for('go'); nni.report_final_result(parameters['x'])"
SAVE = """
    print("the log of", number)
    os.makedirs(os.environ["NNI_OUTPUT_DIR"] + "/deep")
    open(os.environ["NNI_OUTPUT_DIR"] + "/deep/model é.txt", "w").write(str(parameters["x"]))
    nni.report_final_result(parameters["x"])
"""


def on(project, host, channel="file", **keys):
    return remote(machine(host, "box", project.variables, **keys), channel=channel)


@pytest.fixture
def second_host(tmp_path):
    with bare_host(tmp_path / "second") as host:
        yield host


@pytest.mark.parametrize("channel", ["file", "websocket"])
@pytest.mark.matrix
def test_a_bare_machine_runs_trials_with_no_way_back_to_us(project, host, channel):
    project.variables["AIRFLOW_VAR_KEY"] = "a-secret-value"
    script = """
        assert sys.version_info[:2] == (3, 8) and not [name for name in os.environ if name.startswith("AIRFLOW")]
        print(os.environ["SECRET"])
        note("began"); wait_for("go")
        nni.report_intermediate_result(number)
        nni.report_final_result(parameters["x"])
    """
    keys = {"trialConcurrency": 3, "env": {"SECRET": "<% $variables.key %>"}}
    process = project.write(script, trainingService=on(project, host, channel), **keys).start()
    project.await_notes("began", 3)
    assert not [c for c in psutil.Process(process.pid).net_connections() if c.status == psutil.CONN_LISTEN]
    (site,) = (host.home / ".nni-airflow").iterdir()
    assert stat.S_IMODE(site.stat().st_mode) == 0o700
    assert not [path for path in site.rglob("*") if path.is_file() and b"a-secret-value" in path.read_bytes()]
    project.signal("go")
    assert process.wait() == 0
    assert [(t["state"], t["intermediates"]) for t in project.trials()] == [("SUCCEEDED", [n]) for n in range(3)]
    assert [project.log(n) for n in range(3)] == ["***\n"] * 3
    assert "without a WebSocket" not in process.errors()
    assert host.link.connections == 1
    assert not list(host.home.iterdir())
    assert not project.processes()


@pytest.mark.parametrize(("keep", "kept"), [("best", [1, 5]), ("all", [1, 5, 3])])
def test_logs_and_the_needed_outputs_come_back(project, host, keep, kept):
    keys = {"searchSpace": {"x": choice(1, 5, 3)}, "tuner": GRID, "keepOutputs": keep}
    summary = project.write(SAVE, trainingService=on(project, host), **keys).run()
    outputs = [Path(trial["output"]) for trial in project.trials() if trial["output"]]
    assert [int((output / "deep" / "model é.txt").read_text()) for output in outputs] == kept
    assert Path(summary["best"]["output"]) == project.root / "test/one/trials/search/1/output"
    assert project.log(2) == "the log of 2\n"


@pytest.mark.parametrize("channel", ["file", "websocket"])
@pytest.mark.matrix
def test_a_dropped_link_costs_nothing(project, host, channel):
    script = """
        note("pids", os.getpid())
        for step in range(1, 11):
            nni.report_intermediate_result(step)
            if step == 3:
                wait_for("cut")
        nni.report_final_result(1)
    """
    process = project.write(script, trainingService=on(project, host, channel), maxTrialNumber=1).start()
    eventually(lambda: [trial["intermediates"] for trial in project.trials()] == [[1, 2, 3]])
    host.link.cut()
    project.signal("cut")
    time.sleep(5)
    host.link.is_up = True
    assert process.wait() == 0
    assert (project.trials()[0]["intermediates"], len(project.notes("pids"))) == (list(range(1, 11)), 1)


def test_trials_outlive_the_dispatcher_and_the_next_adopts_them(project, host):
    process = project.write(HOLD, trainingService=on(project, host), trialConcurrency=2).start()
    project.await_notes("began", 2)
    process.kill()
    project.signal("go")
    project.run("--resume")
    assert [trial["attempts"] for trial in project.trials()] == [1, 1, 1]
    assert not list(host.home.iterdir())


def test_code_is_sent_once_though_a_killed_runner_is_replaced(project, host):
    process = project.write(HOLD, trainingService=on(project, host), maxTrialNumber=1).start()
    project.await_notes("began")
    (archive,) = host.home.glob(".nni-airflow/*/code/*")
    before = archive.stat()
    project.runner().kill()
    project.await_notes("began", 2)
    assert (archive.stat().st_ino, archive.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    project.signal("go")
    assert process.wait() == 0


def test_local_and_remote_machines_share_the_trials_within_their_limits(project, host, second_host):
    machines = machine(host, "a", project.variables), machine(second_host, "b", project.variables, trialConcurrency=1)
    services = [{"platform": "local"}, remote(*machines)]
    process = project.write(HOLD, trainingService=services, trialConcurrency=6, maxTrialNumber=6).start()
    homes = Counter(project.await_notes("began", 6))
    assert homes[str(second_host.home)] == 1
    assert {homes[str(host.home)], homes[os.environ["HOME"]]} == {2, 3}
    project.signal("go")
    assert process.wait() == 0


def test_an_unreachable_host_is_a_warning_and_joins_when_it_returns(project, host, second_host):
    second_host.link.cut()
    machines = [
        machine(h, name, project.variables, trialConcurrency=1) for h, name in ((host, "a"), (second_host, "b"))
    ]
    process = project.write(HOLD, trainingService=remote(*machines), trialConcurrency=2).start()
    project.await_notes("began")
    eventually(lambda: "No environment could start on b" in process.errors())
    second_host.link.is_up = True
    assert project.await_notes("began", 2) == [str(host.home), str(second_host.home)]
    project.signal("go")
    assert process.wait() == 0
    assert "Traceback" not in process.errors()


def test_the_trials_of_a_host_that_stays_away_move_to_another(project, host, second_host):
    machines = machine(host, "a", project.variables), machine(second_host, "b", project.variables)
    process = project.write(HOLD, trainingService=remote(*machines), trialConcurrency=2, orphanTimeout=8).start()
    project.await_notes("began", 2)
    second_host.link.cut()
    assert project.await_notes("began", 3)[2] == str(host.home)
    project.signal("go")
    assert process.wait() == 0
    assert sorted(trial["attempts"] for trial in project.trials()) == [1, 1, 2]
    eventually(lambda: not project.processes())


def in_nnis_words(project, host, **keys):
    """A machine without a connection, and with a home of its own on our side, for known_hosts."""
    project.variables["HOME"] = str(project.notes_folder)
    return remote({"host": "127.0.0.1", "port": host.link.port, "user": getpass.getuser(), **keys})


def trust(project, host, key=None):
    (project.notes_folder / ".ssh").mkdir(exist_ok=True)
    (project.notes_folder / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{host.link.port} {key or host.host_key}\n")


@pytest.mark.oldest
def test_host_keys_are_checked_and_the_error_says_how_to_add_one(project, host, second_host):
    subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", "open sesame", "-f", host.key], check=True)
    project.write(trainingService=in_nnis_words(project, host, sshKeyFile=str(host.key), sshPassphrase="open sesame"))
    assert f"ssh-keyscan -p {host.link.port} 127.0.0.1 >> ~/.ssh/known_hosts" in project.run(code=1)["reason"]
    trust(project, host, second_host.host_key)
    assert "not the one on record" in project.run("--resume", code=1)["reason"]
    trust(project, host)
    assert project.run("--resume")["trials"]["SUCCEEDED"] == 3
    assert not [path for path in project.root.rglob("*") if path.is_file() and b"open sesame" in path.read_bytes()]


@pytest.mark.matrix
@pytest.mark.parametrize(("extra", "code"), [({}, 1), ({"no_host_key_check": "true"}, 0)])
def test_a_connection_accepts_an_unknown_host_key_only_if_it_says_so(project, host, extra, code):
    connection = host.connection() | {"extra": {"key_file": str(host.key), **extra}}
    project.variables = {"AIRFLOW_CONN_BOX": json.dumps(connection), "HOME": str(project.notes_folder)}
    summary = project.write(trainingService=remote({"connId": "box"}), maxTrialNumber=1).run(code=code)
    assert ("is not known" in str(summary["reason"])) == bool(code)


def test_a_triggerer_without_the_sweep_file_leaves_a_written_passphrase_to_the_task(project, host, monkeypatch):
    from nni_airflow.sensors.trigger import WatchTrigger

    subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", "open sesame", "-f", host.key], check=True)
    key = shutil.copy(host.key, project.folder / "the key")
    project.write(
        HOLD,
        trainingService=in_nnis_words(project, host, sshKeyFile=key.name, sshPassphrase="open sesame"),
        orphanTimeout=40,
    )
    trust(project, host)
    monkeypatch.setenv("HOME", project.variables["HOME"])
    dispatcher = Dispatcher(run := project.plan(), None)
    assert not dispatcher.dispatch(defer_after=0)
    project.file = project.folder.rename(project.folder.with_name("another version")) / "config.yml"
    project.file.write_text(project.file.read_text() + "tunr: [")

    event = asyncio.run(anext(WatchTrigger(run.address, "decision", dispatcher.watch_arguments()).run())).payload
    project.signal("go")
    monkeypatch.setattr("nni_airflow.dag.is_supervised", lambda: True)
    monkeypatch.setenv("AIRFLOW__NNI__DEFER_AFTER", "0")
    task = operators.tasks("tuning", project.file)[0].dag.get_task("tune.dispatch")
    task.execute({"ti": mock.Mock(**{"xcom_pull.return_value": run.address})}, event)
    assert [(trial["state"], trial["attempts"]) for trial in project.trials()] == [("SUCCEEDED", 1)] * 3


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's sshd can check a password")
@pytest.mark.matrix
def test_a_password_from_the_sweep_file(project, tmp_path):
    hashed = subprocess.check_output(["openssl", "passwd", "-6", "135790"], text=True).strip()
    (tmp_path / "shadow").write_text(f"root:{hashed}:19000:0:99999:7:::\n")
    with_own_shadow = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount --bind {tmp_path}/shadow /etc/shadow && exec "$@"',
        "-",
    ]
    options = ["PasswordAuthentication yes", "PermitRootLogin yes"]
    with bare_host(tmp_path / "host", options=options, wrapper=with_own_shadow) as host:
        trust(project, host)
        project.write(trainingService=in_nnis_words(project, host, password="wrong"))
        assert "refused the login" in project.run(code=1)["reason"]
        project.write(trainingService=in_nnis_words(project, host, password=135790))
        assert project.run("--resume")["trials"]["SUCCEEDED"] == 3


def test_without_python_the_hosts_own_words_are_shown_and_python_path_fixes_it(project, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    (tmp_path / "my python's").symlink_to(Path(needs.python38()).parent)
    with LocalSshd(tmp_path / "host", f'PATH={tools} exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"') as host:
        reason = project.write(trainingService=on(project, host)).run(code=1)["reason"]
        assert "python3: not found" in reason
        assert "pythonPath" in reason
        assert not list(host.home.glob("*/*"))
        keys = {"pythonPath": str(tmp_path / "my python's"), "workDirectory": str(tmp_path / "scratch space")}
        assert project.write(trainingService=on(project, host, **keys)).run("--resume")["trials"]["SUCCEEDED"] == 3
        assert not list((tmp_path / "scratch space").iterdir())


def test_powershell_as_the_login_shell(project, tmp_path):
    (tmp_path / "my python's").symlink_to(Path(needs.python38()).parent)
    login = f"""
        [ "$SSH_ORIGINAL_COMMAND" = {SFTP_SERVER} ] && exec {SFTP_SERVER}
        export POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
        export DOTNET_ROOT={needs.REPOSITORY}/.peers/pwsh/lib/dotnet
        exec {" ".join(needs.OFFLINE)} {needs.program(".peers/pwsh/bin/pwsh")} -c "$SSH_ORIGINAL_COMMAND"
    """
    with LocalSshd(tmp_path / "host", login) as host:
        script = "assert sys.version_info[:2] == (3, 8); nni.report_final_result(1)"
        project.write(script, trainingService=on(project, host, pythonPath=str(tmp_path / "my python's")))
        assert project.run()["trials"]["SUCCEEDED"] == 3


def test_without_port_forwarding_the_files_carry_the_messages(project, tmp_path):
    with bare_host(tmp_path / "host", options=["AllowTcpForwarding no"]) as host:
        assert "Using files" in project.write(trainingService=on(project, host, "websocket")).cli().errors()
    assert project.states() == ["SUCCEEDED"] * 3


def test_each_machine_has_its_own_gpu_settings(project, host, tmp_path, nvml_library):
    (tmp_path / "gpus").write_text("1024 0 0 ok\n" * 3)
    login = host.folder / "login"
    variables = f"LD_LIBRARY_PATH={nvml_library} FAKE_NVML={tmp_path}/gpus NNI_AIRFLOW_GPU_LOCKS={tmp_path}"
    login.write_text(f"export {variables}\n{login.read_text()}")
    script = "note('began', os.environ['CUDA_VISIBLE_DEVICES']); wait_for('go'); nni.report_final_result(1)"
    a = machine(host, "box", project.variables, gpuIndices=0)
    b = machine(host, "box", project.variables, gpuIndices=2, maxTrialNumberPerGpu=2)
    process = project.write(script, trainingService=remote(a, b), trialGpuNumber=1, trialConcurrency=3).start()
    assert sorted(project.await_notes("began", 3)) == ["0", "2", "2"]
    project.signal("go")
    assert process.wait() == 0


def nfs(local, remote_point, mounted="usermount"):
    points = {"localMountPoint": str(local), "remoteMountPoint": str(remote_point), "localMounted": mounted}
    return {"storageType": "NFS", "nfsServer": "files", "exportedDirectory": "/export", **points}


def test_shared_storage_is_used_where_mounted_and_never_mounted_by_us(project, host, tmp_path):
    ours, theirs = tmp_path / "our mount", tmp_path / "their mount"
    ours.mkdir()
    service = on(project, host)
    project.write(SAVE, trainingService=service, sharedStorage=nfs(ours, theirs, "nnimount"))
    assert f"sudo mount -t nfs files:/export '{ours}'" in project.refusal()
    project.write(SAVE, trainingService=service, sharedStorage=nfs(ours, theirs))
    assert f"sudo mount -t nfs files:/export '{theirs}'" in project.run(code=1)["reason"]
    theirs.symlink_to(ours)
    assert list(Path(project.run("--resume")["best"]["output"]).rglob("*.txt"))
    assert not list(host.home.iterdir()) + list((ours / "nni").iterdir())


def test_pbt_across_machines_needs_a_common_folder(project, host):
    assert "all_checkpoint_dir" in project.write(trainingService=on(project, host), tuner={"name": "PBT"}).refusal()


def test_by_default_short_logs_come_with_the_results_over_the_socket(project, host, monkeypatch):
    service = remote(machine(host, "box", variables := {}))
    monkeypatch.setenv(*variables.popitem())
    script = "os.write(1, b'\\xe9\\xff\\n' * (1, 9000, 1)[number]); nni.report_final_result(-number)"
    dispatcher = Dispatcher(project.write(script, trainingService=service).plan(), lookup=None)
    site, paths = dispatcher.active.services["box"].site, set()
    read = site.read
    monkeypatch.setattr(site, "read", lambda path, *more, **options: paths.add(path) or read(path, *more, **options))
    assert dispatcher.dispatch()
    logs = [dispatcher.run.storage.read(f"trials/search/{number}/trial.log") for number in range(3)]
    assert logs == [b"\xe9\xff\n" * count for count in (1, 9000, 1)]
    assert "trials/search/2/trial.log" not in paths
    assert any(path.endswith("/token") for path in paths)


def test_a_poll_costs_the_same_however_many_trials_came_before(project, host, monkeypatch):
    """Counts the bytes that the dispatcher reads from the host for each trial."""
    service = remote(machine(host, "box", variables := {}), channel="file")
    monkeypatch.setenv(*variables.popitem())
    keys = {"trialCommand": "echo s=1", "objective": {"pattern": "s=(.*)"}, "maxTrialNumber": 200}
    run = project.write(trainingService=service, **keys).plan()
    dispatcher, read_by_fifty = Dispatcher(run, lookup=None), Counter()
    site = dispatcher.active.services["box"].site
    read = site.read

    def counting_read(path, *arguments, **options):
        data = read(path, *arguments, **options)
        read_by_fifty[dispatcher.state.searches["search"].ended.total() // 50] += len(data or b"") * path.endswith(
            ".jsonl"
        )
        return data

    monkeypatch.setattr(site, "read", counting_read)
    monkeypatch.setattr(site, "names", lambda folder: pytest.fail("listed a folder") if folder else ["any"])
    assert dispatcher.dispatch()
    assert read_by_fifty[3] == pytest.approx(read_by_fifty[0], rel=0.2)


def test_a_break_during_set_up_is_reported_and_waited_out(project, host):
    setup = 'echo >> "$NOTES/set-up"; until [ -e "$NOTES/go" ]; do sleep 0.1; done'
    process = project.write(trainingService=on(project, host), setupCommand=setup).start()
    eventually(lambda: "is running setupCommand" in process.errors())
    host.link.cut()
    eventually(lambda: "box is out of reach, and counts as lost after 30m" in process.errors())
    host.link.is_up = True
    project.signal("go")
    assert process.wait() == 0
    assert len(project.notes("set-up")) == 1


def test_a_runner_that_could_not_be_stopped_is_stopped_before_any_rerun(project, host):
    script = "note('pids', os.getpid()); wait_for('go'); nni.report_final_result(1)"
    process = project.write(script, trainingService=on(project, host), maxTrialNumber=1).start()
    (first,) = project.await_notes("pids")
    host.link.cut()
    process.terminate()
    assert process.wait() == 1
    assert "will end with its lease" in process.errors()
    host.link.is_up = True
    process = project.start("--resume")
    project.await_notes("pids", 2)
    assert not is_alive(first)
    project.signal("go")
    assert process.wait() == 0


def test_a_winners_output_that_cannot_be_fetched_fails_the_sweep_until_it_can(project, host):
    script = "number or open(os.environb[b'NNI_OUTPUT_DIR'] + b'/caf\\xe9', 'w'); nni.report_final_result(-number)"
    summary = project.write(script, trainingService=on(project, host), maxTrialNumber=2).run(code=1)
    assert "trial 0 cannot be fetched from box: a file's name is not UTF-8" in summary["reason"]
    (culprit,) = host.home.rglob("caf*")
    culprit.rename(culprit.with_name("café"))
    assert Path(project.run("--resume")["best"]["output"], "café").exists()


def test_asking_for_outputs_that_are_gone_invents_none_and_keeps_the_logs(project, host):
    keys = {"trainingService": on(project, host), "searchSpace": {"x": choice(5, 1)}, "tuner": GRID}
    project.write(SAVE, **keys).run()
    project.write(SAVE, keepOutputs="all", **keys).run("--resume")
    assert (project.trials()[1]["output"], project.log(1)) == (None, "the log of 1\n")


def test_a_misspelt_python_path_is_not_passed_over(project, host):
    service = on(project, host, pythonPath="/no/such/bin")
    assert "pythonPath /no/such/bin is not a folder" in project.write(trainingService=service).run(code=1)["reason"]


def test_a_runner_that_does_not_heed_its_stop_file_is_killed(project, host, tmp_path, monkeypatch):
    block = remote(machine(host, "box", variables := {}))
    monkeypatch.setenv(*variables.popitem())
    harness = Harness(tmp_path, block)
    project.environments.add(harness.id)
    harness.prepare().start().await_state("ready")
    monkeypatch.setattr(harness.service, "ask_to_stop", lambda environment: False)
    project.runner().suspend()
    harness.close()
    eventually(lambda: not project.processes())


def test_the_model_of_a_set_that_wins_once_a_repeat_is_mended_has_been_fetched(project, host):
    script = """
    if number == 0:
        wait_for("failed")
    elif "mended" not in os.listdir(os.environ["NOTES"]):
        sys.exit(1)"""
    project.write(script + SAVE, trainingService=on(project, host), repeats=2, maxTrialNumber=1, trialConcurrency=2)
    process = project.start()
    eventually(lambda: "FAILED" in project.states())
    project.signal("failed")
    assert process.wait(300) == 1
    project.signal("mended")
    assert Path(project.run("--rerun-failed")["best"]["output"], "deep", "model é.txt").exists()
