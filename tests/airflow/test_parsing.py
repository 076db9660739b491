"""What DAG files build, without a scheduler."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nni_airflow.config.loading import load_sweep
from nni_airflow.config.sweep import Sweep
from nni_airflow.errors import InputError
from tests.support import needs
from tests.support.needs import REPOSITORY
from tests.support.project import choice
from tools.local_airflow import LocalAirflow, free_port

pytestmark = pytest.mark.oldest


def test_the_dag_has_the_designed_shape(project):
    from nni_airflow import build_dag

    settings = {"schedule": "@daily", "tags": "ml", "pool": "gpus", "queue": "big"}
    dag = build_dag(project.write(airflow=settings).file, max_active_runs=2)
    assert (dag.dag_id, dag.schedule, dag.tags, dag.max_active_runs) == ("test", "@daily", {"ml"}, 2)
    assert {task.task_id: task.upstream_task_ids for task in dag.tasks} == {
        "plan": set(),
        "provision": {"plan"},
        "ready": {"plan", "provision"},
        "dispatch": {"ready"},
        "release": {"provision", "dispatch"},
        "release.watcher": {"release"},
        "started": {"ready", "dispatch"},
        "search.begin": {"started", "provision"},
        "search.trial": {"search.begin"},
        "result": {"dispatch", "release", "search.trial"},
    }
    assert dag.get_task("provision").is_setup
    assert dag.get_task("release").is_teardown
    assert {(t.pool, t.queue, t.retries) for t in dag.tasks if t.task_id != "started"} == {("gpus", "big", 3)}
    assert dict(dag.params) == {
        "maxTrialNumber": 3,
        "maxExperimentDuration": None,
        "trialConcurrency": 1,
        "searchSpace": {"x": {"_type": "uniform", "_value": [0, 1]}},
    }


def test_runs_that_overlap_announce_their_champions_one_at_a_time(project):
    from nni_airflow import build_dag

    assert build_dag(project.write(champion=True).file).get_task("result").max_active_tis_per_dag == 1


def test_each_broken_file_in_a_folder_gets_a_dag_that_says_why(project):
    from nni_airflow import build_dags

    good = project.write().file.read_text()
    project.add("same_name.yaml", good)
    project.add("cron.yml", good.replace("experimentName: test", "airflow: {schedule: nightly}"))
    project.add("sub/syntax.yml", "trialCommand: [")
    project.add("hydra.yaml", "model: resnet")
    found = {dag.dag_id: dag.description for dag in build_dags(project.folder)}
    assert found.keys() == {"test", "same_name.yaml", "my_prøject_cron", "sub_syntax"}
    assert "is taken by" in found["same_name.yaml"]
    assert "schedule 'nightly'" in found["my_prøject_cron"]
    assert "syntax.yml: line" in found["sub_syntax"]


def test_a_sweep_outside_a_dag_is_refused(project):
    from nni_airflow import sweep

    with pytest.raises(InputError, match="needs a DAG"):
        sweep(project.write().file)


@given(st.text("01.9 smhdHx-e", max_size=6) | st.sampled_from(["soon", "90", "1.5h", " 2 D ", "0s", "1h30m"]))
def test_the_form_refuses_exactly_the_time_limits_that_the_plan_would(text):
    from nni_airflow.form import form_fields

    def accepts(check):
        try:
            check()
        except Exception:
            return False
        return True

    field = form_fields(Sweep.model_validate({}), "", with_space=False)["maxExperimentDuration"]
    is_valid = accepts(lambda: Sweep.model_validate({"maxExperimentDuration": text or None}))
    assert accepts(lambda: field.resolve(text)) == is_valid


def test_the_form_leaves_untouched_parameters_as_the_file_has_them(project):
    from nni_airflow.form import form_changes

    sweep = load_sweep(project.write(searchSpace={"a": choice(1.0), "b": choice(2.0)}).file).sweep
    changes = form_changes(sweep, "", {"searchSpace": {"a": choice(1), "b": choice(3)}, "setupCommand": "chosen"})
    assert json.dumps(changes) == json.dumps({"searchSpace": {"a": choice(1.0), "b": choice(3)}})


def test_the_form_notices_an_edit_from_0_to_false(project):
    from nni_airflow.form import form_changes

    sweep = load_sweep(project.write(searchSpace={"a": choice(0)}).file).sweep
    assert form_changes(sweep, "", {"searchSpace": {"a": choice(False)}})["searchSpace"]["a"]["_value"][0] is False


def test_the_form_cannot_feed_code_to_a_command_that_evaluates_its_parameters(project):
    from nni_airflow.form import form_changes

    def changes(command):
        sweep = load_sweep(project.write(trialCommand=command).file).sweep
        return form_changes(sweep, "", {"searchSpace": {"x": choice("a; touch ran")}})

    assert changes("python trial.py -c <% $parameters.x %>")
    with pytest.raises(InputError, match="evaluates its parameters"):
        changes("bash -lc 'python trial.py <% $parameters.x %>'")


def test_a_serialised_dag_holds_no_secret(project):
    from airflow.serialization import serialized_objects

    from nni_airflow import build_dag

    machines = {"platform": "remote", "machineList": [{"host": "h", "user": "u", "password": "hunter2"}]}
    dag = build_dag(project.write(env={"TOKEN": "hunter2"}, trainingService=machines).file)
    serializer = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    assert "hunter2" not in json.dumps(serializer.to_dict(dag))


PARSE = """
import json, runpy, sys
from airflow.sdk import DAG
DAG("first")  # Airflow does some work of its own for the first one
touched = []
def record(event, arguments):
    if event in ("socket.connect", "subprocess.Popen", "sqlite3.connect", "os.mkdir") or (
        event == "open" and sys.argv[1] in str(arguments[0]) and not str(arguments[0]).endswith(".py")
    ):
        touched.append(str(arguments[0]))
sys.addaudithook(record)
runpy.run_path(sys.argv[1] + "/quickstart.py")
print(json.dumps([touched, [name for name in ("optuna", "numpy", "nni_airflow.engine") if name in sys.modules]]))
"""


@pytest.mark.slow
def test_parsing_reads_only_the_sweeps_files_and_imports_no_engine():
    folder = REPOSITORY / "dags"
    result = subprocess.run([sys.executable, "-B", "-c", PARSE, folder], capture_output=True, text=True, check=True)
    assert json.loads(result.stdout.splitlines()[-1]) == [[str(folder / "quickstart" / "config.yml")], []]


def test_airflow_dags_test_runs_a_sweep_and_the_command_line_shares_its_connections(project, tmp_path):
    needs.server()  # the command starts an API server of its own
    script = "assert os.environ['SECRET'] == 'from-the-database'; nni.report_final_result(1 / (1 - number))"
    project.write(script, maxTrialNumber=2, env={"SECRET": "<% $connections.db.password %>"})
    project.add("dag.py", f"# An Airflow DAG\nfrom nni_airflow import build_dag\nbuild_dag({str(project.file)!r})")
    airflow = LocalAirflow(tmp_path / "home", project.folder, free_port(), {"AIRFLOW__NNI__ROOT": str(project.root)})
    airflow.migrate()
    airflow.cli("connections", "add", "db", "--conn-type", "generic", "--conn-password", "from-the-database")
    result = airflow.cli("dags", "test", "test")
    assert result.returncode == 0, result.stdout[-5000:]
    (run,) = (project.root / "test").glob("manual*")
    assert project.states(run.name) == ["SUCCEEDED", "FAILED"]

    project.variables = airflow.variables
    assert project.run()["best"]["value"] == 1
