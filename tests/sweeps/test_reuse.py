"""`trialReuse`: trials that share their imports, or an interpreter."""

import json
import os
import signal
import textwrap
from pathlib import Path

import pytest

from nni_airflow.testing import eventually, is_alive
from tests.support.hosts import machine, remote

MODES = pytest.mark.parametrize("mode", ["imports", "process"])
GRID = {"name": "GridSearch"}
CACHE = "import functools, time\n@functools.lru_cache(maxsize=1)\ndef kept(): return [time.time()]"


@pytest.fixture
def library(project, tmp_path):
    """Makes an installed module, which notes each time that it is imported."""

    def install(source=""):
        (folder := tmp_path / "site-packages").mkdir()
        noting = "import os\nopen(os.environ['NOTES'] + '/imported', 'a').write('once\\n')\n"
        (folder / "heavy.py").write_text(noting + source)
        return {"PYTHONPATH": str(folder)}

    return install


@MODES
def test_imports_happen_once_and_each_trial_has_its_own_of_everything(project, library, mode):
    project.add("helper.py", "import heavy")
    script = """
        import helper, logging, random
        output = os.environ["NNI_OUTPUT_DIR"]
        logging.basicConfig(filename=f"{output}/own.log", level="INFO")
        logging.info("trial %d", number)
        left_open = open(f"{output}/left open", "w")
        left_open.write(nni.get_trial_id())
        assert "LEFT" not in os.environ and os.path.exists("trial.py") and __name__ == "__main__"
        os.environ["LEFT"] = "behind"
        os.chdir("/")
        print("out", number), os.system(f"echo shell {number} >&2")
        draw = random.random()
        random.seed(0)
        nni.report_final_result({"default": parameters["x"], "draw": draw, "pid": os.getpid(), "argv": sys.argv[1:]})
    """
    command = "python -u trial.py 'a b' --text=<% $parameters.text %>"
    keys = {"trialCommand": command, "inputs": {"text": "$(x) 'y'"}, "env": library()}
    project.write(script, trialReuse=mode, **keys).run()
    trials = project.trials()
    assert project.notes("imported") == ["once"]
    assert len({trial["metrics"]["pid"] for trial in trials}) == (3 if mode == "imports" else 1)
    assert len({trial["metrics"]["draw"] for trial in trials}) == 3
    for number, trial in enumerate(trials):
        assert (trial["value"], trial["metrics"]["argv"]) == (trial["parameters"]["x"], ["a b", "--text=$(x) 'y'"])
        assert project.log(number) == f"out {number}\nshell {number}\n"
        files = project.open().storage
        assert files.read(f"trials/search/{number}/output/own.log") == f"INFO:root:trial {number}\n".encode()
        assert files.read(f"trials/search/{number}/output/left open").endswith(f"_{number}".encode())
    assert not project.processes()


@MODES
@pytest.mark.slow
def test_numpy_scikit_learn_and_pytorch_work_with_threads_and_fresh_random_state(project, mode):
    script = """
        import numpy, torch
        from sklearn.cluster import KMeans
        import sklearn
        assert (torch.get_default_dtype(), torch.get_num_threads()) == (torch.float32, 2)
        assert not torch.are_deterministic_algorithms_enabled() and not sklearn.get_config()["assume_finite"]
        KMeans(2).fit(numpy.ones((300, 300)) @ numpy.eye(300) + numpy.eye(300))
        (torch.ones(300, 300, requires_grad=True) @ torch.ones(300, 300)).sum().backward()
        nni.report_final_result({"default": 1, "numpy": numpy.random.rand(), "torch": torch.rand(1).item()})
        numpy.random.seed(0), torch.manual_seed(0)
        torch.set_default_dtype(torch.float64), torch.set_grad_enabled(False), torch.set_num_threads(1)
        torch.use_deterministic_algorithms(True), sklearn.set_config(assume_finite=True)
    """
    process = project.write(script, trialReuse=mode, env={"OMP_NUM_THREADS": 2}, maxTrialDuration=120).cli()
    assert "trialReuse" not in process.errors()
    assert [len({trial["metrics"][name] for trial in project.trials()}) for name in ("numpy", "torch")] == [3, 3]


