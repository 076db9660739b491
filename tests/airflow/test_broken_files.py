"""A typo in a sweep file changes neither its DAG's id nor its tasks, so that a run which has its plan goes on."""

import pytest

from nni_airflow.errors import InputError
from tests.support import operators

FILE = """\
# Retuned every night.
experimentName: churn
airflow:
  schedule: "@daily"
  queue: gpus
  deferrable: false
trialCommand: python trial.py
trialConcurrency: 2
objective: {mode: maximize}
champion:
  asset: the model
stages:
  features:
    searchSpace: {width: [1, 2]}
  train:
    inputs:
      table: <% $stages.features.output %>
    searchSpace:
      depth:
      - 3
      - 4
"""
TYPOS = {
    "an unknown key": ("trialConcurrency", "trialConcurency"),
    "a misspelt name key": ("experimentName", "experimentNme"),
    "a misspelt block": ("stages:", "stagse:"),
    "a bad value": ("trialConcurrency: 2", "trialConcurrency: two"),
    "a bad key in the airflow block": ("queue: gpus", "queue: gpus\n  tgas: 3"),
    "an open bracket in a stage": ("[1, 2]}", "[1, 2}"),
    "an open quote": ("python trial.py", '"python trial.py'),
    "a lost colon": ("  train:", "  train"),
    "a tab": ("    inputs:", "\t  inputs:"),
    "one space too many": ("trialConcurrency", " trialConcurrency"),
    "a space after the name": ("airflow:", " airflow:"),
    "a space before the first key": ("experimentName", " experimentName"),
    "a name without its colon": ("experimentName:", "experimentName"),
    "a name with an open quote": (": churn", ': "churn'),
    "a stage one space too far": ("  train:", "   train:"),
    "a key of a stage one level too high": ("    searchSpace: {width", "  maxTrialNumber: 2\n  searchSpace: {width"),
    "a reference to nothing": ("stages.features", "stages.feature"),
    "a merge conflict": (
        "trialConcurrency: 2",
        "<<<<<<< HEAD\ntrialConcurrency: 2\n=======\ntrialConcurrency: 3\n>>>>>>> b",
    ),
    "a missing search space": ("searchSpace: {width: [1, 2]}", "searchSpaceFile: gone.json"),
}


@pytest.fixture
def in_airflow(monkeypatch):
    monkeypatch.setattr("nni_airflow.dag.is_supervised", lambda: True)


def dags_of(file):
    from airflow.sdk import DAG

    from nni_airflow import build_dag, build_dags, sweep

    with DAG("own") as own:
        sweep(file)
    return [build_dag(file), *build_dags(file.parent), own]


def shape(dag):
    def of_task(task):
        return task.queue, getattr(task, "deferrable", None), [outlet.name for outlet in task.outlets or ()]

    return dag.dag_id, dag.schedule, {task.task_id: of_task(task) for task in dag.tasks}


@pytest.mark.parametrize("saved_as", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
@pytest.mark.parametrize(("right", "wrong"), TYPOS.values(), ids=TYPOS)
def test_a_typo_keeps_the_shape_and_shows_the_problem(project, in_airflow, right, wrong, saved_as):
    project.file.write_text(FILE)
    before = list(map(shape, dags_of(project.file)))
    project.file.write_bytes(saved_as(FILE.replace(right, wrong)))
    after = dags_of(project.file)
    assert list(map(shape, after)) == before
    assert all("broken sweep file" in dag.tags and "config.yml" in dag.doc_md for dag in after)


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\0", b"- a", b"[" * 5000, b"- a\nb: [", b"stages: [a]\nairflow: 3"])
def test_any_content_gives_a_dag(project, in_airflow, content):
    from nni_airflow import build_dag

    project.file.write_bytes(content)
    assert "release" in build_dag(project.file).task_ids


def test_a_new_run_of_a_broken_file_fails_in_plan_with_the_problem(project, in_airflow):
    plan, _ = operators.tasks("churn", project.write(tunr={}).file)
    with pytest.raises(Exception, match="Did you mean 'tuner'"):
        operators.plan(plan)


def test_the_problem_holds_no_secret_and_leaves_a_users_own_documentation(project, in_airflow):
    from airflow.sdk import DAG

    from nni_airflow import sweep

    project.file.write_text(FILE + "env: {API_TOKEN:hunter2}")
    with DAG("own", doc_md="Our manual.", description="Ours") as dag:
        sweep(project.file)
    assert (dag.description, dag.doc_md.startswith("Our manual."), "env.API_TOKEN" in dag.doc_md) == (
        "Ours",
        True,
        True,
    )
    assert "hunter2" not in dag.doc_md


def test_a_users_own_program_still_gets_the_error(project):
    from nni_airflow import build_dag

    with pytest.raises(InputError, match="Did you mean 'tuner'"):
        build_dag(project.write(tunr={}).file)
