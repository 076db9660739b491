"""The sweeps that the tests run under a real scheduler."""

from tests.support.hosts import remote
from tests.support.project import Project, choice

GRID = {"name": "GridSearch", "classArgs": {"optimize_mode": "maximize"}}
NO_TRIAL_TASKS = {"trialTasks": 0}
HOLD = """
    if number == 1:
        child = "import os, signal, time; signal.signal(15, signal.SIG_IGN); print(os.getpid()); time.sleep(900)"
        note("pids", int(subprocess.Popen([sys.executable, "-uc", child], stdout=-1).stdout.readline()))
        note("pids", os.getpid())
        wait_for("go")
    note("finished", number)
    nni.report_final_result(parameters["x"])
"""

SWEEPS = {
    "mixed": {
        "script": """
            import numpy
            print("the trial speaks", os.environ["WORDS"])
            nni.report_final_result(numpy.float32(parameters["x"]))
        """,
        "searchSpace": {"x": choice(0.5, "nan", 0.5, 0.25)},
        "tuner": GRID,
        "maxTrialNumber": None,
        "env": {"WORDS": "<% $connections.vault.password %>-<% $variables.suffix %>"},
    },
    "failing": {"script": "import atexit; atexit.register(print, 'bye', file=sys.stderr); 1 / 0", "maxTrialNumber": 1},
    "bad_setup": {"setupCommand": "echo no such package; false"},
    "rescheduling": {
        "script": "wait_for('go'); nni.report_final_result(1)",
        "maxTrialNumber": 1,
        "airflow": {"deferrable": False},
    },
    "large": {
        "trialCommand": "echo score=<% $parameters.x %>",
        "objective": {"pattern": "score=(.*)"},
        "trialConcurrency": 4,
    },
    "form": {"script": "nni.report_final_result(1)", "airflow": NO_TRIAL_TASKS},
    "killed": {"script": HOLD, "airflow": {"deferrable": False, **NO_TRIAL_TASKS}},
    "killed_for_good": {"script": HOLD, "airflow": {"deferrable": False, **NO_TRIAL_TASKS}},
    "crashing": {"script": HOLD, "airflow": {"deferrable": False, **NO_TRIAL_TASKS}},
    "failed_running": {"script": HOLD, "airflow": {"deferrable": False, **NO_TRIAL_TASKS}},
    "failed_deferred": {"script": HOLD},
    "quiet": {"script": HOLD, "airflow": NO_TRIAL_TASKS},
    "paused": {
        "script": "note('pids', os.getpid()); wait_for(f'go{number}'); nni.report_final_result(1)",
        "maxTrialNumber": 2,
        "trialConcurrency": 2,
        "orphanTimeout": 30,
        "airflow": NO_TRIAL_TASKS,
    },
    "ended": {"script": HOLD, "airflow": NO_TRIAL_TASKS},
    "mistyped": {"script": HOLD, "maxTrialNumber": 2},
    "remote": {
        "script": HOLD,
        "setupCommand": 'until [ -e "$NOTES/set-up" ]; do sleep 0.1; done',
        "trainingService": remote({"connId": "trial_box"}, {"connId": "no_python"}),
        "airflow": NO_TRIAL_TASKS,
    },
    "on_data": {
        "script": """
            start, end = (os.environ.get(f"NNI_DATA_INTERVAL_{edge}", "")[:10] for edge in ("START", "END"))
            note("dates", f"{os.environ.get('NNI_LOGICAL_DATE')} {start} {end}")
            nni.report_final_result(1)
        """,
        "maxTrialNumber": 1,
        "airflow": {"schedule": {"assets": "fresh-data"}, **NO_TRIAL_TASKS},
    },
    "steered": {
        "script": """
            note("began", print(f"<b>trial {number}</b>"))
            if number not in (0, 1, 3):
                wait_for("speak"), print("more"), wait_for("never")
            nni.report_final_result(parameters["x"])
        """,
        "maxTrialNumber": 4,
    },
    "restored": {"maxTrialNumber": 1, "champion": {"repeats": 2}, "airflow": NO_TRIAL_TASKS},
    "customers_each": {
        "script": """
            print("<b>for", parameters["customer"])
            parameters["customer"] == "acme" or wait_for("go")
            open(os.environ["NNI_OUTPUT_DIR"] + "/model", "w").close()
            nni.report_final_result(len(parameters["customer"]))
        """,
        "forEach": {"customer": ["acme", "<i>Süd</i>"]},
        "maxTrialNumber": 2,
        "trialConcurrency": 2,
        "champion": {"repeats": 2, "candidates": 1},
    },
    "compared": {"maxTrialNumber": 1, "champion": {"repeats": 2}, "airflow": NO_TRIAL_TASKS},
    "crowded": {
        "script": "wait_for('go'); nni.report_final_result(1)",
        "trialConcurrency": 2,
        "trialGpuNumber": 2,
        "trainingService": {"platform": "kubernetes", "connId": "trial_cluster", "dockerImage": "python"},
        "airflow": NO_TRIAL_TASKS,
    },
    "battered": {
        "script": """
            note("began", number)
            while number == 0 and "go0" not in os.listdir(os.environ["NOTES"]):
                nni.report_intermediate_result(1), time.sleep(0.3)
            wait_for(f"go{number}")
            nni.report_final_result(1)
        """,
        "maxTrialNumber": 4,
        "assessor": {"name": "Medianstop"},
        "airflow": NO_TRIAL_TASKS,
    },
    "killed_behind_tee": {
        "script": """
            print("loss=0.1" if number else "loss=0.3")
            number and os.kill(os.getpid(), signal.SIGKILL)
        """,
        "trialCommand": "python trial.py 2>&1 | tee train.log\necho finished",
        "objective": {"mode": "minimize", "pattern": r"loss=(\S+)"},
        "tuner": {"name": "Random"},
        "maxTrialNumber": 2,
        "airflow": NO_TRIAL_TASKS,
    },
    "directed_once": {
        "script": "nni.report_final_result({'loss': parameters['optimizer']['lr']})",
        "objective": {"mode": "minimize"},
        "tuner": {"name": "GridSearch"},
        "maxTrialNumber": None,
        "searchSpace": {"optimizer": [{"kind": "sgd", "lr": {"_type": "quniform", "_value": [0.3, 0.6, 0.1]}}]},
        "stages": {"fit": {"objective": {"metric": "loss"}}},
        "airflow": NO_TRIAL_TASKS,
    },
    "guarded": {"maxTrialNumber": 1, "champion": {"repeats": 2}, "keepRuns": 1, "airflow": NO_TRIAL_TASKS},
    "mended": {
        "script": """
            is_first_try = not os.path.exists(os.environ["NOTES"] + "/began")
            note("began", number)
            assert not is_first_try, "the service is down"
            nni.report_final_result(1)
        """,
        "maxTrialNumber": 1,
    },
    "endless": {"script": "wait_for('never')", "airflow": NO_TRIAL_TASKS},
    "twice": {"maxTrialNumber": 1, "airflow": NO_TRIAL_TASKS},
}