@MODES
@pytest.mark.slow
def test_a_crash_a_stop_or_a_stray_costs_one_trial(project, mode):
    script = """
        if parameters["x"] == "raise":
            1 / 0
        elif parameters["x"] == "exit":
            sys.exit(3)
        elif parameters["x"] == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        elif parameters["x"] == "hang":
            signal.signal(signal.SIGTERM, lambda *_: print("saving"))
            note("hanging"), wait_for("never")
        elif parameters["x"] == "stray":
            note("stray", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        else:
            wait_for("go")
        nni.report_final_result(1)
    """
    space = {"x": ["raise", "exit", "segfault", "hang", "stray", "fine"]}
    process = project.write(script, trialReuse=mode, searchSpace=space, tuner=GRID, maxTrialNumber=None).start()
    project.await_notes("hanging")
    project.cli("--trial", "3", command="stop")
    eventually(lambda: len(project.trials()) == 6)
    assert not is_alive(*project.notes("stray"))
    project.signal("go")
    assert process.wait(120) == 0, process.errors()
    assert project.states() == ["FAILED"] * 3 + ["CANCELED", "SUCCEEDED", "SUCCEEDED"]
    raised, exited, crashed = (trial["reason"] for trial in project.trials()[:3])
    assert (raised.count("File "), raised.splitlines()[-1]) == (1, "ZeroDivisionError: division by zero")
    assert ("code 3" in exited, "SIGSEGV" in crashed, project.log(3)) == (True, True, "saving\n")


@pytest.mark.parametrize(
    ("leak", "words"),
    [
        ("ctypes.pythonapi.Py_IncRef(ctypes.py_object(b'x' * 400_000_000))", "leaks memory"),
        ("[os.dup(0) for _ in range(150)]", "leaks descriptors"),
    ],
)
def test_an_interpreter_that_leaks_is_replaced(project, leak, words):
    script = f"import ctypes\nif number == 1: {leak}\nnni.report_final_result(os.getpid())"
    assert words in project.write(script, trialReuse="process", maxTrialNumber=4).cli().errors()
    first, second, third, fourth = (trial["value"] for trial in project.trials())
    assert first == second != third == fourth


@MODES
def test_a_module_that_reads_the_parameters_exactly_imported_is_imported_again(project, mode):
    project.add("settings.py", "import nni\ndef load(): return nni.get_next_parameter()\nx = load()['x']")
    project.add("package/__init__.py", "import settings")
    project.add("model.py", "from settings import x")
    project.add("package/__main__.py", "import nni, model\nnni.report_final_result(model.x)")
    project.write(trialReuse=mode, trialCommand="python3 -m package").run()
    assert all(trial["value"] == trial["parameters"]["x"] for trial in project.trials())


@MODES
@pytest.mark.parametrize(
    "source",
    [
        "import os\nfound = os.environ.get('NNI_TRIAL_SEQ_ID')\ndef number(): return found",
        "from sys import argv\nfound = argv[-1]\ndef number(): return found",
        "import functools, nni\n@functools.cache\ndef number(): return nni.get_sequence_id()",
        "import functools, os\n@functools.cache\ndef number(): return os.getenv('NNI_TRIAL_SEQ_ID')",
    ],
    ids=["variable", "argument", "cached answer", "cached variable"],
)
def test_a_module_on_the_path_never_gives_a_trial_what_it_learned_of_another(project, mode, source):
    project.add("src/parts/settings.py", source)
    script = "from parts import settings\nnni.report_final_result(int(settings.number()))"
    keys = {"trialCommand": "python trial.py <% $trial.number %>", "env": {"PYTHONPATH": "src"}}
    project.write(script, trialReuse=mode, **keys).run()
    assert [trial["value"] for trial in project.trials()] == [0, 1, 2]


def test_only_what_a_cache_holds_outlasts_a_trial(project):
    project.add("parts/__init__.py", "")
    project.add("parts/constants.py", "import os\nHERE = os.path.dirname(__file__)\nneeded = []")
    project.add("parts/data.py", f"from .constants import needed\n{CACHE}")
    function = """
        from parts import constants, data
        own = []
        def fit(x):
            lists = data.kept(), constants.needed, kept(), own
            return {"default": 1, "lengths": [found.append(x) or len(found) for found in lists], "made": data.kept()[0]}
    """
    project.add("fit.py", f"{textwrap.dedent(function)}\n{CACHE}")
    errors = project.write(trialCommand=None, trialFunction="fit:fit", trialReuse="process").cli().errors()
    assert [trial["metrics"]["lengths"] for trial in project.trials()] == [[2, 1, 2, 1]] * 3
    assert len({trial["metrics"]["made"] for trial in project.trials()}) == 1
    assert errors.count("the cache of") == 1
    assert "the cache of fit.kept lasts for one trial, since the module of a trialFunction starts afresh" in errors


def test_a_script_that_can_run_only_once_in_a_process_is_soon_forked_instead(project):
    script = "import ctypes\nc = ctypes.CDLL(None)\nassert not c.getenv(b'ONCE')\nc.setenv(b'ONCE', b'1', 1)"
    process = project.write(f"{script}\nnni.report_final_result(1)", trialReuse="process", maxTrialNumber=8).cli()
    assert project.states() == ["SUCCEEDED", "FAILED"] * 2 + ["SUCCEEDED"] * 4
    assert process.errors().count("Trials use imports") == 1


