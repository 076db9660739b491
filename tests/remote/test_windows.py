"""Windows CPython under Wine, with cmd.exe as the login shell, behind a real sshd."""

import json
import os
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nni_airflow.testing import eventually
from tests.support import needs
from tests.support.hosts import machine, remote
from tests.support.project import choice
from tests.sweeps.test_working_folders import files_in
from tools.local_sshd import SFTP_SERVER, LocalSshd

pytestmark = pytest.mark.xdist_group("wine")

GRID = {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}
# Wine's own `cmd /c` mangles quotes, and a detached child would hold its standard error open.
THROUGH_CMD = (
    "import os, subprocess; e = os.environ; "
    "os._exit(subprocess.call(e['SSH_ORIGINAL_COMMAND'], shell=True, stderr=subprocess.STDOUT))"
)
# Debian's Wine needs one fixed address, where a randomly placed heap now and then lies. That process then cannot start.
WITHOUT_ASLR = ["setarch", "--addr-no-randomize"]


def on_drive_z(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """The variables of a Wine prefix that is ready."""
    needs.program("wine")
    variables = {
        "WINEPREFIX": str(tmp_path_factory.mktemp("wine")),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d",
        "LANG": "C.UTF-8",  # for Linux's file names. Windows programs still get code pages 1252 and 437
    }

    def run(*command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run([*WITHOUT_ASLR, *command], env=os.environ | variables, **quiet)

    for command in (["wineboot", "-i"], ["wine", "winecfg", "-v", "win10"], ["wineserver", "-w"], ["wineserver", "-p"]):
        run(*command)
    run("wine", "cmd", "/c", "ver")
    yield variables
    run("wineserver", "-k")


@pytest.fixture
def windows(wine, tmp_path):
    python = on_drive_z(needs.file(".peers/winpy/python.exe"))
    home = Path(wine["WINEPREFIX"], "drive_c", "users", "测试 user")
    home.mkdir(exist_ok=True)
    login = f"""
        export {shlex.join(f"{name}={value}" for name, value in wine.items())}
        cd {shlex.quote(str(home))}
        [ "$SSH_ORIGINAL_COMMAND" = {SFTP_SERVER} ] && exec {SFTP_SERVER}
        exec {shlex.join(WITHOUT_ASLR)} wine {shlex.quote(python)} -c {shlex.quote(THROUGH_CMD)} 2>/dev/null
    """
    with LocalSshd(tmp_path / "host", login) as host:
        host.home, host.python_path = home, python.rpartition("\\")[0]
        yield host


def write(project, windows, script, channel="file", **keys):
    box = machine(windows, "box", project.variables, pythonPath=windows.python_path)
    project.write(script, trainingService=remote(box, channel=channel), tuner=GRID, **keys)
    text = project.file.read_text().replace(str(project.notes_folder), json.dumps(on_drive_z(project.notes_folder)))
    project.file.write_bytes(f"# 学习率\n{text}".replace("\n", "\r\n").encode())
    return project


def sleepers(project):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if project.notes_folder.parent.name in "".join(process.cmdline()) and "sleeper" in "".join(
                process.cmdline()
            ):
                found.append(process)
    return found


@pytest.mark.parametrize("channel", ["file", "websocket"])
def test_trials_run_in_a_chinese_folder_with_readable_logs(project, windows, channel):
    script = """
        import locale
        assert sys.platform == "win32" and locale.getpreferredencoding() == "cp1252"
        print("学习率", os.getcwd())
        print("score=" + str(parameters["x"]))
        open(os.path.join(sys.argv[1], "模型.txt"), "w").write("saved")
    """
    keys = {"objective": {"pattern": "score=(.*)$"}, "searchSpace": {"x": choice(1, 2)}, "setupCommand": "echo ready"}
    write(project, windows, script, channel, trialCommand="python trial.py <% $trial.output %>", **keys)
    best = project.run()["best"]
    assert project.states() == ["SUCCEEDED"] * 2
    assert project.log().startswith("学习率 C:\\users\\测试 user\\.nni-airflow\\")
    assert (best["value"], Path(best["output"], "模型.txt").read_text()) == (2, "saved")
    assert not list(windows.home.iterdir())


@pytest.mark.parametrize(
    ("prefix", "values"),
    [("", ["", "%PATH%", '" & echo run', "ends\\", "é!^<>|\nx"]), ("cd . && ", ["", "x & echo run", "é <>| \\"])],
    ids=["directly", "through cmd"],
)
def test_values_stay_text(project, windows, prefix, values):
    write(
        project,
        windows,
        "assert sys.argv[1:] == [parameters['x'], '--x=' + parameters['x']], sys.argv; nni.report_final_result(1)",
        trialCommand=prefix + 'python trial.py <% $parameters.x %> "--x=<% $parameters.x %>"',
        searchSpace={"x": choice(*values)},
        maxTrialNumber=None,
    ).run()
    assert [trial["reason"] for trial in project.trials()] == [None] * len(values)


def test_exit_codes_are_read_as_signed(project, windows):
    script = "os._exit(parameters['x'])"
    write(project, windows, script, searchSpace={"x": choice(-1, -1073741819)}).run(code=1)
    assert [trial["reason"] for trial in project.trials()] == [
        "it exited with code -1",
        "it exited with code -1073741819 (0xC0000005)",
    ]


def test_a_command_in_which_cmd_would_hide_a_failure_is_refused(project, windows):
    reason = write(project, windows, "", trialCommand="python trial.py | more").run(code=1)["reason"]
    assert "trialCommand has a pipe in 'python trial.py | more'" in reason


FAMILY = """
    sleeper = [sys.executable, "-c", "import time; time.sleep(600)", "sleeper", os.environ["NOTES"]]
    subprocess.Popen(sleeper, creationflags=subprocess.DETACHED_PROCESS)
    note("began")
    wait_for("go")
    nni.report_final_result(1)
"""


@pytest.mark.parametrize("ending", ["exit", "interrupt", "killed runner"])
def test_a_job_object_ends_the_whole_tree(project, windows, ending):
    process = write(project, windows, FAMILY, searchSpace={"x": choice(1)}, orphanTimeout=20, maxTrialLosses=0).start()
    eventually(lambda: project.notes("began") and sleepers(project))
    if ending == "exit":
        project.signal("go")
    elif ending == "interrupt":
        process.terminate()
    else:
        (runner,) = [
            p for p in psutil.process_iter(["cmdline"]) if "测试 user" in str(p.info) and "--detached" in str(p.info)
        ]
        runner.kill()
    eventually(lambda: not sleepers(project))
    assert process.wait() == (0 if ending == "exit" else 1)


def test_a_status_file_that_is_held_open_does_no_harm(project, windows):
    script = """
        with open(os.path.join("..", "..", "..", "status.json")):
            time.sleep(6)
        nni.report_final_result(1)
    """
    write(project, windows, script, searchSpace={"x": choice(1)}).run()
    assert project.trials()[0]["attempts"] == 1


def test_python3_is_named_as_the_mistake(project, windows):
    assert "Python is `python`" in write(project, windows, "", trialCommand="python3 trial.py").run(code=1)["reason"]


def test_a_function_is_called(project, windows):
    project.add("fit.py", "import os\ndef fit(x): return {'default': x, 'system': os.name}")
    write(project, windows, "", trialCommand=None, trialFunction="fit:fit", searchSpace={"x": [2]})
    assert project.run()["best"]["metrics"] == {"default": 2, "system": "nt"}


def test_an_interpreter_is_shared_until_a_trial_fails_hangs_or_leaves_something_behind(project, windows):
    project.add("cache.py", "import functools, time\n@functools.cache\ndef born(): return str(time.time())")
    script = """
        import cache, ctypes
        note(cache.born())
        if number == 7:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(b"x" * 400_000_000))
        print(sys.argv[1:]), os.system(f"echo shell {number}")
        if number == 1:
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", "sleeper", os.environ["NOTES"]])
        elif number == 3:
            1 / 0
        elif number == 5:
            note("hanging"), wait_for("never")
        nni.report_final_result(len(open(os.path.join(os.environ["NOTES"], cache.born())).readlines()))
    """
    keys = {"trialCommand": 'python trial.py "a b" <% $parameters.x %>', "trialReuse": "process", "stopGracePeriod": 1}
    process = write(project, windows, script, searchSpace={"x": list(range(9))}, maxTrialNumber=None, **keys).start()
    project.await_notes("hanging")
    assert not sleepers(project)
    project.cli("--trial", "5", command="stop")
    assert process.wait(120) == 0, process.errors()
    assert [trial["value"] for trial in project.trials()] == [1, 2, 1, None, 1, None, 1, 2, 1]
    assert [project.log(n).splitlines() for n in (6, 7)] == [[f"['a b', '{n}']", f"shell {n}"] for n in (6, 7)]
    assert not list(windows.home.iterdir())


def test_imports_cannot_be_shared_and_the_log_says_so(project, windows):
    process = write(project, windows, "nni.report_final_result(1)", trialReuse="imports", searchSpace={"x": [1]}).cli()
    assert "cannot apply, since Windows cannot fork" in process.errors()
    assert project.states() == ["SUCCEEDED"]


@pytest.mark.parametrize("mode", ["environment", "process"])
def test_each_trial_has_its_own_working_folder(project, windows, mode):
    project.add("notes/list.txt", "shipped")
    script = """
        assert open("notes/list.txt").read() == "shipped"
        for path, how in (("model.txt", "x"), ("notes/list.txt", "a"), ("count.db", "a")):
            with open(path, how) as file:
                file.write(str(number))
        nni.report_final_result(len(open("count.db").read()))
    """
    keys = {"searchSpace": {"x": choice(1, 2)}, "trialReuse": mode, "sharedPaths": ["count.db"]}
    best = write(project, windows, script, **keys).run()["best"]
    assert (best["value"], files_in(best["output"])) == (2, {"model.txt": "1", "notes/list.txt": "shipped1"})