DAG_FILE = """\
from datetime import datetime
from pathlib import Path
from airflow.sdk import DAG, task
from nni_airflow.compat import AirflowSkipException
from nni_airflow import build_dag, build_dags, sweep

folder = Path(__file__).parent / "sweeps"
"""

OTHER_DAGS = """\
from datetime import timedelta
from airflow.sdk import Asset
def noting(kind):
    def note(context):
        with (folder.parent.parent / "notes" / context["dag"].dag_id / "callbacks").open("a") as notes:
            print(kind, repr(str(context.get("exception") or "")), file=notes)
    return note
usual = {f"on_{kind}_callback": noting(kind) for kind in ("retry", "failure", "success")}
usual |= {"retries": 1, "retry_delay": timedelta(seconds=1)}
with DAG("mended", default_args=usual | {"email": "mended@localhost"}):
    sweep(folder / "mended" / "config.yml", outlets=[Asset("mended-model")])
with DAG("endless", default_args=usual | {"email": "endless@localhost"}):
    sweep(folder / "endless" / "config.yml", execution_timeout=timedelta(seconds=20))

build_dags(folder.parent / "mixed_up")

build_dag(folder.parent / "nightly" / "config.yml", dag_id="overdue", start_date=datetime(2020, 1, 1))

with DAG("two_sweeps"):
    first = sweep(folder / "twice" / "config.yml")
    sweep(folder / "twice" / "config.yml", inputs={"earlier": first, "day": "{{ run_id }}"},
          group_id="twice__1", experiment_name="again")

for customer, x in (("customer_a", 1), ("customer_b", 2)):
    with DAG(customer):
        sweep(folder.parent / "customers" / "config.yml", search_space={"x": [x]}, group_id="tune")

with DAG("staging"):
    sweep(folder / "guarded" / "config.yml", search_space={"x": [9]})

with DAG("reading"):
    sweep(folder / "guarded" / "config.yml", search_space={"x": [9]}, read_only_history=True)

with DAG("ended_early"):
    @task
    def prepare():
        import time
        time.sleep(600)
    task(lambda summary: None, task_id="register")(sweep(folder / "twice" / "config.yml", inputs={"data": prepare()}))

with DAG("table"):
    @task
    def load():
        import pandas
        return pandas.DataFrame({"sales": [1, 2]})
    @task.sweep(space={"x": [2]}, trials=1, mode="maximize", airflow={"trial_tasks": 0})
    def total(x, table):
        return x * table.sales.sum()
    total(load())

with DAG("cut_short"):
    task.short_circuit(lambda: False, task_id="has_data")() >> sweep(folder / "twice" / "config.yml")

with DAG("skipped"):
    @task
    def no_data():
        raise AirflowSkipException
    sweep(folder / "twice" / "config.yml", inputs={"data": no_data()})
"""


def write_dags(home):
    projects = {}
    for name, keys in SWEEPS.items():
        project = projects[name] = Project(home / "dags" / "sweeps" / name, home / "results", home / "notes" / name)
        project.name = name
        project.write(**keys)
        if f'DAG("{name}"' not in OTHER_DAGS:
            (home / "dags" / f"of_{name}.py").write_text(f"{DAG_FILE}build_dag(folder / {name!r} / 'config.yml')")
    unnamed = projects["customers"] = Project(
        home / "dags" / "customers", home / "results", home / "notes" / "customers"
    )
    unnamed.name = "customers_config"
    unnamed.write(experimentName=None, maxTrialNumber=1, champion={"repeats": 2}, airflow=NO_TRIAL_TASKS)
    (broken := home / "dags" / "mixed_up" / "broken.yml").parent.mkdir()
    broken.write_text("experimentName: broken\ntrialCommand: x\ntunr: {}\n")
    broken.with_name("sound.yml").write_text(projects["twice"].file.read_text().replace("twice", "sound", 1))
    for number, dags in enumerate(OTHER_DAGS.split("\n\n")):  # in a file each, since every task parses its file
        (home / "dags" / f"other_{number}.py").write_text(DAG_FILE + dags)
    return projects