def test_a_script_that_forks_ends_only_its_own_copy(project):
    script = "os.wait() if os.fork() else sys.exit(print('bye'))\nnni.report_final_result(1)"
    project.write(script, trialReuse="process").run()
    assert (project.states(), list(map(project.log, range(3)))) == (["SUCCEEDED"] * 3, ["bye\n"] * 3)


def test_an_import_that_follows_a_change_of_the_variables_is_not_done_ahead(project, library):
    script = "os.environ['LATE'] = '7'\nimport heavy\nnni.report_final_result(heavy.late)"
    assert (
        project.write(script, trialReuse="imports", env=library("late = int(os.environ.get('LATE', 0))")).run()["best"][
            "value"
        ]
        == 7
    )


@pytest.mark.parametrize(
    ("script", "extra", "imports"),
    [
        ("heavy.load('extra')", "", 3),  # in the first trial, in a rehearsal, and for good
        ("heavy.load('extra')", "print('loading')", 6),
        ("import extra", "", 5),
        ("os.environ['MODE'] = 'fast'; heavy.load('extra')", "", 5),
        ("heavy.load('extra')", "import threading; threading.Timer(600, print).start()", 6),
    ],
    ids=["lazy", "printing", "the user's own", "after a change", "unsafe"],
)
def test_what_a_library_imports_lazily_is_done_ahead_where_that_is_safe(project, library, script, extra, imports):
    variables = library("from importlib import import_module\ndef load(name): import_module(name)")
    noting = "import os\nopen(os.environ['NOTES'] + '/extra', 'a').write('once\\n')\n"
    Path(variables["PYTHONPATH"], "extra.py").write_text(noting + extra)
    script = f"import heavy\nlen('')\n{script}\nnni.report_final_result(1)\nos._exit(0)"
    project.write(script, trialReuse="imports", env=variables, maxTrialNumber=5).run()
    assert (project.states(), len(project.notes("extra"))) == (["SUCCEEDED"] * 5, imports)
    assert project.log(1) == project.log(0)


@MODES
def test_a_function_gets_it_too_on_python_38(project, host, mode):
    project.add(
        "fit.py", "import os\ndef fit(x):\n    yield {'default': x, 'parent': os.getppid(), 'pid': os.getpid()}"
    )
    box = remote(machine(host, "box", project.variables))
    process = project.write(trialCommand=None, trialFunction="fit:fit", trialReuse=mode, trainingService=box).cli()
    assert "cannot apply" not in process.errors()
    assert [trial["value"] for trial in project.trials()] == [trial["parameters"]["x"] for trial in project.trials()]
    assert len({trial["metrics"]["parent" if mode == "imports" else "pid"] for trial in project.trials()}) == 1


@MODES
def test_each_trial_sees_its_own_gpu(project, set_gpus, mode):
    set_gpus("16384 0 0 ok", "16384 0 0 ok")
    script = """
        note("began")
        while len(open(os.environ["NOTES"] + "/began").readlines()) < 2:
            time.sleep(0.02)
        nni.report_final_result({"default": 1, "gpu": os.environ["CUDA_VISIBLE_DEVICES"]})
    """
    project.write(script, trialReuse=mode, trialGpuNumber=1, trialConcurrency=2, maxTrialNumber=6).run()
    trials = project.open().read_state().searches["search"].trials
    assert [[int(trial.result.reported["gpu"])] for trial in trials] == [trial.current.gpus for trial in trials]
    assert {trial.result.reported["gpu"] for trial in trials} == {"0", "1"}


@pytest.mark.parametrize(
    ("source", "command", "words"),
    [
        (
            "import threading, time\nthreading.Timer(600, print).start()",
            "python trial.py",
            "importing heavy starts threads",
        ),
        ("import _thread, time\n_thread.start_new_thread(time.sleep, (600,))", "python trial.py", "starts threads"),
        ("import nni\nnni.get_current_parameter() or nni.get_next_parameter()", "python trial.py", "reads the"),
        ("", "cd . && python trial.py", "the command is more than"),
    ],
)
def test_where_a_mode_cannot_apply_it_says_so_once_and_trials_still_run(project, library, source, command, words):
    script = "import heavy\nnni.report_final_result(1)\nos._exit(0)"
    process = project.write(script, trialReuse="imports", trialCommand=command, env=library(source)).cli()
    assert process.errors().count(words) == 1
    assert project.states() == ["SUCCEEDED"] * 3


@MODES
@pytest.mark.slow
def test_a_killed_runner_leaves_no_interpreter(project, mode):
    script = "note('began', json.dumps([os.getpid(), os.getppid()])); wait_for('go'); nni.report_final_result(1)"
    process = project.write(script, trialReuse=mode).start()
    (line,) = project.await_notes("began")
    os.kill(project.runner().pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, json.loads(line))))
    project.signal("go")
    assert process.wait(120) == 0
    assert project.states() == ["SUCCEEDED"] * 3
